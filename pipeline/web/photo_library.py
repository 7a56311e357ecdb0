"""The photos that the server knows: uploads, the list's, the corpus's, and the bundled ones.

An id is only ever looked up, and never becomes a path. A photo is sent as a new JPEG, never as its file.
"""

import io
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cachetools import LRUCache
from fastapi import HTTPException

from capsteer.common.files import bytes_digest, file_state
from capsteer.common.packed_photos import Photo
from capsteer.extract.decode import open_photo, photo_formats
from capsteer.pipeline.stages.showcase import PHOTOS, bundled_photo

MAX_UPLOAD_BYTES = 30 * 10**6
MAX_UPLOAD_PIXELS = 64 * 10**6
KEPT_UPLOAD_BYTES = 10**9  # on disk, until the server ends; the least recently used make room
LEAST_COUNTED_BYTES = 10**6  # of an upload, so that their number is bounded too
CORPUS, BUNDLED, UPLOAD, LISTED = "corpus:", "bundled:", "upload:", "listed:"  # how ids start


@dataclass(frozen=True)
class KnownPhoto:
    """A photo, and what a user calls it."""

    source: Photo
    name: str
    is_upload: bool = False

    @property
    def version(self) -> object:
        """A value that changes when the photo's file is replaced."""
        return file_state(self.source) if isinstance(self.source, Path) else None

    @property
    def argument(self) -> str:
        """The photo on a command line. An upload's place on the user's disk is unknown."""
        path = str(self.source) if isinstance(self.source, Path) and not self.is_upload else self.name
        return f"./{path}" if path.startswith("-") else path


class _Uploads(LRUCache[str, KnownPhoto]):
    """Uploads by id. One that makes room is deleted."""

    def popitem(self) -> tuple[str, KnownPhoto]:
        photo_id, photo = super().popitem()
        Path(str(photo.source)).unlink()
        return photo_id, photo


def _counted_bytes(photo: KnownPhoto) -> int:
    return max(LEAST_COUNTED_BYTES, Path(str(photo.source)).stat().st_size)


class PhotoLibrary:
    """All photos by id. Any thread may use it. `listed` gives the photo of a row of the list, if any."""

    def __init__(self, listed: Callable[[str], KnownPhoto | None]) -> None:
        self._listed = listed
        self.bundled = {BUNDLED + name: KnownPhoto(bundled_photo(name), name) for name in PHOTOS}
        self.corpus: Mapping[str, Photo] = {}  # by image id
        self._uploads = _Uploads(KEPT_UPLOAD_BYTES, _counted_bytes)
        self._folder = TemporaryDirectory(prefix="capsteer-uploads-")
        self._lock = threading.Lock()
        self._decoding = threading.Semaphore(2)  # a decoded photo may take hundreds of megabytes

    def close(self) -> None:
        """Delete the uploads."""
        self._folder.cleanup()

    def add(self, name: str, content: bytes) -> tuple[str, tuple[int, int]]:
        """Keep an upload if it is a photo, and return its id and its upright size.

        The id depends only on the name and the content, so the page knows a photo again after a restart.
        """
        with self._decoding:
            size = open_photo(Path(name), content, MAX_UPLOAD_PIXELS, photo_formats()).size
        token = bytes_digest(name.encode() + b"\0" + content)[:32]
        path = Path(self._folder.name, token)
        with self._lock:
            if not self._uploads.get(UPLOAD + token):
                path.write_bytes(content)
                self._uploads[UPLOAD + token] = KnownPhoto(path, name, is_upload=True)
        return UPLOAD + token, size

    def __getitem__(self, photo_id: str) -> KnownPhoto:
        with self._lock:
            photo = self._uploads.get(photo_id) or self.bundled.get(photo_id)
        image_id = photo_id.removeprefix(CORPUS)
        if photo_id.startswith(CORPUS) and image_id in self.corpus:
            photo = KnownPhoto(self.corpus[image_id], image_id)
        if photo_id.startswith(LISTED):
            photo = self._listed(photo_id.removeprefix(LISTED))
        if not photo:
            raise HTTPException(404, "The server does not have this photo, or no longer. Add it again.")
        return photo

    def size(self, photo_id: str) -> tuple[int, int]:
        """The upright photo's width and height, which boxes refer to."""
        with self._decoding:
            return open_photo(self[photo_id].source).size

    def jpeg(self, photo_id: str, side: int) -> bytes:
        """The upright photo, scaled down to fit a square of that side."""
        with self._decoding:
            image = open_photo(self[photo_id].source)
            image.thumbnail((side, side))
        image.save(stream := io.BytesIO(), "JPEG", quality=88)
        return stream.getvalue()
