"""The format of a corpus that has photos and no captions."""

from collections.abc import Iterator

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.corpus.records import Caption
from capsteer.annotate.readers.base import Reader


class PhotosReader(Reader):
    """The `photos` format, with which features can be extracted before there are captions."""

    has_captions = False

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        return iter(())
