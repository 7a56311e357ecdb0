"""All that a user stored with a release still opens, whole. own_data.py wrote the expected values."""

import json
import shutil
from pathlib import Path

import own_data
import pytest
from huggingface_hub import constants
from pins import Release

from capsteer.common.parquet import read_table

RELEASE = Release("b7f8ec2")
PINNED = RELEASE.pin("own_data")
OPTIONS = ("--recipe", "recipe.toml", "--data", "data")
# The recipe `pretrained` has changed. By the changelog, this and `pretrained-sat` keep an earlier model.
WITHOUT_WORDS = {"model.takes_words": False, "pointer.takes_words": False}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own_data.unpack(RELEASE.folder)
    Path("recipe.toml").write_text(own_data.RECIPE.replace('"pretrained"', '"pretrained-sat"'))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "work"


def stored_files(work):
    return {path: path.stat().st_mtime_ns for path in work.glob("*/*/*") if path.name != "manifest.json"}


def test_it_is_whole_and_nothing_runs_again(cli, work):
    cli("verify")
    before = stored_files(work)
    for name, (stage, settings) in own_data.MODELS.items():
        pinned, settings = PINNED["models"][name], settings | WITHOUT_WORDS
        for wanted, result in ((stage, "folder"), ("predict", "predictions")):
            if RELEASE.is_current(pinned[result]):
                assert own_data.run(wanted, settings, model=stage) == work / pinned[result]
    assert own_data.run("ground") == work / PINNED["ground"]
    assert stored_files(work) == before


def test_a_recipe_that_has_gained_a_setting_says_how_to_use_the_earlier_model(cli):
    options = own_data.PHOTOS[0], *OPTIONS, "--model", "train-xe"
    assert "To use it, add --set model.takes_words=false." in cli("caption", *options, code=2).err
    assert cli("caption", *options, "--set", "model.takes_words=false").out


def test_named_runs_are_listed_found_and_kept_by_gc(cli, work):
    folders = {name: str(work / pinned["folder"]) for name, pinned in PINNED["models"].items()}
    listed = json.loads(cli("runs", "--json").out)
    assert {run["path"] for run in listed} == set(folders.values())
    assert all("CIDEr-D" in run["metrics"] for run in listed)
    cli("gc", "--yes", "--models", *OPTIONS)
    assert {name: cli("path", name).out.strip() for name in folders} == folders
    assert cli("train-xe", "--recipe", "first").out.strip() == folders["first"]


@pytest.mark.parametrize("name", own_data.MODELS)
def test_models_write_the_same_captions(name):
    assert own_data.new_captions(name) == PINNED["models"][name]["captions"]


def test_an_export_needs_no_work_folder(work):
    shutil.rmtree(work)
    assert own_data.new_captions("exported") == PINNED["models"]["sat"]["captions"]


def assert_same_tables(folder, earlier, names):
    for name in names:
        expected = read_table(earlier / f"{name}.parquet")
        today = read_table(folder / f"{name}.parquet").select(expected.column_names)
        assert today.to_pylist() == expected.to_pylist(), name


def test_the_pages_corrections_give_the_same_annotations_and_boxes(work):
    earlier = (work / PINNED["ground"]).rename("earlier")
    for stage in ("corpus", "tag", "count", "annotate"):
        shutil.rmtree(work / stage)
    assert_same_tables(own_data.run("ground"), earlier, ["annotations", "boxes"])


def test_a_table_written_by_hand_gives_the_same_annotations(work):
    Path("data/capsteer-corrections.csv").unlink()
    fresh = own_data.run("annotate", own_data.BY_HAND, work="another")
    assert_same_tables(fresh, work / PINNED["by hand"], ["annotations"])


@pytest.mark.parametrize("file", [Path("captions.csv"), Path("captions.jsonl")], ids=str)
def test_a_captions_file_keeps_its_rows_and_is_continued(cli, file):
    earlier = file.read_text().splitlines()
    cli("caption", *own_data.PHOTOS, "--model", "sat", "-o", file)
    *kept, added = file.read_text().splitlines()
    assert kept == earlier
    assert own_data.PHOTOS[2] in added
