"""A caveat goes wherever the scores go."""

import json
import shutil

import pytest

from capsteer.evaluate.caveats import UNCHECKED, caveat_lines, own_caveats

BELOW = "of copying a caption from the nearest training photo"
UNLIKE = "are not those of"
UNTRAINED = "--set=train-xe.learning_rate=1e-6"


def test_every_view_of_the_scores_has_their_caveats(run, tmp_path):
    """The test photos have the very captions of some training photos, so an untrained model loses."""
    options = "--model=train-xe", UNTRAINED
    scored = run("evaluate", *options, "--name=a")
    assert BELOW in scored.out and "Only 2 photos" in scored.out
    [record] = json.loads(run("evaluate", *options, "--json").out)
    caveats = record["metrics"]["caveats"]
    assert BELOW in caveats[0]
    [listed] = json.loads(run("runs", "--json", bare=True).out)
    [reported] = json.loads(run("report", *options, "--json").out)
    assert listed["metrics"]["caveats"] == reported["models"]["train-xe"]["caveats"] == caveats

    report = run("report", *options)
    config = run("export-model", "a", tmp_path / "model", bare=True).path / "README.md"
    tables = report.path.parent / "tables"
    names = "scores", "baseline", "intervals", "control", "fixed_levels"
    files = [
        report.path,
        config,
        *(tables / f"{n}.{suffix}" for n in names for suffix in ("md", "csv", "tex")),
    ]
    assert [file.name for file in files if BELOW not in file.read_text()] == []
    assert BELOW in report.err and BELOW in run("runs", bare=True).out
    assert BELOW in run("sweep", "predict.beam=1,2", *options).err

    # As an earlier release stored them.
    stored = run("path", "a", bare=True).path / "metrics.json"
    metrics = json.loads(stored.read_text())
    del metrics["caveats"], metrics["references"]
    stored.write_text(json.dumps(metrics | {"model_labelled": ["training"]}))
    listing = run("runs", bare=True).out
    assert UNCHECKED in listing and "The training regions are model-labelled" in listing


def test_unlike_references_are_marked_on_their_own_row(run, project, tmp_path):
    data = shutil.copytree(project.data, tmp_path / "other")
    (data / "captions.csv").write_text((data / "captions.csv").read_text().replace("bird", "horse"))
    run("train-xe", "--name=a")
    run("train-xe", "--recipe", project.recipe, "--data", data, "--name=b", bare=True)
    apart = run("compare", "a", "b", bare=True)
    assert f"Caveat on b [data=other]: The photos or references {UNLIKE} a [data=data]" in apart.err
    assert [UNLIKE in row["notes"] for row in apart.table("scores")] == [False, True]
    assert not (apart.path.parent / "tables/paired.csv").exists()
    assert "textbf" not in (apart.path.parent / "tables/scores.tex").read_text()

    both = "--model=a", "--model=b"
    assert UNLIKE in run("evaluate", *both, bare=True).out
    evaluated = [each["metrics"] for each in json.loads(run("evaluate", *both, "--json", bare=True).out)]
    [compared] = json.loads(run("compare", "a", "b", "--json", bare=True).out)
    for models in (evaluated, compared["models"].values()):
        assert [UNLIKE in str(each["caveats"]) for each in models] == [False, True]
    [paired] = run("compare", "a", "b").table("paired")
    assert "annotations=" in paired["model"] and UNLIKE not in paired["notes"]


def test_a_corpus_without_training_photos_is_scored_without_a_baseline(run, project):
    model = run("train-xe").path
    captions = project.data / "captions.csv"
    captions.write_text(captions.read_text().replace(",train", ",test"))
    scored = run("evaluate", "--model", model).out
    assert "Scores on 10 test photos" in scored and BELOW not in scored


@pytest.mark.parametrize(("ours", "count"), [(49.9, 1), (50.0, 0)])
def test_only_a_model_below_its_baseline_has_a_caveat(ours, count):
    assert len(list(own_caveats({"photos": 100, "CIDEr-D": ours}, {"CIDEr-D": 50.0}))) == count


def test_a_caveat_is_said_once():
    assert caveat_lines({"a": ["X.", "Y."], "b": ["X."], "c": ["Y.", "X."]}) == [
        "Caveat: X.",
        "Caveat on a, c: Y.",
    ]
