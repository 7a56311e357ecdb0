import itertools
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS, Vocabulary
from capsteer.common.errors import UserError
from capsteer.train import stages, trainer, validation
from capsteer.train.data.batches import log_frequencies, make_batch
from capsteer.train.settings import FinetuneSettings
from capsteer.train.trainer import write_logs
from capsteer.train.validation import BEST_ACCURACY, Criterion


def train(cli, project, stage, *options):
    return Path(cli(stage, *project.options, *options).out.strip())


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_validation_picks_the_checkpoint(cli, project, monkeypatch):
    scores = iter([1, 3, 2, 1, 3])
    monkeypatch.setattr(validation, "corpus_cider_d", lambda *_: np.array([next(scores)]))
    three, two = (train(cli, project, "train-xe", "--set", f"train-xe.epochs={n}") for n in (3, 2))
    assert weights(three) == weights(two)
    log = [json.loads(line) for line in (three / "log.jsonl").read_text().splitlines()]
    assert [entry["val_cider"] for entry in log] == [100, 300, 200]
    assert log[2]["loss"] < log[0]["loss"]
    assert list((three / "tensorboard").glob("events.*"))


def test_another_criterion_picks_another_epoch(cli, project, monkeypatch):
    """By it, the second of three epochs is the best, although CIDEr-D goes on rising."""
    epochs = iter([(1, 5), (2, 3), (3, 3), (1, 5), (2, 3)])
    monkeypatch.setattr(
        stages,
        "validate_captions",
        lambda *_: dict(zip(("val_cider", "val_errors"), next(epochs), strict=True)),
    )
    monkeypatch.setattr(stages, "FEWEST_SCORED", 2)
    monkeypatch.setattr(stages, "BEST_CIDER", Criterion("val_errors", "errors", higher_is_better=False))
    three, two = (train(cli, project, "train-xe", "--set", f"train-xe.epochs={n}") for n in (3, 2))
    assert weights(three) == weights(two)
    assert json.loads((three / "manifest.json").read_text())["counts"] == {"best epoch": 2, "errors": 3}


@pytest.mark.parametrize(
    ("start", "scores", "best"),
    [
        (None, [50, 60, 60, 50], 3),
        (None, [50, 60, 59.9], 2),
        (40, [50, 60, 50], 2),
        (59, [50, 60, 61], 0),  # which is no more than the error of 2 ahead
        (58, [50, 61, 60], 2),
        (58, [], 0),
    ],
)
def test_a_tie_in_accuracy_keeps_the_later_epoch_and_the_start_must_be_beaten_clearly(start, scores, best):
    first, *log = (
        {"epoch": epoch, "val_accuracy": score, "val_accuracy_error": 2}
        for epoch, score in enumerate([start, *scores])
    )
    assert BEST_ACCURACY.best(log, first if start else None)["epoch"] == best


def epochs_of(folder):
    return len((folder / "log.jsonl").read_text().splitlines())


@pytest.mark.parametrize(("steps", "most", "epochs"), [(5, 9, 3), (1, 9, 2), (50, 4, 4)])
def test_a_budget_of_steps_decides_the_epochs(cli, project, steps, most, epochs):
    """Eight photos in batches of four are two steps an epoch."""
    options = f"--set=train-xe.steps={steps}", f"--set=train-xe.epochs={most}"
    assert epochs_of(train(cli, project, "train-xe", *options)) == epochs


def test_training_ends_when_validation_has_stopped_improving(cli, project, monkeypatch):
    scores = iter([1, 3, 2, 3, 9])
    monkeypatch.setattr(validation, "corpus_cider_d", lambda *_: np.array([next(scores)]))
    options = "--set=train-xe.stop_after=2", "--set=train-xe.epochs=9"
    assert epochs_of(train(cli, project, "train-xe", *options)) == 4


def test_the_model_is_the_average_of_the_weights_also_when_resumed(cli, project, monkeypatch):
    """With a step an epoch and a span of 2, the shares of the new weights are 1, 2/3 and 1/2."""
    scores = itertools.count()
    monkeypatch.setattr(validation, "corpus_cider_d", lambda *_: np.array([next(scores)]))

    def trained(epochs, span):
        settings = f"epochs={epochs}", f"average_steps={span}", "batch_photos=8"
        folder = train(cli, project, "train-xe", *(f"--set=train-xe.{each}" for each in settings))
        return load_file(folder / "model.safetensors")["output.weight"]

    first, second, third = (trained(epochs, 0) for epochs in (1, 2, 3))
    torch.testing.assert_close(trained(2, 2), first / 3 + 2 * second / 3)
    torch.testing.assert_close(trained(3, 2), first / 6 + second / 3 + third / 2)


def test_long_captions_are_left_out_not_cut_and_stay_references():
    photo = AnnotatedPhoto("a", ["a#0", "a#1"], [["dog"] * 3, ["dog"] * 2], [(1,), (0,)])
    batch = make_batch(
        [photo], {"a": np.ones((1, 4))}, Vocabulary([*SPECIAL_WORDS, "dog"]), 2, torch.device("cpu")
    )
    assert (batch.tokens.tolist(), batch.requests.levels.tolist()) == ([[5, 5, 2]], [[0]])
    assert batch.references == [[[5, 5, 5, 2], [5, 5, 2]]]


