import io
import json
import shutil
from pathlib import Path

import pytest

from capsteer.common.parquet import read_table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["corpus", "--recipe", "flickr8k"], "--data"),
        (["corpus", "--recipe", "flickr8k", "--data", "."], "no Flickr8k.token.txt"),
        (["corpus", "--recipe", "custom", "--data", "nowhere"], "nowhere is not a folder"),
        (["corpus", "--data", "."], "generates its own data"),
        (["corpus", "--work", "file"], "is a file"),
        (["corpus", "--work", "file/work"], "file/work"),
        (["evaluate", "--model", "train-sta"], "Did you mean 'train-sat'"),
        (["path", "feature"], "Did you mean 'features'"),
        (["caption", "file", "--model", "."], "has no model.json"),
        (["caption", "file", "--model", ".", "--device", "tpu"], "Unknown device"),
        (["caption", "file", "--model", ".", "--device", "cuda:99"], "sees no device"),
        (["caption", "nothing.jpg", "--model", "."], "nothing.jpg is not a file"),
        (["caption", "file"], "Run `capsteer train-sat`"),
        (["score", "nothing.json", "--references", "file"], "Cannot read nothing.json"),
    ],
)
def test_a_mistake_gets_one_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    result = cli(*arguments, code=2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_levels(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"A dog is here.\r\n\nA man riding a bike")))
    expected = "4\tbe\tA dog is here.\n0\tnone\t\n5\ting\tA man riding a bike\n"
    assert cli("levels", "--tagger", "textblob").out == expected


def test_recipes_and_doctor(cli):
    assert [line.split()[0] for line in cli("recipes").out.splitlines()] == [
        "coco",
        "coco-ablation",
        "coco-bottom-up",
        "coco-lengths",
        "coco-pretrained",
        "coco-transformer",
        "coco-updown",
        "custom",
        "flickr30k-entities",
        "flickr8k",
        "flickr8k-entities",
        "flickr8k-joint",
        "flickr8k-pointer",
        "flickr8k-pretrained",
        "flickr8k-small",
        "flickr8k-transformer",
        "flickr8k-updown",
        "photos",
        "pretrained",
        "pretrained-large",
        "pretrained-sat",
        "sample",
    ]
    assert "textblob tagger" in cli("doctor").out


def test_captioning_needs_only_the_model_folder(cli, project, tmp_path):
    trained = Path(cli("train-xe", *project.options).out.strip())
    model = tmp_path / "model"
    model.mkdir()
    for name in ("model.json", "model.safetensors"):
        shutil.copy(trained / name, model)
    photo = shutil.copy(project.data / "images/0.png", tmp_path)
    shutil.rmtree(project.work)
    shutil.rmtree(project.data)

    [result] = json.loads(
        cli("caption", photo, "--model", model, "--length", 10, "--tense", "ing", "--json").out
    )
    assert result["asked"] == {"length": "10", "tense": "ing"}
    assert (
        cli("caption", photo, "--model", model, "--length", 10, "--tense", "ing").out
        == result["caption"] + "\n"
    )
    assert "1 to 14 words" in cli("caption", photo, "--model", model, "--length", 15, code=2).err
    (model / "model.safetensors").write_bytes(b"cut short")
    assert "model.safetensors is damaged" in cli("caption", photo, "--model", model, code=2).err


def test_predictions_can_be_scored_as_a_results_file(cli, project):
    folder = Path(cli("predict", *project.options, "--model", "train-xe").out.strip())
    rows = read_table(folder / "predictions.parquet").to_pylist()
    assert [row["levels"] for row in rows] == [[0, 0], [0, 1], [1, 2]] * 2
    results = json.loads((folder / "results.json").read_text())
    assert results == [{"image_id": row["image_id"], "caption": row["caption"]} for row in rows[::3]]
    assert (
        "CIDEr-D"
        in cli(
            "score",
            folder / "results.json",
            "--references",
            project.data / "captions.csv",
            "--metrics",
            "cider",
        ).out
    )


def test_a_corpus_without_validation_photos_says_so(cli, project):
    path = project.data / "captions.csv"
    path.write_text(path.read_text().replace(",val", ",train"))
    assert "val split needs at least 2 photos" in cli("train-xe", *project.options, code=2).err


PLUGIN = """
class Dog:
    name = "dog"
    levels = ("without", "with")

    def level(self, tokens, tags):
        return int("dog" in tokens)
"""


def test_a_users_own_signal_labels_steers_and_is_measured(cli, project, tmp_path, monkeypatch):
    (tmp_path / "dog_signal.py").write_text(PLUGIN)
    (tmp_path / "dog_signal-1.dist-info").mkdir()
    (tmp_path / "dog_signal-1.dist-info/METADATA").write_text("Name: dog-signal\nVersion: 1")
    (tmp_path / "dog_signal-1.dist-info/entry_points.txt").write_text(
        "[capsteer.signals]\ndog = dog_signal:Dog"
    )
    monkeypatch.syspath_prepend(tmp_path)
    options = (*project.options, "--set", "annotate.extra_signals=dog", "--set", "model.controls=length,dog")

    cli("evaluate", *options)
    annotations, scores = (
        Path(cli("path", stage, *options).out.strip()) for stage in ("annotate", "evaluate")
    )
    assert read_table(annotations / "annotations.parquet")["dog"].to_pylist()[2:4] == ["with", "without"]
    assert list(json.loads((scores / "metrics.json").read_text())["control_precision_by_signal"]) == [
        "length",
        "dog",
    ]
    [result] = json.loads(
        cli("caption", project.data / "images/0.png", "--level", "dog=with", "--json", *options).out
    )
    assert result["asked"]["dog"] == "with"
