"""The corpus stage: a data folder's caption files become two tables."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from capsteer.annotate.readers import READERS
from capsteer.annotate.readers.records import Caption
from capsteer.annotate.readers.splits import assign_splits
from capsteer.annotate.settings import CorpusSettings
from capsteer.common.errors import UserError, some_of
from capsteer.common.progress import progress
from capsteer.common.settings import SPLITS, Outcome, Split
from capsteer.common.tables import read_columns, write_table

IMAGES = "images.parquet"
CAPTIONS = "captions.parquet"


@dataclass(frozen=True)
class Sources:
    captions: list[Path]
    lists: dict[Split, Path]


def check_data_folder(data: Path) -> None:
    if not data.is_dir():
        raise UserError(f"The data folder {data} is not a folder. Check --data (DATA= with make).")


def find_sources(settings: CorpusSettings, data: Path) -> Sources:
    """The files that the corpus is read from."""
    check_data_folder(data)
    captions = _find(data, settings.captions, "corpus.captions", many=settings.format == "coco")
    names = dict(zip(SPLITS, (settings.train_list, settings.val_list, settings.test_list), strict=True))
    lists = {split: _find(data, [name], f"corpus.{split}_list")[0] for split, name in names.items() if name}
    return Sources(captions, lists)


def _find(data: Path, patterns: list[str], setting: str, many: bool = False) -> list[Path]:
    # Archives often unpack into a folder of their own, so look one level down too.
    for prefix in ("", "*/"):
        found = sorted({path for name in patterns for path in _matches(data, prefix, name) if path.is_file()})
        if len(found) > 1 and not many:
            raise UserError(f"{setting} matches {some_of(found)}. Name one with --set {setting}=NAME.")
        if found:
            return found
    raise UserError(
        f"{data} has no {' or '.join(patterns)}. Check --data and --recipe, "
        f"or name the file with --set {setting}=NAME."
    )


def _matches(data: Path, prefix: str, name: str) -> list[Path]:
    if (data / name).exists() or Path(name).is_absolute():
        return [data / name]
    return list(data.glob(prefix + name))


def build_corpus(settings: CorpusSettings, data: Path, out: Path) -> Outcome:
    sources = find_sources(settings, data)
    read: list[Caption] = []
    with progress("reading caption files", len(sources.captions)) as advance:
        for path in sources.captions:
            read += READERS[settings.format](path)
            advance(1)
    splits = assign_splits(read, sources.lists)

    files: dict[str, str] = {}
    columns: dict[str, list[str]] = {"caption_id": [], "image_id": [], "text": []}
    captions_per_photo: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    for caption in read:
        if caption.image_id not in splits:
            skipped["captions of photos in no split list"] += 1
        elif not any(map(str.isalnum, caption.text)):
            skipped["captions without a word"] += 1
        elif files.setdefault(caption.image_id, caption.file) != caption.file:
            raise UserError(
                f"{caption.place}: id {caption.image_id} names both {files[caption.image_id]} and "
                f"{caption.file}. Give each photo its own id."
            )
        else:
            columns["caption_id"].append(f"{caption.image_id}#{captions_per_photo[caption.image_id]}")
            columns["image_id"].append(caption.image_id)
            columns["text"].append(" ".join(caption.text.split()))
            captions_per_photo[caption.image_id] += 1
    if not files:
        raise UserError(f"{some_of(sources.captions)} holds no usable captions. Add some, or check the file.")

    kept_splits = [splits[image_id] for image_id in files]
    write_table(out / IMAGES, {"image_id": list(files), "file": list(files.values()), "split": kept_splits})
    write_table(out / CAPTIONS, columns)
    counts: dict[str, float] = {f"{split} photos": kept_splits.count(split) for split in SPLITS}
    return Outcome(counts | {"captions": len(columns["text"])}, dict(skipped))


def photo_files(corpus: Path) -> dict[str, str]:
    """Each photo's file name, by image id."""
    return dict(zip(*read_columns(corpus / IMAGES, "image_id", "file"), strict=True))


def locate_photos(settings: CorpusSettings, data: Path, corpus: Path) -> dict[str, Path]:
    """Each photo's path by id: where it is, or else where it was first looked for."""
    folders = [data / name for name in settings.photo_folders]
    folders = [folder for folder in folders if folder.is_dir()] or folders
    photos = {}
    for image_id, file in photo_files(corpus).items():
        # Readers compose accents, but macOS writes file names with them decomposed.
        candidates = (folder / name for name in (file, normalize("NFD", file)) for folder in folders)
        photos[image_id] = next(filter(os.path.isfile, candidates), None) or folders[0] / file
    return photos
