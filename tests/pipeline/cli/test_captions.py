"""`capsteer caption` on folders, into files, and within limits of words and characters."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

from capsteer.annotate.text.fluency import ends_badly, repeats_trigram
from capsteer.common.errors import UserError
from capsteer.extract import opened
from capsteer.extract.detectors import registry
from capsteer.pipeline.api import load_captioner
from capsteer.pipeline.cli import main
from capsteer.train.checkpoint import write_weights
from capsteer.train.decode.search import Draft
from capsteer.train.inference import captioner, resolve, writer
from capsteer.train.inference.request import PhotoCaption


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The place of the model that the first test trains for all."""
    return tmp_path_factory.mktemp("trained") / "model"


@pytest.fixture
def caption(cli, project, trained, tmp_path, monkeypatch):
    """Runs the command with a tiny model, in a folder that has photos/0.png to photos/2.png."""
    if not trained.exists():
        shutil.copytree(cli("train-xe", *project.options).out.strip(), trained)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(3):
        shutil.copy(project.data / f"images/{number}.png", "photos")
    project.detector.seen = 0
    return lambda *arguments, code=0, model=trained: cli("caption", "--model", model, *arguments, code=code)


@pytest.fixture
def another_model(caption, trained):
    """A model that loves the word "bench"."""
    folder = shutil.copytree(trained, Path("another"))
    weights = load_file(folder / "model.safetensors")
    weights["output.bias"][json.loads((folder / "model.json").read_text())["words"].index("bench")] += 50
    write_weights(folder, weights)
    return folder


def stop_after_two(monkeypatch, detector):
    monkeypatch.setattr(captioner, "CPU_PHOTOS", 2)
    monkeypatch.setenv("CAPSTEER_FEATURE_CACHE", mkdtemp(dir=Path.cwd(), prefix="."))
    detect, detector.seen = detector.detect, 0

    def detect_two(photos):
        if detector.seen == 2:
            raise KeyboardInterrupt
        return detect(photos)

    monkeypatch.setattr(detector, "detect", detect_two)


def rows_of(name):
    with Path(name).open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return list(csv.DictReader(file)) if name.endswith("csv") else list(map(json.loads, file))


def test_a_second_pass_encodes_only_new_content_and_loads_no_detector(caption, project, monkeypatch):
    shutil.copy("photos/0.png", "photos/copy.png")
    first = caption("photos").out
    assert project.detector.seen == 3
    with monkeypatch.context() as patch:
        patch.setattr(registry, "load_detector", None)
        patch.setattr(opened, "open_photo", None)
        assert caption("photos").out == first
        caption(Path("photos").rename("moved"), "--words=4")
    shutil.copy(project.data / "images/7.png", "moved/1.png")
    caption("moved")
    assert project.detector.seen == 4
    caption("moved/1.png", "--set=features.precision=float32")
    assert project.detector.seen == 5


@pytest.mark.parametrize("fault", ["cut", "no folder", "full"])
def test_a_cache_that_fails_costs_only_time(caption, project, photo_cache, monkeypatch, fault):
    first = caption("photos").out
    files = list(photo_cache.rglob("*.regions"))
    assert len(files) == 3
    for path in files:
        path.write_bytes(path.read_bytes()[:-5])
    if fault == "no folder":
        monkeypatch.setenv("CAPSTEER_FEATURE_CACHE", "photos/0.png/cache")
    if fault == "full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    assert caption("photos").out == caption("photos").out == first
    assert project.detector.seen == (6 if fault == "cut" else 9)


def test_photos_are_encoded_in_batches_and_a_bad_one_keeps_each_of_its_names(caption, project, monkeypatch):
    sizes, detect = [], project.detector.detect
    monkeypatch.setattr(project.detector, "detect", lambda batch: sizes.append(len(batch)) or detect(batch))
    for name in ("bad.png", "worse.png"):
        Path(name).write_text("no photo")
    failed = caption("bad.png", project.data / "images", "worse.png", code=2)
    assert sizes == [8, 4]
    assert len(failed.out.splitlines()) == 12
    assert re.findall(r"^  (\w+)\.png", failed.err, re.MULTILINE) == ["bad", "worse"]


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
def test_a_stopped_run_continues_from_any_byte(caption, name):
    printed = [line.split("\t") for line in caption("photos").out.splitlines()]
    assert caption("photos", "-o", name).out == ""
    assert [[row["image"], row["caption"]] for row in rows_of(name)] == printed
    whole = Path(name).read_bytes()
    last_row = whole.rindex(b"\n", 0, -1) + 1
    for size, again in ((len(whole), 0), (len(whole) - 6, 1), (last_row, 1), (last_row - 9, 2), (0, 3)):
        Path(name).write_bytes(whole[:size])
        assert f"Captioned {again} of {again} photos" in caption("photos", "-o", name).err
        assert Path(name).read_bytes() == whole

    Path(name).write_bytes(b"\xef\xbb\xbf" + whole.rstrip())  # as an editor may save it
    assert "Captioned 0 of 0" in caption(Path("photos").absolute(), "-o", name).err


