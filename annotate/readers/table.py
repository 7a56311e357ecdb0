"""Caption tables: columns `image`, `caption` and, optionally, `split`."""

from collections.abc import Iterator
from pathlib import Path

from capsteer.annotate.readers.records import Caption, photo_name
from capsteer.common.delimited import read_rows
from capsteer.common.errors import UserError
from capsteer.common.settings import Split

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def read_caption_table(path: Path) -> Iterator[Caption]:
    for place, row in read_rows(path, ("image", "caption"), ("split",)):
        name = photo_name(row["image"])
        yield Caption(name, name, row["caption"], place, _split(row.get("split", ""), place))


def _split(written: str, place: str) -> Split | None:
    if written and written.lower() not in SPLIT_NAMES:
        raise UserError(f"{place}: unknown split {written[:40]!r}. Use train, val or test.")
    return SPLIT_NAMES.get(written.lower())
