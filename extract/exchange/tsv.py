"""The six-column TSV of Anderson et al. and the ten-column one of LXMERT. Arrays are base64 of raw bytes."""

import binascii
import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from capsteer.common.errors import UserError
from capsteer.extract.exchange.records import REMEDY, PhotoRecord, checked_regions, has_boxes, scored_labels
from capsteer.extract.regions import Labels, Regions

# Width and height come in opposite orders.
COLUMNS = {
    6: ("id", "width", "height", "num_boxes", "boxes", "features"),
    10: (
        *("id", "height", "width", "objects_id", "objects_conf", "attrs_id", "attrs_conf"),
        *("num_boxes", "boxes", "features"),
    ),
}
HEADERS = ("image_id", "img_id")
MAX_LINE_BYTES = 32 * 2**20  # 2,000 regions of 2,048 values take 21 MB
USUAL_FEATURE_SIZE = 2048


def read_tsv(path: Path) -> Iterator[PhotoRecord]:
    """A record for each row. The row's length is checked at once, and its arrays when it is read."""
    feature_size = 0
    with path.open("rb", buffering=2**20) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            cells = [cell.strip().strip(b'"') for cell in line.removeprefix(codecs.BOM_UTF8).split(b"\t")]
            while cells and not cells[-1] and len(cells) not in COLUMNS:
                cells.pop()
            name = cells[0].decode(errors="replace") if cells else ""
            if not any(cells) or name.lower() in HEADERS:
                continue
            place = f"{path}, line {number}, id {name[:60]!r}"
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UserError(f"{path} was saved as UTF-16. Save it as UTF-8, or use the original file.")
            if len(line) == MAX_LINE_BYTES:
                raise UserError(f"{place}: the line is over {MAX_LINE_BYTES // 2**20} MB long. {REMEDY}")
            if len(cells) not in COLUMNS:
                raise UserError(
                    f"{place}: a row has 6 or 10 fields between tabs, and this has {len(cells)}. "
                    f"It is cut off, or this is no feature file. {REMEDY}"
                )
            row = dict(zip(COLUMNS[len(cells)], cells, strict=True))
            # Checked for photos outside the corpus too, since the rows after a cut are lost.
            count = _integer(row, "num_boxes", place)
            stored = _decoded_length(_base64(row["features"]))  # bytes, four to a value
            if count and not feature_size:  # the first row sets the size, unless it is itself cut off
                whole = line.endswith(b"\n") and stored and not stored % (4 * count)
                feature_size = stored // (4 * count) if whole else USUAL_FEATURE_SIZE
            if stored != 4 * count * feature_size:
                raise UserError(
                    f"{place}: the row is cut off or damaged: its features are not {count} regions of "
                    f"{feature_size:,} values. {REMEDY}"
                )
            yield PhotoRecord(name, place, partial(_regions, row, count, place), len(line))


def _regions(row: dict[str, bytes], count: int, place: str) -> Regions | None:
    """The decoded arrays of a row that says it has `count` regions."""

    def array(column: str, dtype: str, *shape: int) -> np.ndarray:
        try:
            raw = binascii.a2b_base64(_base64(row[column]), strict_mode=True)
            return np.frombuffer(raw, dtype).reshape(count, *shape)
        except ValueError:
            raise UserError(f"{place}: the {column} field does not hold {count} regions. {REMEDY}") from None

    def labels(kind: str) -> Labels | None:
        if f"{kind}_id" not in row:
            return None
        ids = array(f"{kind}_id", "<i8")
        if ids.min() < -1 or ids.max() > 100_000:
            raise UserError(f"{place}: the {kind}_id field does not hold class ids. {REMEDY}")
        return scored_labels(ids, array(f"{kind}_conf", "<f4"))

    if not count:
        return None
    size = _integer(row, "width", place), _integer(row, "height", place)
    return checked_regions(
        place,
        array("features", "<f4", -1),
        array("boxes", "<f4", 4),
        size,
        labels("objects"),
        labels("attrs"),
    )


def _base64(cell: bytes) -> bytes:
    """A cell's base64 text, without the b'...' that the Python 2 script writes under Python 3."""
    return cell[2:-1] if cell.startswith(b"b'") and cell.endswith(b"'") else cell


def _decoded_length(text: bytes) -> int:
    """The number of bytes that base64 text stands for, found without decoding it."""
    return len(text) // 4 * 3 - text[-2:].count(b"=")


def _integer(row: dict[str, bytes], column: str, place: str) -> int:
    digits = row[column].removesuffix(b".0")
    if not digits.isdigit() or len(digits) > 9:
        found = row[column][:20].decode(errors="replace")
        raise UserError(f"{place}: the {column} field is {found!r}, not a whole number. {REMEDY}")
    return int(digits)


def write_tsv(path: Path, photos: Iterable[tuple[str, Regions]], columns: int) -> None:
    """Write one row a photo, in the layout with 6 or with 10 `columns`."""
    with path.open("wb") as file:
        for name, regions in photos:
            if not regions.size or not has_boxes(regions):
                raise UserError(
                    f"A TSV needs the size and boxes of {name}, which were not imported. Put the photos "
                    "in the data folder and import the boxes too, or export with --format hdf5 or folders."
                )
            row = {
                "id": name.encode(),
                "width": b"%d" % regions.size[0],
                "height": b"%d" % regions.size[1],
                "objects_id": _encode(regions.objects.ids.clip(0), "<i8"),
                "objects_conf": _encode(regions.objects.scores, "<f4"),
                "attrs_id": _encode(regions.attributes.ids.clip(0), "<i8"),
                "attrs_conf": _encode(regions.attributes.scores, "<f4"),
                "num_boxes": b"%d" % len(regions.boxes),
                "boxes": _encode(regions.boxes, "<f4"),
                "features": _encode(regions.features, "<f4"),
            }
            file.write(b"\t".join(row[column] for column in COLUMNS[columns]) + b"\n")


def _encode(values: np.ndarray, dtype: str) -> bytes:
    return binascii.b2a_base64(values.astype(dtype).tobytes(), newline=False)