def test_finished_batches_are_written_before_an_interruption(caption, project, monkeypatch):
    stop_after_two(monkeypatch, project.detector)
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


def test_odd_names_stay_text_and_are_found_again(caption):
    names = ["=1+1.png", 'a,"b"\n.png', os.fsdecode(b"caf\xe9.png")]
    for name in names:
        shutil.copy("photos/0.png", name)
    for count in (3, 0):
        assert f"Captioned {count} of" in caption(*names, "-o", "out.csv").err
    assert [row["image"] for row in rows_of("out.csv")] == ["./=1+1.png", *names[1:]]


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
        (["--max-chars", 12, "--length", 9, "--no-strict"], 1, 6, 12),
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


def saved_as(text, **dialect):
    saved = io.StringIO()
    csv.writer(saved, **dialect).writerows(csv.reader(text.splitlines()))
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("out.csv", lambda text: text + "photos/1.png,my own words"),
        ("out.csv", lambda text: text + "photos/1.png,my own words,by hand"),
        ("out.csv", lambda text: saved_as(text + "photos/1.png,mine,", quoting=csv.QUOTE_ALL).rstrip()),
        ("out.csv", lambda text: "\ufeff" + saved_as(text + "photos/1.png,mine,", delimiter=";")),
        ("out.csv", lambda text: "".join(f"note,{row}\n" for row in [*text.splitlines(), "photos/1.png,b"])),
        ("out.jsonl", lambda text: text + '{"image": "photos/1.png", "caption": "a { of mine"}'),
    ],
)
def test_an_edited_file_keeps_every_byte_its_link_and_its_mode(caption, project, name, edit):
    caption("photos/0.png", "-o", name)
    real = Path(name).rename(f"real-{name}")
    Path(name).symlink_to(real)
    real.write_bytes(edited := edit(real.read_bytes().decode()).encode())
    real.chmod(0o640)
    for _ in range(2):
        caption("photos", "-o", name)
    assert project.detector.seen == 2
    assert real.read_bytes().startswith(edited)
    assert (Path(name).is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    lines = real.read_text("utf-8-sig").splitlines()
    is_csv = name.endswith("csv")
    rows = csv.DictReader(lines, delimiter=",;"[";" in lines[0]]) if is_csv else map(json.loads, lines)
    assert [row["image"] for row in rows] == [f"photos/{number}.png" for number in range(3)]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("out.csv", lambda raw: raw + b'photos/1.png,"not closed', "line 3"),
        ("out.csv", lambda raw: raw + b"caf\xe9.png,in Windows-1252\n", "line 3: not UTF-8"),
        ("out.csv", lambda raw: raw.decode().encode("utf-16"), "UTF-8"),
        ("out.csv", lambda raw: raw.replace(b"format=2", b"format=3"), "Upgrade capsteer"),
        ("out.jsonl", lambda raw: raw + b'{"image": "photos/1.png", "caption": "no brace"', "line 2"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(caption, name, edit, message):
    caption("photos/0.png", "-o", name)
    Path(name).write_bytes(edited := edit(Path(name).read_bytes()))
    assert message in caption("photos", "-o", name, code=2).err
    assert Path(name).read_bytes() == edited


def test_a_file_without_stamps_continues(caption, trained, project):
    model = hashlib.sha256((trained / "model.safetensors").read_bytes()).hexdigest()[:8]
    rows = f"photos/0.png,a,model={model} beam=2\r\nphotos/1.png,b,model={model} beam=2 strict=True\r\n"
    Path("out.csv").write_bytes(earlier := f"image,caption,options\r\n{rows}".encode())
    caption("photos", "-o", "out.csv")
    assert Path("out.csv").read_bytes().startswith(earlier)
    assert (len(rows_of("out.csv")), project.detector.seen) == (3, 1)


def test_two_writers_lose_no_row(caption, trained, monkeypatch):
    names = [shutil.copy("photos/0.png", f"{number}.png") for number in range(40)]
    both_have_begun = threading.Barrier(2, timeout=60)

    def caption_all(_, photos, request):
        both_have_begun.wait()
        return [PhotoCaption(str(photo), f"of {photo}", {}, {}) for photo in photos]

    def write(photos):
        with pytest.raises(SystemExit) as stop:
            main(["caption", *photos, "--model", str(trained), "-o", "both.csv"])
        return stop.value.code

    monkeypatch.setattr(captioner.PhotoCaptioner, "caption_all", caption_all)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(write, [names[:22], names[18:]])) == [0, 0]
    assert sorted(row["caption"] for row in rows_of("both.csv")) == sorted(f"of {name}" for name in names)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_changed_photo_is_captioned_again_unless_a_person_changed_its_text(caption, monkeypatch, name):
    def caption_all(_, photos, request):
        return [PhotoCaption(str(p), f"{p.stem} {p.read_text()}", {}, {}) for p in photos]

    monkeypatch.setattr(captioner.PhotoCaptioner, "caption_all", caption_all)
    for number in range(3):
        Path(f"photos/{number}.png").write_text("before")
    caption("photos", "-o", name, "--sidecar")
    Path(name).write_text(Path(name).read_text().replace("1 before", "mine"))
    Path("photos/1.txt").write_text("mine\n")
    Path(name).symlink_to(Path(name).rename("real"))
    for path in (name, "photos/0.txt"):
        Path(path).chmod(0o640)
    for number in range(2):
        Path(f"photos/{number}.png").write_text("after")
    caption("photos", "-o", name, "--sidecar")
    assert [row["caption"] for row in rows_of(name)] == ["0 after", "mine", "2 before"]
    assert [Path(f"photos/{n}.txt").read_text() for n in range(3)] == ["0 after\n", "mine\n", "2 before\n"]
    assert {Path(path).stat().st_mode & 0o777 for path in (name, "photos/0.txt")} == {0o640}
    assert Path(name).is_symlink()


def test_sidecars_of_two_models_never_mix(caption, another_model, project, monkeypatch):
    caption("photos/0.png", "photos/2.png", "--sidecar")
    assert "other options" in caption("photos", "--sidecar", model=another_model, code=2).err
    assert not Path("photos/1.txt").exists()
    with monkeypatch.context() as patch:
        stop_after_two(patch, project.detector)
        caption("photos", "--sidecar", "--overwrite", model=another_model, code=130)
    assert "Captioned 1 of 1" in caption("photos", "--sidecar", model=another_model).err
    assert all(Path(f"photos/{number}.txt").read_text().startswith("bench") for number in range(3))


def test_an_empty_text_file_is_no_caption_and_another_suffix_is_one(caption):
    for name, content in {"0.txt": "\ufeff \r\n", "1.caption": "mine", "2.png.txt": "mine"}.items():
        Path("photos", name).write_text(content)
    shutil.copy("photos/0.png", "photos/0-masklabel.png")
    caption("photos", "--sidecar", "--exclude", "*-masklabel.png")
    assert sorted(path.name for path in Path("photos").glob("*.txt")) == ["0.txt", "2.png.txt"]
    assert Path("photos/0.txt").read_text() == caption("photos/0.png").out


def test_a_drawing_replaces_no_file_unless_asked(caption):
    Path("holiday.png").write_text("mine")
    assert "--overwrite" in caption("photos/0.png", "--draw", "holiday.png", code=2).err
    assert Path("holiday.png").read_text() == "mine"
    caption("photos/0.png", "--draw", "holiday.png", "--overwrite")
    assert Path("holiday.png").read_bytes().startswith(b"\x89PNG")


def test_a_level_is_met_or_the_photo_fails(caption, trained):
    [met] = json.loads(caption("photos/0.png", "--length", 11, "--max-chars", 60, "--json").out)
    assert len(met["caption"].split()) == 11
    # No word of the vocabulary is in the tense `ed`, and nine words need more than 12 characters.
    for signal, *arguments in (["tense", "--tense", "ed"], ["length", "--length", 9, "--max-chars", 12]):
        arguments = ["photos/0.png", *arguments, "-o", f"{signal}.csv"]
        refused = caption(*arguments, code=2).err
        assert f"the {signal} came out as" in refused and "--no-strict" in refused
        assert not Path(f"{signal}.csv").exists()
        for _ in range(2):
            caption(*arguments, "--no-strict")
        [row] = rows_of(f"{signal}.csv")
        assert f"missed={signal}" in row["options"] and f"{signal}=" not in row["options"]
        caption(*arguments, code=2)
        assert rows_of(f"{signal}.csv") == [row]

    model = load_captioner(trained)
    with pytest.raises(UserError, match="tense"):
        model.caption("photos/0.png", {"tense": "ed"})
    with pytest.raises(UserError, match="tense"):
        model.variations("photos/0.png", [{"length": 9}, {"tense": "ed"}])
    assert "tense" in next(model.caption_many(["photos/0.png"], {"tense": "ed"})).reason
    assert model.caption("photos/0.png", {"tense": "ed"}, strict=False).missed == ["tense"]


def test_a_level_that_was_not_asked_for_is_no_reason_to_fail(caption, trained):
    config = shutil.copytree(trained, Path("model")) / "model.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"commonest_levels": [4, 4]}))  # 12+ and ed
    [row] = json.loads(caption("photos/0.png", "--max-chars", 20, "--json", model="model").out)
    assert (row["produced"]["length"], row["missed"]) == ("1-8", [])


def test_a_stamp_has_the_options_in_a_fixed_order_and_as_they_were_typed(cli, project, owl, caption):
    pointer = Path(cli("train-pointer", *project.options).out.strip())
    model = hashlib.sha256((pointer / "model.safetensors").read_bytes()).hexdigest()[:8]
    for arguments, stamp in [
        (
            ["--repeats", "--any-order", "--box", "1,1,5.0,5", "--max-chars", 90, "--words", "3 - 9"],
            "words=3 - 9 max-chars=90 box=['1,1,5.0,5'] beam=2 any-order=True no-repeats=False",
        ),
        (
            ["--region", "a bench", "--box", "1,1,5,5", "--beam", 3],
            "beam=3 region=['a bench', [(1.0, 1.0, 5.0, 5.0)]]",
        ),
    ]:
        caption("photos/0.png", *arguments, "-o", "out.jsonl", "--overwrite", model=pointer)
        [row] = rows_of("out.jsonl")
        assert list(row) == [
            "image",
            "caption",
            "asked",
            "produced",
            "chunks",
            "missed",
            "unseen",
            "match",
            "doubtful",
            "others",
            "options",
        ]
        assert row["options"].startswith(f"model={model} {stamp} photo=")


def captions_of(result):
    return {Path(row["image"]).name: row["caption"] for row in json.loads(result.out)}


def test_all_word_options_go_together_with_a_size(caption):
    options = "--include", "Park", "--avoid", "cat, birds", "--prefix", "=Alt:", "--call", "dog=Rex"
    for text in captions_of(
        caption("photos", *options, "--include", "dog", "--max-chars", 40, "--json")
    ).values():
        assert text.startswith("=Alt: ")
        assert len(text) <= 40
        assert {"park", "Rex"} <= set(text.split())
        assert not {"cat", "bird", "dog"} & set(text.split())


def test_shortening_goes_on_after_a_search_that_came_out_no_shorter(caption, monkeypatch):
    def one_word_too_many(checkpoint, features, requests, search, wordings):
        ids = checkpoint.codec.ids_of(" dog" * (search.limits.most_words + 1))
        return [[Draft(checkpoint.codec.decode(ids), 0.0)]]

    for module in (writer, resolve):
        monkeypatch.setattr(module, "generate_drafts", one_word_too_many)
    # Three such words take 11 characters, and four take 15.
    result = caption("photos/0.png", "--words", "1-8", "--max-chars", 14, "--no-strict")
    assert result.out.lower().strip(".\n") == "dog dog dog"


def test_a_name_is_not_forced_on_a_photo_without_its_noun(caption):
    result = caption("photos/0.png", "--call", "zebra=Zed", "--json")
    [row] = json.loads(result.out)
    assert (row["caption"], row["unseen"]) == (caption("photos/0.png").out.strip(), ["zebra"])
    assert "no zebra is seen" in result.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--include", "Dogs", "--avoid", "dog"], "'Dogs' is asked for, and 'dog' is to be avoided"),
        (["--prefix", "A dog", "--avoid", "dog"], "is to be avoided"),
        (["--call", "dog=Rex", "--avoid", "rex"], "is to be avoided"),
        (["--call", "dog=Rex", "--include", "dog park"], "stand for every 'dog'"),
        (["--call", "dog"], "as in dog=Rex"),
        (["--call", "dog=Rex", "--call", "dog=Bo"], "two names"),
        (["--include", "zebra"], "vocabulary lacks a word of 'zebra'"),
        (["--include", "?!"], "no word or phrase"),
        (["--avoid", "x" * 201], "at most 200 characters"),
        ([f"--include=a{number}" for number in range(11)], "at most 10"),
        (["--include", "dog", "--include", "a park", "--words", 2], "take 3 words"),
        (["--prefix", "A long heading:", "--max-chars", 15], "15 characters"),
        (["--box", "0,0,5,5="], "lacks its name"),
    ],
)
def test_words_that_cannot_be_met_are_refused_before_a_photo_is_read(caption, project, options, said):
    assert said in caption("photos/0.png", *options, code=2).err
    assert project.detector.seen == 0


