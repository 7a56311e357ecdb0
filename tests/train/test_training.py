import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.vocabulary import SPECIAL_WORDS, Vocabulary
from capsteer.train import loop, stages
from capsteer.train.batches import make_batch


def train(cli, project, stage, *options):
    return Path(cli(stage, *project.options, *options).out.strip())


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("stage", ["train-xe", "train-sat"])
def test_a_resumed_run_equals_an_unbroken_one(cli, project, monkeypatch, stage):
    three_epochs = ("--set", f"{stage}.epochs=3")
    folder = train(cli, project, stage, *three_epochs)
    expected, expected_last = weights(folder), torch.load(folder / "resume.pt")["model"]
    shutil.rmtree(folder)

    train_epoch, epochs = loop._train_epoch, []

    def stop_once_in_epoch_two(*arguments):
        epochs.append(arguments[-1])
        figures = train_epoch(*arguments)
        if epochs == [1, 2]:
            raise KeyboardInterrupt
        return figures

    monkeypatch.setattr(loop, "_train_epoch", stop_once_in_epoch_two)
    cli(stage, *project.options, *three_epochs, code=130)
    assert not folder.exists()
    assert train(cli, project, stage, *three_epochs) == folder
    assert epochs == [1, 2, 2, 3]
    assert weights(folder) == expected
    torch.testing.assert_close(torch.load(folder / "resume.pt")["model"], expected_last, rtol=0, atol=0)


def test_validation_picks_the_checkpoint(cli, project, monkeypatch):
    scores = iter([1, 3, 2, 1, 3])
    monkeypatch.setattr(stages, "corpus_cider_d", lambda *_: np.array([next(scores)]))
    three, two = (train(cli, project, "train-xe", "--set", f"train-xe.epochs={n}") for n in (3, 2))
    assert weights(three) == weights(two)
    log = [json.loads(line) for line in (three / "log.jsonl").read_text().splitlines()]
    assert [entry["val_cider"] for entry in log] == [100, 300, 200]
    assert log[2]["loss"] < log[0]["loss"]
    assert list((three / "tensorboard").glob("events.*"))


def test_long_captions_are_left_out_not_cut_and_stay_references():
    photo = AnnotatedPhoto("a", ["a#0", "a#1"], [["dog"] * 3, ["dog"] * 2], [(1,), (0,)])
    batch = make_batch([photo], {"a": np.ones((1, 4))}, Vocabulary([*SPECIAL_WORDS, "dog"]), 2, "cpu")
    assert (batch.tokens.tolist(), batch.levels.tolist()) == ([[5, 5, 2]], [[0]])
    assert batch.references == [[[5, 5, 5, 2], [5, 5, 2]]]


@pytest.mark.parametrize(("controls", "measured"), [("tense", ["tense"]), ("[]", [])])
def test_fewer_controls(cli, project, controls, measured):
    options = (*project.options, "--set", f"model.controls={controls}")
    cli("demo", *options)
    metrics = json.loads((Path(cli("path", "evaluate", *options).out.strip()) / "metrics.json").read_text())
    assert list(metrics.get("control_precision_by_signal", [])) == measured
    assert (
        "not by length" in cli("caption", project.data / "images/0.png", "--length", 9, *options, code=2).err
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_model_trained_on_cuda_captions_on_the_cpu(cli, project):
    precision = ("--set", "train-xe.precision=auto", "--set", "train-sat.precision=auto")
    model = train(cli, project, "train-sat", "--device", "cuda", *precision)
    assert cli("caption", project.data / "images/0.png", "--model", model, "--device", "cpu").out.strip()
