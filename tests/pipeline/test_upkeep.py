import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from capsteer.extract.store import shards
from capsteer.train import stages
from capsteer.train.optimizer import Updater

OTHER_RATE = "--set=train-xe.learning_rate=0.02"
GC = ("gc", "--models")  # test_kept.py has what is kept without this option


@pytest.fixture
def run(cli, project):
    return lambda *arguments, code=0: cli(*arguments, *project.options, code=code)


def folder_of(run, *arguments):
    return Path(run(*arguments).out.strip())


def stages_run(run, *arguments):
    return re.findall(r"^(.+): running", run(*arguments).err, re.M)


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def flip_last_byte(path):
    with path.open("r+b") as file:
        last = file.read()[-1]
        file.seek(-1, 2)
        file.write(bytes([last ^ 1]))


@pytest.mark.parametrize(("harm", "extracted"), [(flip_last_byte, 4), (Path.unlink, 0)])
def test_verify_finds_a_bad_shard_and_only_that_is_rebuilt(run, project, monkeypatch, harm, extracted):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    project.detector.batch_photos = 4
    run("train-sat")
    assert "whole" in run("verify").out
    shard = sorted(folder_of(run, "features").glob("*.h5"))[1]
    content = shard.read_bytes()
    harm(shard)
    assert f"{shard} is missing or damaged" in run("verify", code=1).out
    assert stages_run(run, "train-sat") == ["features"]
    assert (project.detector.seen, shard.read_bytes()) == (12 + extracted, content)
    run("verify")


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("model.safetensors", flip_last_byte),
        ("model.safetensors", Path.unlink),
        ("manifest.json", Path.unlink),
    ],
)
def test_a_bad_checkpoint_is_rebuilt_from_its_save_without_training(run, monkeypatch, name, harm):
    run("train-sat")
    folder = folder_of(run, "train-xe")
    weights = (folder / "model.safetensors").read_bytes()
    harm(folder / name)
    assert run("verify", code=1).out == f"{folder / name} is missing or damaged\n"
    monkeypatch.setattr(Updater, "__call__", None)
    assert stages_run(run, "train-sat") == ["train-xe"]
    assert (folder / "model.safetensors").read_bytes() == weights


def test_a_file_restored_by_hand_is_accepted(run):
    vocabulary = folder_of(run, "annotate") / "vocabulary.json"
    flip_last_byte(vocabulary)
    run("verify", code=1)
    flip_last_byte(vocabulary)
    run("verify")
    assert stages_run(run, "annotate") == []


def test_gc_lists_then_removes_other_settings_results_and_nothing_else(run, project):
    run("evaluate")
    other = folder_of(run, "train-xe", OTHER_RATE)
    other_store = folder_of(run, "features", "--set=features.grid=1")
    annotated = folder_of(run, "train-xe", "--set=train-xe.seed=5")
    (annotated / "notes.txt").write_text("mine")
    for path in ("notes/todo.txt", "train-xe/0123456789abcdef/mine.txt", "train-xe/best/model.json"):
        (project.work / path).parent.mkdir()
        (project.work / path).write_text("mine")
    before = files_in(project.work)

    listed = run(*GC).out
    assert files_in(project.work) == before
    doomed = [Path(path) for path in re.findall(r"^would remove (\S+)", listed, re.M)]
    assert doomed[:2] == [other_store, other]
    assert [path.parent.name for path in doomed[2:]] == ["feature-cache"]
    assert f"kept {annotated}: capsteer did not write {annotated / 'notes.txt'}" in listed

    run(*GC, "--yes")
    assert files_in(project.work) == {path for path in before if not set(path.parents) & set(doomed)}
    assert stages_run(run, "evaluate") == []
    assert "would remove" not in run(*GC).out