def test_a_word_that_no_search_can_place_fails_the_photo_or_is_reported(caption):
    options = "photos/0.png", "--include", "the", "--include", "dog", "--words", 2, "--prefix", "Dog"
    assert "no caption was found that has 'the'" in caption(*options, code=2).err
    [row] = json.loads(caption(*options, "--no-strict", "--json").out)
    assert (row["missed"], row["caption"].split()[0]) == (["include"], "Dog")
    assert len(row["caption"].split()) == 2


def test_a_file_is_not_continued_with_other_words(caption):
    caption("photos/0.png", "--include", "park", "-o", "out.csv")
    assert "other options" in caption("photos", "--include", "bench", "-o", "out.csv", code=2).err
    caption("photos", "--include", "park", "-o", "out.csv")
    assert ["park" in row["caption"] for row in rows_of("out.csv")] == [True] * 3


REQUESTS = "image,include,call,words,note\n0.png,park; bench,,,x\nphotos/1.png,NA,the cat=Tom,,\n0.png,,,7,\n"


def test_a_table_gives_each_photo_its_own_words(caption):
    Path("requests.csv").write_text(REQUESTS)
    found = captions_of(caption("photos", "--requests", "requests.csv", "--prefix", "x:", "--json"))
    assert {"x:", "park", "bench"} <= set(found["0.png"].split())
    assert len(found["0.png"].split()) == 7
    assert ("Tom" in found["1.png"], "cat" in found["1.png"]) == (True, False)
    assert found["2.png"] == caption("photos/2.png", "--prefix", "x:").out.strip()