def test_log_frequencies_count_the_end_token_and_add_one():
    photo = AnnotatedPhoto("a", ["a#0", "a#1"], [["dog"] * 3, ["dog", "emu"]], [(1,), (0,)])
    found = log_frequencies([photo], Vocabulary([*SPECIAL_WORDS, "dog"]))
    torch.testing.assert_close(found.exp(), torch.tensor([1, 1, 3, 2, 1, 5]) / 13)


def test_the_frequency_bias_lowers_the_first_loss(cli, project):
    still = "--set=train-xe.epochs=1", "--set=train-xe.learning_rate=1e-9"
    plain, biased = (
        json.loads((train(cli, project, "train-xe", *still, option) / "log.jsonl").read_text())["loss"]
        for option in ("--set=train-xe.frequency_bias=false", "--set=train-xe.frequency_bias=true")
    )
    assert biased < plain - 0.3


def test_each_objective_starts_from_the_weights_alone_and_logs_its_metrics(cli, project):
    from_xe = ("--set", "finetune.start=train-xe")
    runs = [("train-rl",), ("finetune", *from_xe), ("train-sat",), ("finetune",)]
    folders = [train(cli, project, *run) for run in runs]
    starts = [json.loads((folder / "manifest.json").read_text())["inputs"] for folder in folders]
    assert ["train-xe/model.safetensors" in inputs for inputs in starts] == [True, True, True, False]
    for folder in folders:
        steps = {
            int(state["step"]) for state in torch.load(folder / "resume.pt")["optimiser"]["state"].values()
        }
        assert steps == {2}  # one epoch of two batches
        shown = {"reward", "control_precision", "relabelled", "positive_advantage", "bad_endings"}
        assert shown <= json.loads((folder / "log.jsonl").read_text()).keys()
        assert shown <= set(EventAccumulator(str(folder / "tensorboard")).Reload().Tags()["scalars"])


@pytest.mark.parametrize(
    ("change", "named"), [("min_count=9", "another vocabulary"), ("length_edges=3,5", "other length levels")]
)
def test_a_start_that_does_not_fit_the_annotations_is_refused(cli, project, tmp_path, change, named):
    start, features = train(cli, project, "train-xe"), train(cli, project, "features")
    annotations = train(cli, project, "annotate", "--set", f"annotate.{change}")
    with pytest.raises(UserError, match=named):
        stages.train_on_samples(FinetuneSettings(), start, annotations, features, tmp_path)


def test_prefetching_batches_changes_no_weight(cli, project, monkeypatch):
    expected = weights(train(cli, project, "train-xe"))

    def in_turn(items, prepare, _):
        return ((item, SimpleNamespace(result=partial(prepare, item))) for item in items)

    monkeypatch.setattr(trainer, "prefetch", in_turn)
    assert weights(train(cli, project, "train-xe", "--force")) == expected


@pytest.mark.parametrize(
    ("architecture", "controls", "measured"), [("updown", "tense", ["tense"]), ("transformer", "[]", [])]
)
def test_other_architectures_with_fewer_controls(cli, project, architecture, controls, measured):
    changes = [f"model.architecture={architecture}", f"model.controls={controls}", "predict.model=finetune"]
    options = (*project.options, *(part for change in changes for part in ("--set", change)))
    assert "finetune" in cli("demo", *options).out
    cli("evaluate", "--strict", *options)
    metrics = json.loads((Path(cli("path", "evaluate", *options).out.strip()) / "metrics.json").read_text())
    assert list(metrics.get("control_precision_by_signal", [])) == measured
    assert (
        "not by length" in cli("caption", project.data / "images/0.png", "--length", 9, *options, code=2).err
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_model_trained_on_cuda_captions_on_the_cpu(cli, project):
    precision = [f"--set={stage}.precision=auto" for stage in ("train-xe", "train-sat", "finetune")]
    model = train(cli, project, "finetune", "--device", "cuda", *precision)
    assert cli("caption", project.data / "images/0.png", "--model", model, "--device", "cpu").out.strip()


def test_an_epoch_may_take_a_part_of_the_photos(cli, project, monkeypatch):
    sizes = []
    make_batch = trainer.make_batch
    monkeypatch.setattr(
        trainer, "make_batch", lambda *given: sizes.append(len(given[0])) or make_batch(*given)
    )
    cli("train-xe", *project.options, "--set=train-xe.epoch_photos=5")
    assert sizes == [4, 1, 4, 1]


LOG = [{"epoch": 1, "loss": 4.0, "seconds": 10.0}, {"epoch": 2, "loss": 3.5, "seconds": 5.0}]


def test_a_running_tensorboard_and_a_new_one_see_each_epoch_once(tmp_path):
    write_logs(LOG[:1], tmp_path)
    running = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for _ in range(2):  # a resumed run writes its finished epochs again
        write_logs(LOG, tmp_path)
    for reader in (running.Reload(), EventAccumulator(str(tmp_path / "tensorboard")).Reload()):
        assert reader.Tags()["scalars"] == ["loss"]
        points = [(point.step, point.wall_time, point.value) for point in reader.Scalars("loss")]
        assert points == [(1, 10, 4), (2, 15, 3.5)]
