"""Caption tables, in any container: columns for the photo, the caption and, optionally, the split."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from capsteer.annotate.readers.base import Reader
from capsteer.annotate.records import SPLIT_NAMES, Caption, check_caption, split_named
from capsteer.annotate.settings import Fields
from capsteer.annotate.tables.caption_file import CaptionFile
from capsteer.annotate.tables.columns import (
    ROWS_TRIED,
    Columns,
    MissingColumnError,
    are_prompts,
    cell,
    choose_columns,
    contradicting_paths,
    prompts_in,
)
from capsteer.annotate.tables.containers import table_rows
from capsteer.annotate.tables.rows import (
    PLACEHOLDERS,
    Row,
    column_key,
    is_kept,
    items_in,
    labels_in,
    name_in,
    texts_in,
)
from capsteer.common.errors import UserError, some_of
from capsteer.common.packed_photos import PackedPhoto
from capsteer.common.stamps import BY_A_MODEL, is_generated

FILTERED = "captions that corpus.keep leaves out"
ERROR_VALUES = "captions that are only an error value, such as #NAME? or nan"
PROMPTS = "prompts, which are no captions"
UNSTAMPED = (
    "An earlier capsteer wrote some rows, and it cannot be told which of them a person has changed. All are "
    "used. Delete those that are still the model's own."
)
DIGEST_NAME = 16  # characters of its digest that name a photo which has no other name


class TableReader(Reader):
    """The `table` format. It recognises no file, because it gets those that no other reader recognises."""

    has_columns = True
    several_files = "join"

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        return row_captions(table_rows(file), file)


def row_captions(rows: Iterable[Row], file: CaptionFile) -> Iterator[Caption]:
    """The captions of all rows. A row may hold several, and may give them to several photos.

    An unused column that says train, val or test in every row gives the splits, whatever its name is.
    """
    # Each row's captions, and its cells that are splits.
    read: list[tuple[list[Caption], dict[str, Any]]] = []
    unused: dict[str, None] = {}
    suspects: list[str] | None = None
    rows, fields = _fitted(iter(rows), file.fields)
    file = replace(file, fields=fields)
    for row in rows:
        columns = choose_columns(row.names, file.fields, row.place)
        if suspects is None:
            suspects = list(columns.unused) if columns.split is None and file.fields.reads_splits else []
        unused |= dict.fromkeys(columns.unused)
        cells = row.as_dict() if suspects else {}
        suspects = [name for name in suspects if str(cells.get(name)).strip().lower() in SPLIT_NAMES]
        read.append((list(_captions(row, columns, file)), {name: cells[name] for name in suspects}))

    if suspects:
        file.notes.found_split_column = suspects[0]
        del unused[suspects[0]]
    signals = set(map(column_key, file.fields.signals))
    file.notes.unused_columns |= {name: None for name in unused if column_key(name) not in signals}
    for captions, cells in read:
        for caption in captions:
            if suspects and not caption.split:
                caption.split = split_named(cells[suspects[0]], caption.place)
            yield caption


def _fitted(rows: Iterator[Row], fields: Fields) -> tuple[Iterable[Row], Fields]:
    """The rows, and the fields with which to read them where a column is not what its usual name says."""
    early = list(islice(rows, ROWS_TRIED))
    if not early or fields.of_results or fields.beside_results:
        return chain(early, rows), fields
    names = max((row.names for row in early), key=len)
    early = [_filled(row, names, fields) for row in early]
    whole = chain(early, (_filled(row, names, fields) for row in rows))
    first = early[0]
    columns = choose_columns(first.names, fields, first.place)
    text, image = columns.captions[0], columns.image
    name = first.names[text] if isinstance(text, int) and not fields.captions else "caption"
    texts = [each for row in early for each in texts_in(row.as_dict().get(name))]
    if "caption" not in name.lower() and are_prompts(texts):
        raise MissingColumnError(
            f"{first.place}: the column '{name}' holds prompts. Name the column of the captions with "
            "--set corpus.caption_column=NAME."
        )
    if fields.image or isinstance(image, str) or column_key(first.names[image]) not in ("id", "key"):
        return whole, fields
    listed = list(whole)
    paths = contradicting_paths(listed, first.names[image])
    if len(paths) > 1:
        raise UserError(
            f"{first.place}: the photo may be named by {some_of(paths)}. Choose one, as in --set "
            f"{shlex.quote(f'corpus.image_column={paths[0]}')}."
        )
    return listed, replace(fields, image=paths[0]) if paths else fields


def _filled(row: Row, names: tuple[str, ...], fields: Fields) -> Row:
    """The row, with empty cells if it lacks a needed field that others have, as a skipped task does."""
    if len(row.names) < len(names) and set(row.names) < set(names):
        try:
            choose_columns(row.names, fields, row.place)
        except MissingColumnError:
            return row._replace(names=names, values=list(map(row.as_dict().get, names)))
    return row


def _captions(row: Row, columns: Columns, file: CaptionFile) -> Iterator[Caption]:
    if len(row.values) < len(row.names):
        _check_complete(row, columns)
    left_out = FILTERED if file.fields.keep and not is_kept(row.as_dict(), file.fields.keep) else ""
    first, *further = columns.captions
    texts = texts_in(cell(row, first))
    if file.fields.of_results:  # a missing result is a mistake, unlike an empty one
        texts = [check_caption(text, row.place) for text in texts]
    texts += [text for column in further for text in texts_in(cell(row, column)) if text]
    takes_every_turn = isinstance(first, str) and "[?" not in first
    prompts = prompts_in(row) if takes_every_turn else []
    split = split_named(cell(row, columns.split), row.place) or row.split
    labels = labels_in([row.as_dict()], file.fields.signals, row.place) if file.fields.signals else ()
    stamp = _stamp(row)
    if stamp and not (" text=" in stamp or file.fields.of_results or UNSTAMPED in file.notes.warnings):
        file.notes.warn(UNSTAMPED)
    for name, packed in _photos(row, columns):
        for text in texts:
            caption = Caption(
                name, name, text, row.place, split, packed=packed, left_out=left_out, labels=labels
            )
            caption.is_generated = bool(stamp) and is_generated(str(text), stamp)
            if caption.text in PLACEHOLDERS and not file.fields.of_results:
                caption.left_out = ERROR_VALUES
            elif text in prompts:
                caption.left_out = PROMPTS
            yield caption


def _stamp(row: Row) -> str:
    """The row's stamp, if `capsteer caption` wrote it."""
    return next((each for each in row.values if isinstance(each, str) and BY_A_MODEL.match(each.strip())), "")


