"""`capsteer caption` on folders, into files, and within limits of words and characters."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from capsteer.annotate.text.endings import ends_badly
from capsteer.annotate.text.repeats import repeats_trigram
from capsteer.train.inference import captioner


@pytest.fixture
def caption(cli, project, tmp_path, monkeypatch):
    """Runs the command with a tiny model, in a folder that has photos/0.png to photos/2.png."""
    model = cli("train-xe", *project.options).out.strip()
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(3):
        shutil.copy(project.data / f"images/{number}.png", "photos")
    project.detector.seen = 0
    return lambda *arguments, code=0: cli("caption", "--model", model, *arguments, code=code)


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return list(csv.DictReader(file)) if name.endswith("csv") else list(map(json.loads, file))


def test_a_folder_gives_its_visible_photos_and_a_bad_one_stops_none(caption):
    for name in ("deeper/3.PNG", ".hidden/4.png", "._5.png"):
        Path("photos", name).parent.mkdir(exist_ok=True)
        shutil.copy("photos/0.png", Path("photos", name))
    Path("photos/1.png").write_text("no photo")
    Path("photos/notes.txt").touch()
    result = caption("photos", "missing.jpg", "--json", code=2)
    assert [row["image"] for row in json.loads(result.out)] == [
        "photos/0.png",
        "photos/2.png",
        "photos/deeper/3.PNG",
    ]
    assert "2 of the photos got no caption" in result.err
    assert "photos/1.png cannot be read" in result.err
    assert "missing.jpg is not a file" in result.err
    Path("empty").mkdir()
    assert "empty holds no photo" in caption("empty", code=2).err


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_stopped_run_continues_from_any_byte(caption, project, name):
    printed = [line.split("\t") for line in caption("photos").out.splitlines()]
    assert caption("photos", "-o", name).out == ""
    assert [[row["image"], row["caption"]] for row in rows_of(name)] == printed
    whole = Path(name).read_bytes()
    last_row = whole.rindex(b"\n", 0, -1) + 1
    for size, again in ((len(whole), 0), (len(whole) - 6, 1), (last_row, 1), (last_row - 9, 2), (0, 3)):
        Path(name).write_bytes(whole[:size])
        project.detector.seen = 0
        caption("photos", "-o", name)
        assert (Path(name).read_bytes(), project.detector.seen) == (whole, again)

    Path(name).write_bytes(b"\xef\xbb\xbf" + whole.rstrip())  # as an editor may save it
    project.detector.seen = 0
    caption(Path("photos").absolute(), "-o", name)
    assert project.detector.seen == 0


def test_finished_batches_are_written_before_an_interruption(caption, project, monkeypatch):
    monkeypatch.setattr(captioner, "PHOTOS_PER_BATCH", 2)
    detect = project.detector.detect

    def detect_two(photos):
        if project.detector.seen == 2:
            raise KeyboardInterrupt
        return detect(photos)

    monkeypatch.setattr(project.detector, "detect", detect_two)
    caption("photos", "-o", "out.csv", code=130)
    assert len(rows_of("out.csv")) == 2


def test_a_file_of_other_captions_is_replaced_only_when_asked(caption):
    for name, content in {
        "mine.csv": "image,caption\nphotos/0.png,mine\n",
        "mine.jsonl": '{"image": "photos/0.png", "caption": "mine"}',
    }.items():
        Path(name).write_text(content)
        assert "--overwrite" in caption("photos", "-o", name, code=2).err
        assert Path(name).read_text() == content
    caption("photos", "-o", "mine.csv", "--overwrite")
    assert "other options" in caption("photos", "-o", "mine.csv", "--words", 5, code=2).err
    assert len(rows_of("mine.csv")) == 3
    assert ".csv or .jsonl" in caption("photos", "-o", "out.xlsx", code=2).err


def test_odd_names_stay_text_and_are_found_again(caption, project):
    names = ["=1+1.png", 'a,"b"\n.png', os.fsdecode(b"caf\xe9.png")]
    for name in names:
        shutil.copy("photos/0.png", name)
    for _ in range(2):
        caption(*names, "-o", "out.csv")
    assert [row["image"] for row in rows_of("out.csv")] == ["./=1+1.png", *names[1:]]
    assert project.detector.seen == 3


def test_a_sidecar_is_never_replaced_unless_asked(caption, project):
    Path("photos/1.txt").write_text("mine")
    caption("photos", "--sidecar")
    assert project.detector.seen == 2
    assert Path("photos/0.txt").read_text() == caption("photos/0.png").out
    assert Path("photos/1.txt").read_text() == "mine"
    shutil.copy("photos/0.png", "photos/1.webp")
    assert "would share 1.txt with 1.png" in caption("photos", "--sidecar", "--overwrite", code=2).err
    assert Path("photos/1.txt").read_text() == caption("photos/1.png").out


def test_sizes_are_met_by_whole_sentences(caption):
    for arguments, fewest, most, characters in [
        (["--words", 3], 3, 3, 99),
        (["--words", 13], 13, 13, 999),
        (["--words", "5-7"], 5, 7, 99),
        (["--max-chars", 12, "--length", 9, "--strict"], 1, 6, 12),
        (["--words", 4, "--max-chars", 19], 4, 4, 19),
    ]:
        for row in json.loads(caption("photos", *arguments, "--json").out):
            words = row["caption"].split()
            assert fewest <= len(words) <= most, arguments
            assert len(row["caption"]) <= characters
            assert not ends_badly(words, [""] * len(words))
            assert not repeats_trigram(words)


def test_impossible_sizes_are_refused(caption):
    for arguments, message in [
        (["--words", "ten"], "--words 8-12"),
        (["--words", 15], "1 to 14 words"),
        (["--words", 0], "1 to 14 words"),
        (["--words", "9-5"], "rising range"),
        (["--words", 5, "--length", 5], "Give one of them"),
        (["--words", 10, "--max-chars", 12], "do not fit"),
        (["--words", 10, "--max-chars", 20], "no caption of that size"),
    ]:
        assert message in caption("photos/0.png", *arguments, code=2).err
