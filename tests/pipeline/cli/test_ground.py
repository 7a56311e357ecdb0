"""Grounding through the command line.

Most tests use the `owl` fixture, whose answers are known.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from capsteer.annotate.grounding.statistics import read_grounding
from capsteer.common.parquet import read_table
from capsteer.evaluate.report import tables
from capsteer.extract.detectors import registry
from capsteer.extract.detectors.embedder import PhotoEmbedder
from capsteer.extract.detectors.smolvlm import SmolVlmDetector

LEFT, RIGHT = [0, 0, 10, 10], [10, 5, 20, 10]


@pytest.fixture
def ground(cli, project, owl):
    def run(*settings):
        done = cli("ground", *project.options, *(part for each in settings for part in ("--set", each)))
        return Path(done.out.strip())

    return run


def rows_of(folder, name, image_id="0.png"):
    return [row for row in read_table(folder / f"{name}.parquet").to_pylist() if row["image_id"] == image_id]


def test_it_writes_the_mentions_boxes_and_chunks_that_markup_would(ground):
    folder = ground()
    # "A dog.", "a dog is running" and "a dog sitting on a bench in the park"
    captions = rows_of(folder, "annotations")
    assert [row["chunk_ends"] for row in captions] == [[2], [2], [2, 6]]
    assert [row["region_ids"] for row in captions] == [["1"], ["1"], ["1", "2"]]
    assert captions[2]["region_boxes"] == [[1], [2]]
    assert [row["example_id"] for row in captions] == ["0.png#0", "0.png#0", "0.png#2"]
    [boxes] = rows_of(folder, "boxes")
    assert (boxes["boxes"], boxes["chains"], boxes["width"]) == ([LEFT, RIGHT], [["1"], ["2"]], 20)
    mentions = [(m["start"], m["end"], m["chain"]) for m in rows_of(folder, "mentions") if m["has_box"]]
    assert mentions == [(0, 5, "1"), (0, 5, "1"), (0, 5, "1"), (17, 24, "2")]


def test_a_new_threshold_or_an_edited_caption_encodes_no_photo(cli, project, ground, owl):
    ground()
    assert rows_of(ground("ground.threshold=0.2"), "annotations")[2]["chunk_ends"] == [2]
    assert len(list(project.work.glob("match/[!.]*"))) == 1
    captions = project.data / "captions.csv"
    captions.write_text(captions.read_text().replace("0.png,A dog.", "0.png,A <b>wooden</b> bench."))
    folder = ground()
    assert rows_of(folder, "boxes")[0]["boxes"] == [RIGHT, LEFT]
    assert "<b>wooden" not in (folder / "grounding.html").read_text()
    cli("gc", *project.options, "--yes")
    assert ground() == folder
    ground("ground.threshold=0.3")
    assert owl.seen == 12


def test_the_summary_and_its_page(cli, project, owl):
    done = cli("ground", *project.options)
    assert "model-labelled" in done.err
    assert "0.119  a bench" in done.err
    page = (Path(done.out.strip()) / "grounding.html").read_text()
    assert "score 0.119" in page
    assert "left:50.0%;top:50.0%;width:50.0%;height:50.0%" in page
    [record] = json.loads(cli("ground", *project.options, "--json").out)
    assert record["grounding"]["splits"]["test"]["entities"] == 4


def test_users_boxes_are_the_candidates(project, ground, owl):
    ground()
    rows = ["image,label,x,y,w,h", "0.png,dog,12,0,4,4", "0.png,seat,10,6,10,4"]
    (project.data / "boxes.csv").write_text("\n".join(rows))
    folder = ground("ground.boxes=boxes.csv")
    np.testing.assert_allclose(rows_of(folder, "boxes")[0]["boxes"], [[12, 0, 16, 4], [10, 6, 20, 10]], 1e-6)
    assert rows_of(folder, "boxes", "1.png")[0]["boxes"] == []
    (project.data / "boxes.csv").write_text("\n".join(rows[:2]))
    assert len(rows_of(ground("ground.boxes=boxes.csv"), "boxes")[0]["boxes"]) == 1
    assert owl.seen == 12


def test_a_pointer_is_trained_and_reported_on_plain_captions(cli, project, owl, monkeypatch):
    monkeypatch.setattr(tables, "paper_rows", lambda *_: {"Lindh et al.": {"CIDEr-D": 87.25}})
    options = *project.options, "--set", "pointer.controls=length,tense", "--set", "train-sat.samples=2"
    options += "--set", "train-sat.start=train-pointer"
    page = Path(cli("report", *options).out.strip()).read_text()
    assert "Caveat: The training and test regions are model-labelled." in page
    assert "Least sure" in page
    assert "87.25" not in page
    assert "model-labelled" in cli("evaluate", *options).out

    photo, model = project.data / "images/0.png", cli("path", "train-sat", *options).out.strip()
    asked = "--region", "a bench", "--box", "1,1,5,5", "--region", "the dog"
    [result] = json.loads(cli("caption", photo, "--model", model, *asked, "--json").out)
    assert [chunk["boxes"] for chunk in result["chunks"]][:3] == [[RIGHT], [[1, 1, 5, 5]], [LEFT]]
    refused = cli("caption", photo, "--model", model, *asked, "--region", "a giraffe", code=2)
    assert "does not find 'a giraffe'" in refused.err
    assert not refused.out
    stricter = "--set", "ground.name_threshold=0.2"
    assert "'a bench'" in cli("caption", photo, "--model", model, *asked, *stricter, code=2).err
    backwards = *asked[4:], *asked[2:4], *asked[:2]
    one, other = (
        cli("caption", photo, "--model", model, *a, "--any-order", "--json") for a in (asked, backwards)
    )
    assert one.out == other.out


def test_thresholds_can_be_swept_and_each_model_is_shown_with_its_own_regions(cli, project, owl):
    options = *project.options, "--set", "predict.model=train-pointer"
    page = Path(cli("sweep", "ground.threshold=0.2,0.1", *options).out.strip()).read_text()
    assert "Caveat: The training and test regions are model-labelled." in page
    assert (
        "not trained to choose" in cli("predict", *options, "--set", "predict.open_levels=true", code=2).err
    )


def test_the_pretrained_captioner_points_on_plain_captions(
    cli, project, owl, tiny_smolvlm, tiny_siglip, monkeypatch, tmp_path
):
    def load(settings, _):
        real = {"smolvlm": SmolVlmDetector, "siglip": PhotoEmbedder}.get(settings.detector)
        return real(settings, torch.device("cpu")) if real else owl

    monkeypatch.setattr(registry, "load_detector", load)
    settings = [f"model.base={tiny_smolvlm}", "pointer.max_words=14", "model.max_words=14"]
    settings += ["evaluate.metrics=cider", "predict.model=train-pointer", "predict.variation_photos=2"]
    settings += ["train-xe.epochs=1", "train-pointer.epochs=1"]
    options = ["--recipe", "pretrained", *project.options[2:], *(p for s in settings for p in ("--set", s))]
    start = cli("train-xe", *options).out.strip()
    options += ["--set", f"train-pointer.start={start}", "--set", "train-pointer.frozen=lora_A"]
    [record] = json.loads(cli("evaluate", *options, "--any-order", "--json").out)
    assert record["metrics"]["any_order"]
    assert record["metrics"]["model_labelled"] == ["training", "test"]
    assert "Least sure" in Path(cli("report", *options, "--any-order").out.strip()).read_text()

    [record] = json.loads(cli("evaluate", *options, "--set", "predict.open_levels=true", "--json").out)
    assert "control_precision" not in record["metrics"]
    assert "shuffled" in record["metrics"]
    cli("train-sat", *options, "--set", "train-sat.start=train-pointer")

    model = cli("path", "train-pointer", *options).out.strip()
    before, after = (load_file(Path(folder, "model.safetensors")) for folder in (start, model))
    kept = {name for name in before if "lora" in name and before[name].equal(after[name])}
    assert kept == {name for name in before if "lora_A" in name}
    photo = project.data / "images/0.png"
    [result] = json.loads(cli("caption", photo, "--model", model, "--json").out)
    assert (result["chunks"], result["asked"]) == ([], {})
    [result] = json.loads(cli("caption", photo, "--model", model, "--region", "the dog", "--json").out)
    assert (result["chunks"][0]["boxes"], result["chunks"][0]["name"], result["asked"]) == ([LEFT], "dog", {})
    assert "dog" in result["chunks"][0]["text"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    asked = "--box", "1,1,5,5", "--tense", "ing", "--strict", "--beam", 1, "--json"
    naming = "--set", f"ground.naming_weights={tiny_siglip}"
    [result] = json.loads(cli("caption", photo, "--model", model, *asked, *naming).out)
    assert result["asked"] == {"tense": "ing"}
    assert "" != result["chunks"][0]["name"] in result["chunks"][0]["text"]
    config = Path(model, "model.json")
    assert json.loads(config.read_text())["nouns"].keys() >= {"dog", "cat"}
    assert (
        "Did you mean" in cli("train-pointer", *options, "--set", "train-pointer.frozen=lora_C", code=2).err
    )


def test_markup_scores_the_stage_and_can_be_kept_for_testing(cli, project, ground):
    def box(chain, corners):
        sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        inner = "".join(f"<{name}>{value + 1}</{name}>" for name, value in sides)
        return f"<object><name>{chain}</name><bndbox>{inner}</bndbox></object>"

    sentence = "[/EN#1/animals A dog] sits on [/EN#2/other a bench] with [/EN#3/other a ball] ."
    # The detector has the dog right and the bench wrong, and is unsure of the ball, which lies by the dog.
    objects = box(1, LEFT) + box(2, [10, 0, 20, 4]) + box(3, [0, 0, 9, 9])
    for folder in ("Sentences", "Annotations"):
        (project.data / folder).mkdir()
    for number in range(12):
        (project.data / f"Sentences/{number}.txt").write_text(sentence)
        xml = f"<annotation><size><width>20</width><height>10</height></size>{objects}</annotation>"
        (project.data / f"Annotations/{number}.xml").write_text(xml)
        (project.data / f"images/{number}.png").rename(project.data / f"images/{number}.jpg")
    for split, numbers in (("train", range(8)), ("val", (8, 9)), ("test", (10, 11))):
        (project.data / f"{split}.txt").write_text("\n".join(map(str, numbers)))
    marked = ["corpus.format=entities", "corpus.captions=Sentences", "corpus.splits=."]
    figures = read_grounding(ground(*marked))["splits"]["test"]
    expected = {"phrases": 6, "grounded": 200 / 3, "entities": 4}
    assert figures == pytest.approx(expected | {"located": 200 / 3, "precision": 50, "recall": 100 / 3})

    options = [*project.options, "--model", "train-pointer", *(p for s in marked for p in ("--set", s))]
    [by_people] = json.loads(cli("evaluate", *options, "--json").out)
    assert "model_labelled" not in by_people["metrics"]
    options += ["--set", "ground.ignore_markup=true"]
    [by_model] = json.loads(cli("evaluate", *options, "--json").out)
    assert by_model["metrics"]["model_labelled"] == ["training"]
    predictions = Path(cli("path", "predict", *options).out.strip())
    assert read_table(predictions / "predictions.parquet")["next_wanted"].to_pylist() == [3, 3]
    assert "The training regions are model-labelled" in Path(cli("report", *options).out.strip()).read_text()


def test_show_regions_by_name(cli, project, owl, tmp_path):
    arguments = "show-regions", project.data / "images/0.png", "-o", tmp_path / "drawn.png"
    done = cli(*arguments, "--region", "The dog", "--region", "a giraffe", "--json")
    dog, giraffe = json.loads(done.out)
    assert dog == {"text": "The dog", "boxes": [LEFT], "score": 0.5}
    assert giraffe["boxes"] == []
    assert "does not find 'a giraffe'" in done.err
    assert Image.open(tmp_path / "drawn.png").size == (640, 320)
    assert "1 to 12 words" in cli(*arguments, "--region", " ", "--overwrite", code=2).err


@pytest.mark.parametrize(
    ("command", "setting", "message", "encoded"),
    [
        ("ground", "annotate.language=de", "reads English phrases", 0),
        ("ground", "ground.boxes=absent.json", "ground.boxes: absent.json is not in", 0),
        ("train-pointer", "ground.threshold=0.9", "Lower ground.threshold", 12),
    ],
)
def test_refusals_come_early(cli, project, owl, command, setting, message, encoded):
    assert message in cli(command, *project.options, "--set", setting, code=2).err
    assert (owl.seen, project.detector.seen) == (encoded, 0)


def test_a_cluster_gives_the_same_result(cli, project, tiny_owls, tmp_path, monkeypatch):
    monkeypatch.undo()  # workers run the real classes
    options = *project.options[:4], "--set", f"ground.weights={tiny_owls['owlvit']}"
    options += "--set", "ground.precision=float32", "--set", "annotate.tagger=textblob"
    here, there = (
        read_table(
            Path(cli("ground", *options, "--work", tmp_path / name, *more).out.strip(), "mentions.parquet")
        )
        for name, more in (("here", ()), ("there", ("--workers", 1)))
    )
    assert any(here["has_box"].to_pylist())
    assert here == there
