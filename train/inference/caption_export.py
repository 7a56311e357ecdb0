"""A list's captions as a file to take away. Stamps go with them, so a model's text is still known as such."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from zipfile import ZIP_DEFLATED, ZipFile

from capsteer.common.stamps import STAMPS, log_line
from capsteer.train.inference.caption_list import name_of, printable
from capsteer.train.inference.caption_rows import BOM, CaptionRow, CaptionRows
from capsteer.train.inference.stamps import check_format

ExportFormat = Literal["csv", "jsonl", "sidecars"]


def exported(rows: Iterable[CaptionRow], kind: ExportFormat) -> tuple[str, bytes]:
    """A file's name, and its content, which has the rows that have a caption."""
    written = [row for row in rows if row.state != "empty"]
    if kind == "sidecars":
        return "captions.zip", _sidecars(written)
    file = CaptionRows(Path(f"captions.{kind}"), check_format, "")
    mark = BOM.encode() if kind == "csv" else b""  # by which spreadsheets recognise UTF-8
    return file.path.name, mark + file.content([file.row(_fields(row)) for row in written])


def _fields(row: CaptionRow) -> dict[str, Any]:
    is_scored = row.state != "edited"
    return {
        "image": name_of(row),
        "caption": printable(row.text("caption")),
        "options": row.text("options"),
        "match": row.match if is_scored else None,
        "doubtful": row.texts("doubtful") if is_scored else [],
    }


def _sidecars(rows: Sequence[CaptionRow]) -> bytes:
    """A zip archive with a text file for each photo. Where a.jpg lies beside a.png, it is a.jpg.txt."""
    photos = _inside([name_of(row) for row in rows])
    sharing = Counter(photo.with_suffix(".txt") for photo in set(photos))
    files: dict[PurePosixPath, list[str]] = {}
    for photo, row in zip(photos, rows, strict=True):
        path = photo.with_suffix(".txt")
        path = path if sharing[path] == 1 else photo.with_name(f"{photo.name}.txt")
        files.setdefault(path, []).append(printable(row.text("caption")))
        if row.state == "draft":
            stamp = log_line(photo.name, row.text("options"))
            files.setdefault(photo.with_name(STAMPS), []).append(stamp)
    with ZipFile(stream := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for path, lines in files.items():
            archive.writestr(str(path), "\n".join([*lines, ""]))
    return stream.getvalue()


def _inside(names: Sequence[str]) -> list[PurePosixPath]:
    """The paths, of which those that would leave the archive start at the folder that they share."""
    paths = [PurePosixPath(os.path.normpath(name)) for name in names]
    outside = {
        path: PurePosixPath(os.path.abspath(path))  # noqa: PTH100 (this one takes ".." away)
        for path in paths
        if path.is_absolute() or ".." in path.parts
    }
    shared = os.path.commonpath([str(path.parent) for path in outside.values()] or ["/"])
    return [outside[path].relative_to(shared) if path in outside else path for path in paths]
