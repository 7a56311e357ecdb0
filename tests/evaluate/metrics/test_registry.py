"""A metric is one function and one row of the table."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsteer.common.parquet import read_columns
from capsteer.evaluate.java import UnavailableError
from capsteer.evaluate.metrics.registry import METRICS, Metric, Score


def toy(examples, _):
    """The number in a photo's name, in %, divided among its references."""
    numbers = np.array([int(Path(image_id).stem) for image_id in examples.image_ids])
    return Score.mean(numbers / 100 / [len(group) for group in examples.references])


@pytest.fixture(autouse=True)
def with_toy(monkeypatch):
    monkeypatch.setitem(METRICS, "TOY", Metric("toy", toy, heading="toy share", has_interval=True))


@pytest.fixture
def score(cli, write):
    """Scores the photo 8.jpg, with one reference, and then 6.jpg, with two."""
    data = write(
        {
            "results.csv": "image,caption\n8.jpg,a cat\n6.jpg,a dog\n",
            "references.csv": "image,caption\n6.jpg,a dog\n6.jpg,the dog\n8.jpg,a cat\n",
        },
        "scored",
    )
    files = data / "results.csv", "--references", data / "references.csv"
    return lambda *options, code=0: cli("score", *files, *options, code=code)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_score_has_the_toy(score, tmp_path):
    result = score("--metrics", "toy,rouge", "--json", "--per-photo", tmp_path / "each.csv")
    assert json.loads(result.out) == pytest.approx({"ROUGE-L": 100, "TOY": (8 / 1 + 6 / 2) / 2})
    each = {row["image"]: float(row["TOY"]) for row in read_csv(tmp_path / "each.csv")}
    assert each == pytest.approx({"8.jpg": 8, "6.jpg": 3})
    assert score("--metrics", "toy").out.split() == ["toy", "share", "5.500"]


def test_evaluate_stores_the_toy_and_the_report_shows_it(cli, project):
    """The test photos are 10.png and 11.png, with three references each."""
    options = *project.options, "--model", "train-xe", "--set", "evaluate.metrics=cider,toy"
    report = Path(cli("report", *options).out.strip())

    folder = Path(cli("path", "evaluate", *options).out.strip())
    stored = json.loads((folder / "metrics.json").read_text())
    assert (stored["TOY"], stored["one_reference"]["TOY"]) == pytest.approx((3.5, 10.5))
    assert stored["fixed_levels"]["tense=ing"]["TOY"] == pytest.approx(3.5)
    # Two photos get Student's interval: t is 12.706, and the standard error 1 / 6.
    assert stored["intervals"]["TOY"] == pytest.approx([3.5 - 12.706 / 6, 3.5 + 12.706 / 6], abs=1e-3)
    assert read_columns(folder / "scores.parquet", "TOY")[0] == pytest.approx([10 / 3] * 3 + [11 / 3] * 3)

    [row] = read_csv(report.parent / "tables/scores.csv")
    assert (row["toy share (all references)"], row["toy share (one reference)"]) == ("3.5", "10.5")
    [row] = read_csv(report.parent / "tables/intervals.csv")
    assert row["95 % interval (toy share)"] == "1.4 to 5.6"
    assert ">toy share</th>" in report.read_text()


def test_a_metric_whose_need_is_not_met_is_left_out_unless_it_is_named(score, monkeypatch):
    def boxes(_):
        raise UnavailableError("It needs boxes.")

    monkeypatch.setitem(METRICS, "TOY", replace(METRICS["TOY"], needs=[boxes]))
    result = score("--json", "--language", "de")  # in German, no Java metric starts
    assert list(json.loads(result.out)) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr-D"]
    assert "TOY is unavailable. It needs boxes." in result.err
    assert "TOY is unavailable. It needs boxes." in score("--metrics", "toy", code=2).err


def test_a_recipe_may_name_only_the_tables_metrics(cli, project):
    refused = cli("evaluate", *project.options, "--set", "evaluate.metrics=toi", code=2)
    assert "There is no metric 'toi'. Did you mean 'toy'?" in refused.err