def test_gc_leaves_a_running_stage_and_what_it_reads(run, project, monkeypatch):
    run("train-sat")
    run("finetune")
    start, validate, outputs = folder_of(run, "train-xe", OTHER_RATE), stages.validate_captions, []

    def collect_then_validate(*arguments):
        outputs.append(run(*GC, "--yes").out)
        return validate(*arguments)

    monkeypatch.setattr(stages, "validate_captions", collect_then_validate)
    run("train-sat", OTHER_RATE)
    assert f"kept {start}: a running command uses it" in outputs[0]
    assert re.search(r"kept \S+train-sat/\.\w+\.partial: a running", outputs[0])
    assert "removed" not in outputs[0]
    assert run(*GC, "--yes").out.count("removed") == 2


def test_gc_keeps_what_an_unfinished_job_may_still_use(run, project):
    run("evaluate")
    assert "train-xe" not in run(*GC, "--set=train-xe.epochs=9").out  # it continues the shorter run
    captions = project.data / "captions.csv"
    captions.write_text(captions.read_text().replace("A dog.", "a dog!"))
    doomed = re.findall(r"remove (\S+)", run(*GC).out)
    assert [Path(path).parent.name for path in doomed] == ["corpus", "tag"]  # the tags may come out the same


def test_gc_with_the_default_recipe_refuses_and_removes_nothing(run, cli, project):
    run("train-xe")
    before = files_in(project.work)
    said = cli(*GC, "--yes", "--work", project.work, code=2).err
    assert files_in(project.work) == before
    assert "no result of the recipe sample" in said
    assert f"{project.recipe} on {project.data}" in said


def test_gc_keeps_what_other_recipes_and_data_have_used_unless_told(run, cli, project, tmp_path):
    sample = ("--work", project.work, "--set=scenes.count=20")
    shared = folder_of(run, "train-xe", OTHER_RATE)
    manifest = json.loads((shared / "manifest.json").read_text())
    before = files_in(project.work)
    cli("features", *sample)
    assert "has used it (--other-recipes takes it)" in cli(*GC, "--yes", *sample).out
    assert files_in(project.work) >= before
    assert manifest["origin"] == {"recipe": str(project.recipe), "data": str(project.data)}

    # The first recipe built it, and the second only found it cached.
    other = tmp_path / "other.toml"
    other.write_text('extends = "tiny.toml"\ntrain-xe = {learning_rate = 0.02}')
    cli("train-xe", *project.options, "--recipe", other)
    run("train-xe")
    run(*GC, "--yes")
    assert shared.exists()
    run(*GC, "--yes", "--other-recipes")
    assert not shared.exists()
    assert stages_run(run, "train-xe") == []


def test_gc_keeps_results_of_unknown_origin_even_after_they_are_used(run, project):
    old = folder_of(run, "train-xe", OTHER_RATE)
    for note in project.work.glob("*/.*.origin-*"):
        note.unlink()
    run("train-xe", OTHER_RATE)
    run("train-xe")
    assert f"kept {old}: its origin is unknown" in run(*GC, "--yes", "--other-recipes").out
    assert f"removed {old}" in run(*GC, "--yes", "--unknown-origin").out


def test_verify_checks_a_read_only_folder(run, project):
    vocabulary = folder_of(run, "annotate") / "vocabulary.json"
    run("features")
    subprocess.run(["chmod", "-R", "a-w", project.work], check=True)
    # Without this capability, root is bound by permissions as anybody is.
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    command = [*bound, Path(sys.executable).with_name("capsteer"), "verify", "--work", project.work]
    assert "results are whole" in subprocess.run(command, capture_output=True, text=True).stdout
    vocabulary.chmod(0o644)
    flip_last_byte(vocabulary)
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, f"{vocabulary} is missing or damaged\n")
    assert not (vocabulary.parent / "damage.json").exists()
    subprocess.run(["chmod", "-R", "u+w", project.work], check=True)


def test_gc_keeps_the_model_that_the_recipe_starts_from(run):
    start = folder_of(run, "train-xe", OTHER_RATE)
    run(*GC, "--yes", f"--set=train-sat.start={start}")
    assert start.exists()