def test_a_changed_row_captions_that_photo_again(caption):
    Path("requests.csv").write_text(REQUESTS)
    options = "photos", "--requests", "requests.csv", "-o", "out.csv"
    caption(*options)
    Path("requests.csv").write_text(REQUESTS.replace("Tom", "Felix"))
    assert "Captioned 1 of 1" in caption(*options).err
    assert ["Felix" in row["caption"] for row in rows_of("out.csv")] == [False, True, False]
    assert "other options" in caption("photos", "-o", "out.csv", code=2).err


def test_a_row_that_cannot_be_met_fails_its_photo_alone(caption):
    Path("requests.csv").write_text("image\tinclude\n1.png\tzebra\n")
    result = caption("photos", "--requests", "requests.csv", "--json", code=2)
    assert list(captions_of(result)) == ["0.png", "2.png"]
    assert "photos/1.png: This model's vocabulary lacks" in result.err


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("0.png,park\n", "line 1: found '0.png,park' where a header"),
        ("image,include,avoids\n0.png,park,dog\n", "line 1: no column is called 'avoids'"),
        ("image,include,include\n0.png,park,dog\n", "line 1: two columns"),
        ("image,include\n0.png,park\n,dog\n", "line 3: the row names no photo"),
        ("image,include\n0.png,park\nl.png,dog\n", "line 3: there is no photo l.png"),
        ("image,include\n0.png,park,dog\n", "line 2: 3 fields under 2 columns"),
        ("image,call\n0.png,Rex\n", "line 2: call Rex lacks"),
        ("image,words\n0.png,few\n", "line 2: words few is no number"),
        ("image,max_chars\n0.png,0\n", "line 2: max_chars 0 is no number"),
        ("image,prefix\n0.png,a:\n0.png,b:\n", "line 3: 0.png has another prefix"),
        ("image,include\n", "a row for none of these photos"),
    ],
)
def test_a_bad_table_names_its_place(caption, table, said):
    Path("requests.csv").write_text(table)
    assert said in caption("photos", "--requests", "requests.csv", code=2).err


def test_a_table_may_have_rows_of_photos_that_are_not_asked_for(caption):
    Path("requests.csv").write_text(REQUESTS)
    assert "Tom" in caption("photos/1.png", "photos/2.png", "--requests", "requests.csv").out
