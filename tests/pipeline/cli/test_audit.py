"""The audit, with a tiny image-text model for the photos, and a rule in its place for the captions."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from capsteer.annotate.grounding.checker import Checker
from capsteer.common.parquet import read_columns

WRONG = "=A <b>zebra</b>, it's said"
RECIPE = 'extends = "pretrained"\ntrain-xe.epochs = 1\nevaluate.metrics = ["cider"]\n'


@pytest.fixture
def audited(cli, write, tmp_path, tiny_siglip, tiny_smolvlm, monkeypatch):
    """Ten photos. The first is blank, the last a copy of the second, and the third has a wrong caption."""
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
    rows = [f"{number}.jpg,A dog number {number}.,{split}" for number, split in enumerate(splits)]
    data = write({"captions.csv": "\n".join(["image,caption,split", *rows, *[f'2.jpg,"{WRONG}",train'] * 2])})
    (data / "images").mkdir()
    cells = np.random.default_rng(0).integers(256, size=(10, 6, 8, 3), dtype=np.uint8)
    cells[0], cells[9] = 200, cells[1]
    for number, each in enumerate(cells):
        photo = Image.fromarray(each).resize((320, 240))
        photo.reduce(1 + (number == 9)).save(data / f"images/{number}.jpg", quality=95 - 25 * (number == 9))
    read = []

    def check(_, photos, texts):
        read.extend(texts)
        return np.array([-5 if "zebra" in text else 15 for text in texts])

    monkeypatch.setattr(Checker, "__call__", check)
    recipe = tmp_path / "tiny.toml"
    recipe.write_text(f'{RECIPE}model = {{base = "{tiny_smolvlm}", max_words = 14}}')

    def run(*arguments, **others):
        return cli(*arguments, "--recipe", recipe, "--data", data, "--work", tmp_path / "work", **others)

    return SimpleNamespace(run=run, data=data, read=read)


def test_it_finds_wrong_captions_blank_photos_and_copies(audited):
    said = audited.run("audit", "--json")
    [result] = json.loads(said.out)
    audit = result["audit"]
    assert (audit["blank"], audit["copies"]) == (["0.jpg"], [{"1.jpg": "train", "9.jpg": "test"}])
    assert (audit["suspects"], audit["worst"][0]["text"]) == (2, WRONG)
    matches = dict(
        zip(*read_columns(Path(result["path"], "captions.parquet"), "caption_id", "match"), strict=True)
    )
    assert [name for name, match in matches.items() if match < 0.5] == ["2.jpg#1", "2.jpg#2"]
    assert "1 test photos are also among the train photos" in audited.run("audit").err


def test_its_suspects_are_corrections_that_change_nothing_until_they_are_filled_in(audited):
    table = audited.data / "suspects.csv"
    audited.run("audit", "--suspects", table)
    rows = list(csv.DictReader(table.open(encoding="utf-8-sig")))
    assert [row["image"] for row in rows] == ["2.jpg", "2.jpg", "0.jpg", "1.jpg"]
    assert rows[0]["caption"] == f"'{WRONG}" and "copy of 9.jpg (test)" in rows[3]["note"]
    corrected = "audit", "--set=corpus.corrections=suspects.csv", "--json"
    assert json.loads(audited.run(*corrected).out)[0]["audit"]["captions"] == 12

    reviewed = table.read_text().replace(",,,match", ",,yes,match")
    table.write_text(reviewed)
    audit = json.loads(audited.run(*corrected).out)[0]["audit"]
    assert (audit["captions"], audit["suspects"], audit["blank"], audit["copies"]) == (8, 0, [], [])
    assert "exists" in audited.run("audit", "--suspects", table, code=2).err and table.read_text() == reviewed


def test_only_changed_captions_are_checked_again(audited):
    audited.run("audit")
    audited.read.clear()
    captions = audited.data / "captions.csv"
    captions.write_text(captions.read_text().replace("number 4", "again"))
    audited.run("audit")
    assert audited.read == ["A dog again."]


def test_the_report_shows_the_audit_of_the_corpus_as_it_is(audited):
    def page():
        return Path(audited.run("report", "--model=train-xe").out.strip()).read_text()

    audited.run("audit")
    assert all(text in page() for text in ('id="audit"', "&lt;b&gt;zebra", "by the audit, 1 test photos"))
    Image.new("RGB", (9, 9)).save(audited.data / "images/9.jpg")
    assert 'id="audit"' not in page()


def test_a_damaged_audit_is_made_again(audited):
    table = Path(audited.run("audit").out.strip(), "captions.parquet")
    table.write_bytes(table.read_bytes()[:100])
    audited.run("audit")
    assert len(read_columns(table, "match")[0]) == 12
