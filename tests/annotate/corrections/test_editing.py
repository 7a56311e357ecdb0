import csv
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font

from capsteer.annotate.corpus.records import normalised
from capsteer.annotate.corrections.boxes import BoxCorrections, phrase_names
from capsteer.annotate.corrections.editing import Change, CorrectionsTable
from capsteer.annotate.corrections.table import corrections_of
from capsteer.annotate.settings import CorpusSettings
from capsteer.common.errors import UserError
from capsteer.common.photos.names import PhotoNames

PHOTOS = PhotoNames({"1": "a.jpg", "2": "=b.jpg"})
DOG, NOTHING, DROPPED = ("1", "A dog."), Change(), Change(drop=True)


def table_at(path, content=None):
    if content is not None:
        path.write_bytes(content)
    return CorrectionsTable(path, CorpusSettings(), PHOTOS)


def test_a_spreadsheets_file_keeps_its_title_notes_stale_rows_and_form(tmp_path):
    lines = ["Our fixes", "Note;File Name;Caption;Tense", "déjà vu;a;A dog.;ed", ";gone.jpg;A hen.;be", ""]
    table = table_at(tmp_path / "real.csv", "\r\n".join(lines).encode("cp1252"))
    table.path.chmod(0o640)
    (tmp_path / "link.csv").symlink_to(table.path)
    linked = table_at(tmp_path / "link.csv")
    linked.change(DOG, Change(labels={"tense": "ed"}), Change("A dog; a cat."))
    linked.change(("1", "A cat."), NOTHING, Change(labels={"tense": "ing"}))
    assert table.path.read_bytes().decode().split("\r\n") == [
        "\ufeffOur fixes",
        "Note;File Name;Caption;Tense;new_caption",
        'déjà vu;a;A dog.;;"A dog; a cat."',
        ";gone.jpg;A hen.;be;",
        ";a;A cat.;ing;",
        "",
    ]
    assert (table.path.stat().st_mode & 0o777, linked.path.is_symlink()) == (0o640, True)
    linked.change(DOG, Change("A dog; a cat."), NOTHING)
    assert "déjà vu;a;A dog.;;" in table.path.read_text()


def test_each_phrase_has_a_row_and_undoing_removes_them(tmp_path):
    table = table_at(tmp_path / "c.csv")
    boxes = Change(labels={"tense": "be"}, boxes={"a dog": [(1, 2, 3, 4.5), (5, 6, 7, 8)], "a dog #2": []})
    table.change(DOG, NOTHING, boxes)
    assert table.path.read_text().splitlines() == [
        "image,caption,new_caption,drop,tense,phrase,boxes",
        'a.jpg,A dog.,,,be,a dog,"1,2,3,4.5+5,6,7,8"',
        "a.jpg,A dog.,,,,a dog #2,none",
    ]
    assert table.changes() == {DOG: boxes}
    table.change(DOG, boxes, NOTHING)
    assert len(table.path.read_text().splitlines()) == 1


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
@given(text=st.text("=+-@'\",;\t\n é1a", min_size=1, max_size=8))
def test_any_text_reads_back_and_is_no_formula(tmp_path_factory, suffix, text):
    assume(any(map(str.isalnum, text)) and normalised(text) != "a")
    start = {"csv": None, "tsv": b"image\tcaption\tdrop\n", "jsonl": b""}[suffix]
    table, text = table_at(tmp_path_factory.mktemp("text") / f"c.{suffix}", start), normalised(text)
    table.change(("2", text), NOTHING, Change("a"))
    table.change(("2", "a"), NOTHING, Change(text))
    rows = corrections_of(CorpusSettings(corrections=table.path.name), table.path.parent)
    assert [(row.image, row.caption, row.new_caption) for row in rows] == [
        ("=b.jpg", text, "a"),
        ("=b.jpg", "a", text),
    ]
    if suffix != "jsonl":
        cells = csv.reader(table.path.read_text().splitlines(), delimiter="," if suffix == "csv" else "\t")
        assert not any(cell.startswith(tuple("=+-@")) and cell.strip("+-1") for row in cells for cell in row)


def test_json_and_workbooks_keep_their_other_cells(tmp_path):
    entry = {"image": "a.jpg", "caption": "A cat.", "drop": True, "note": {"by": 7}}
    table = table_at(tmp_path / "c.json", json.dumps([entry]).encode())
    table.change(DOG, NOTHING, DROPPED)
    assert json.loads(table.path.read_text()) == [
        entry,
        {"image": "a.jpg", "caption": "A dog.", "drop": "yes"},
    ]

    book = Workbook()
    for row in (
        ["Fixes"],
        ["image", "caption", "drop", "note"],
        [],
        ["a.jpg", "A cat.", True, 7],
        ["a.jpg", "A dog.", "x"],
    ):
        book.active.append(row)
    book.active["D4"].font = Font(bold=True)
    book.save(tmp_path / "c.xlsx")
    table = table_at(tmp_path / "c.xlsx")
    table.change(DOG, DROPPED, NOTHING)
    table.change(("2", "A hen."), NOTHING, Change("=A cock."))
    sheet = load_workbook(table.path, data_only=True).active
    assert [row for row in sheet.values if any(row)][1:] == [
        ("image", "caption", "drop", "note", "new_caption"),
        ("a.jpg", "A cat.", True, 7, None),
        ("=b.jpg", "A hen.", None, None, "=A cock."),
    ]
    assert sheet["D4"].font.bold


def test_a_table_that_would_lose_something_or_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    book = Workbook()
    book.active.append(["image", "caption", "drop", "=1+1"])
    book.save(tmp_path / "c.xlsx")
    pq.write_table(
        pa.table({"image": ["a.jpg"], "caption": ["A cat."], "drop": [True]}), tmp_path / "c.parquet"
    )
    (tmp_path / "twice.csv").write_text("image,caption,drop,note,note\n")
    (tmp_path / "c.csv").write_text("image,caption,drop\n")
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    for name in ("c.xlsx", "c.parquet", "twice.csv"):
        with pytest.raises(UserError, match="cannot be changed without loss"):
            table_at(tmp_path / name).change(DOG, NOTHING, DROPPED)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"c\.csv"):
        table_at(tmp_path / "c.csv").change(DOG, NOTHING, DROPPED)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


def test_rows_of_boxes_are_matched_clipped_and_accounted_for(tmp_path):
    def read(*rows):
        (tmp_path / "c.csv").write_text("\n".join(["image,caption,new_caption,phrase,boxes", *rows]))
        return BoxCorrections(corrections_of(CorpusSettings(corrections="c.csv"), tmp_path), PHOTOS, "auto")

    assert phrase_names(["A  dog", "a cat", "a dog"]) == ["a dog", "a cat", "a dog #2"]
    boxes = read('a.jpg,Dogs.,A dog and a dog.,A Dog #2,"-5,0,8,99"', "a.jpg,Dogs.,,a hen,None")
    assert boxes.of("1", "A dog and a dog.", ["A dog", "a dog"], 20, 10) == {1: [(0, 0, 8, 10)]}
    assert boxes.warning().splitlines()[1:] == ["  c.csv, line 3: no phrase is 'a hen'"]
    for rows, message in [
        (["a.jpg,Dogs.,,a dog,"], "line 2: a correction of boxes needs both"),
        (['a.jpg,Dogs.,,a dog,"1,2,3"'], "line 2: a box has four numbers"),
        (
            ['a.jpg,Dogs.,,a dog,"1,2,3,4"', "a.jpg,Dogs.,,a dog,none"],
            "correct the boxes of one caption differently",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            read(*rows)
