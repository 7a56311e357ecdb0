"""A corpus of photos alone, for extracting features before there are captions."""

from pathlib import Path
from unicodedata import normalize

import pyarrow as pa

from capsteer.annotate.corpus.notes import Notes
from capsteer.annotate.corpus.records import PHOTO_SUFFIXES
from capsteer.annotate.corpus.sources import check_data_folder
from capsteer.annotate.corpus.splits import hashed_split
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.stages.corpus import CAPTIONS, IMAGES
from capsteer.common.io.tables import write_table
from capsteer.common.settings import Outcome


def list_photos(settings: CorpusSettings, data: Path) -> list[str]:
    """The paths of all photos below the first photo folder that exists, hidden ones aside."""
    check_data_folder(data)
    root = next((data / name for name in settings.photo_folders if (data / name).is_dir()), data)
    found = (path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    visible = (path for path in found if not any(part.startswith(".") for part in path.parts))
    return sorted({normalize("NFC", path.as_posix()) for path in visible})


def build_photo_corpus(settings: CorpusSettings, data: Path, out: Path) -> Outcome:
    names = list_photos(settings, data)
    ids, nothing = pa.array(names, pa.string()), pa.array([], pa.string())
    splits = pa.array(map(hashed_split, names), pa.string())
    write_table(out / IMAGES, {"image_id": ids, "file": ids, "split": splits})
    write_table(out / CAPTIONS, dict.fromkeys(("caption_id", "image_id", "text"), nothing))
    Notes().save(out)
    return Outcome({"photos": len(names)})
