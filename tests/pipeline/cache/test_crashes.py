import errno
import itertools
import json
import math
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from capsteer.common.interrupts import interruptible
from capsteer.train import objectives, stages, trainer
from capsteer.train.optimizer import Updater


def built(cli, project, stage, *options):
    return Path(cli(stage, *project.options, *options).out.strip())


def outcome(folder):
    """The best weights, the last ones, and the log without its times."""
    last = torch.load(folder / "resume.pt")["model"]
    log = [json.loads(line) | {"seconds": 0} for line in (folder / "log.jsonl").read_text().splitlines()]
    return (folder / "model.safetensors").read_bytes(), [w.numpy().tobytes() for w in last.values()], log


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps, and sends this process the signals in `signals`, by step."""
    seen, update = SimpleNamespace(count=0, signals={}), Updater.__call__

    def counted(*arguments):
        seen.count += 1
        if seen.count in seen.signals:
            signal.raise_signal(seen.signals[seen.count])
        return update(*arguments)

    monkeypatch.setattr(Updater, "__call__", counted)
    return seen


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    with pytest.raises(SystemExit) as stop, interruptible():
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        time.sleep(30)
    assert stop.value.code == 128 + signal.SIGTERM


def test_random_kills_change_no_artifact():
    command = [sys.executable, Path(__file__).parents[3] / "benchmarks/kills.py", "--kills", "5"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith("5 kills")
    assert "\n0 of " in result.stdout


@pytest.mark.parametrize(
    ("stage", "number"),
    [("train-xe", signal.SIGTERM), ("train-sat", signal.SIGINT), ("finetune", signal.SIGTERM)],
)
def test_a_signal_saves_in_mid_epoch_and_the_rerun_equals_an_unbroken_one(cli, project, steps, stage, number):
    settings = ["epochs=3", "batch_photos=2", "warmup_steps=3", *["dropout=true"] * (stage != "train-xe")]
    options = [f"--set={stage}.{setting}" for setting in settings]
    folder = built(cli, project, stage, *options)
    expected = outcome(folder)
    shutil.rmtree(folder)

    steps.count, steps.signals = 0, {6: number}
    assert "saved at step 2 of epoch 2/3" in cli(stage, *project.options, *options, code=128 + number).err
    assert not folder.exists()
    assert outcome(built(cli, project, stage, *options)) == expected
    assert steps.count == 12  # none was taken twice


def test_a_stop_in_validation_repeats_no_step(cli, project, steps, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stages, "validate_captions", lambda *_: signal.raise_signal(signal.SIGTERM))
        cli("train-xe", *project.options, code=143)
    built(cli, project, "train-xe")
    assert steps.count == 4


def test_more_epochs_continue_the_finished_run(cli, project, steps):
    shorter = built(cli, project, "train-xe")
    before, steps.count = outcome(shorter), 0
    continued = outcome(built(cli, project, "train-xe", "--set=train-xe.epochs=5"))
    assert steps.count == 3 * 2
    assert continued == outcome(built(cli, project, "train-xe", "--set=train-xe.epochs=5", "--force"))
    assert steps.count == (3 + 5) * 2
    assert outcome(shorter) == before

    steps.count = 0
    built(cli, project, "train-xe", "--set=train-xe.epochs=3", "--set=train-xe.seed=1")
    assert steps.count == 3 * 2  # another seed continues nothing
    assert "train-xe: cached" in cli("train-xe", *project.options, "--set=train-xe.save_seconds=1").err


def test_a_damaged_save_is_not_resumed(cli, project, steps):
    folder = built(cli, project, "train-xe")
    expected = outcome(folder)
    shutil.rmtree(folder)
    steps.count, steps.signals = 0, {3: signal.SIGTERM}
    cli("train-xe", *project.options, code=143)
    [save] = project.work.glob("train-xe/.*/resume.pt")
    content = bytearray(save.read_bytes())
    weight = next(iter(torch.load(save)["model"].values())).numpy().tobytes()
    content[content.index(weight)] ^= 1
    save.write_bytes(content)
    assert "resume.pt is damaged" in cli("train-xe", *project.options).err
    assert outcome(folder) == expected


@pytest.mark.parametrize("fault", ["loss", "weights"])
def test_a_non_finite_step_is_named_and_the_last_good_model_kept(cli, project, monkeypatch, fault):
    good = (built(cli, project, "train-xe", "--set=train-xe.epochs=1") / "model.safetensors").read_bytes()
    shutil.rmtree(project.work / "train-xe")
    call, numbers, photos = objectives.CrossEntropy.__call__, itertools.count(1), []

    def fail_in_the_fourth(self, model, batch, epoch):
        loss, figures = call(self, model, batch, epoch)
        if next(numbers) == 4:
            photos.extend(f"{int(red)}.png" for red in batch.features[:, 0, 0])
            loss.register_hook(lambda gradient: gradient * math.nan)
            loss = loss + (math.nan if fault == "loss" else 0)
        return loss, figures

    monkeypatch.setattr(objectives.CrossEntropy, "__call__", fail_in_the_fourth)
    error = cli("train-xe", *project.options, code=2).err
    assert (
        f"The {fault} stopped being finite at step 2 of epoch 2, on the photos {', '.join(photos)}." in error
    )
    [kept] = project.work.glob("train-xe/.*.partial")
    assert str(kept) in error
    assert (kept / "model.safetensors").read_bytes() == good
    assert all(weight.isfinite().all() for weight in torch.load(kept / "resume.pt")["model"].values())


@pytest.mark.parametrize(
    ("stage", "limit", "named"), [("features", 1_500, ".h5"), ("train-xe", 50_000, "resume.pt")]
)
def test_a_full_disk_is_one_message_and_the_rerun_finishes(cli, project, capsys, stage, limit, named):
    cli("annotate", *project.options)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        error = cli(stage, *project.options, code=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert f"{named}: {os.strerror(errno.EFBIG)}. Free some space" in error
    assert not list(project.work.rglob("*.tmp"))
    cli("path", stage, *project.options, code=2)
    cli(stage, *project.options)
    cli("verify", *project.options)


def test_too_little_space_is_refused_before_the_work(cli, project, monkeypatch, steps):
    def with_free(size, stage):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))
            return cli(stage, *project.options, code=2).err

    # 12 photos of 10 regions of 2,048 float16 values.
    assert "Extracting 12 photos needs about 0.5 MB" in with_free(400_000, "features")
    assert project.detector.seen == 0
    cli("features", *project.options)
    assert "Training needs about" in with_free(1_000, "train-xe")
    assert steps.count == 0


def test_what_would_stop_training_is_found_before_extraction(cli, project):
    assert "model.max_words is 9" in cli("train-sat", *project.options, "--set=model.max_words=9", code=2).err
    assert project.detector.seen == 0


def test_training_estimates_its_time(cli, project, monkeypatch):
    monkeypatch.setattr(trainer, "STEPS_BETWEEN_CHECKS", 1)
    assert cli("train-xe", *project.options).err.count("training will take about 0:0") == 1