def _check_complete(row: Row, columns: Columns) -> None:
    """Refuse a line of a delimited table that ends before its photo or its caption."""
    for role, column in (("image", columns.image), ("caption", columns.captions[0])):
        if isinstance(column, int) and column >= len(row.values):
            raise UserError(
                f"{row.place}: no {role} field in {' '.join(map(str, row.values))[:60]!r}. Separate the "
                "fields as in the first line, or delete the line."
            )


def _photos(row: Row, columns: Columns) -> list[tuple[str, PackedPhoto | None]]:
    """The row's photos: each one's name, and where its bytes are if the table holds them."""
    image = cell(row, columns.image)
    for photos in (image, cell(row, columns.photo)):
        if isinstance(photos, list) and photos and all(isinstance(each, PackedPhoto) for each in photos):
            names = [name_in(each.name or each.digest[:DIGEST_NAME], row.place) for each in photos]
            return [(name, replace(each, name=name)) for name, each in zip(names, photos, strict=True)]
    packed = image if isinstance(image, PackedPhoto) else cell(row, columns.photo)
    if not isinstance(packed, PackedPhoto):
        return [(name_in(item, row.place), None) for item in items_in(image)]
    named = cell(row, columns.other_name) if packed is image else image
    if isinstance(named, PackedPhoto) or named in (None, ""):
        named = packed.digest[:DIGEST_NAME]
    name = name_in(packed.name or named, row.place)
    return [(name, packed if name == packed.name else replace(packed, name=name))]
