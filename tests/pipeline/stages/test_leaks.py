"""Training copies of held-out photos, markers in captions, and corpora that were cached with either."""

import json
import shutil
from pathlib import Path

import pytest

from capsteer.annotate import records
from capsteer.annotate.annotations import read_vocabulary
from capsteer.annotate.text.ngrams import DocumentFrequencies, count_ngrams
from capsteer.common.parquet import read_columns
from capsteer.pipeline import build
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.recipes.loader import built_in_recipes, load_recipe
from capsteer.pipeline.stages import corpus, photos

COPIES = "training copies of validation or test photos"


def copy(project, source, target):
    shutil.copy(project.data / f"images/{source}.png", project.data / f"images/{target}.png")


def built(cli, project, stage, *more):
    [result] = json.loads(cli(stage, *project.options, *more, "--json").out)
    return result


def caveats(project, *overrides):
    job = JobOptions(str(project.recipe), project.data, project.work, list(overrides)).job
    steps = build.build(job, ["features"])
    return photos.caveats(job, {label: step.folder for label, step in steps.items()})


def test_a_training_split_of_copies_alone_is_refused_with_that_cause(cli, project, tmp_path):
    for target in range(8):
        copy(project, 10, target)
    assert f"has 0. Left out: 8 {COPIES}." in cli("train-xe", *project.options, code=2).err
    assert f"has 0. Left out: 8 {COPIES}." in cli("init", project.data, "-o", tmp_path / "r.toml").err


def test_training_copies_reach_no_model_no_reward_and_no_baseline(cli, project):
    table = project.data / "captions.csv"
    table.write_text(table.read_text() + "0.png,a zebra,train\n")
    for source, target in ((10, 0), (11, 1), (8, 2), (4, 3)):  # the last pair is within training
        copy(project, source, target)
    assert built(cli, project, "corpus")["skipped"] == {COPIES: 3}
    annotations = Path(built(cli, project, "annotate")["path"])
    [kept] = read_columns(annotations / "annotations.parquet", "image_id")
    assert set(kept) == {f"{number}.png" for number in range(3, 12)}
    vocabulary = read_vocabulary(annotations)
    assert "zebra" not in vocabulary.words
    frequencies = DocumentFrequencies.load(annotations / "document_frequencies.parquet")
    bird = count_ngrams([[vocabulary.words.index("bird")]]).key
    assert frequencies.inverse(bird)[-1] == pytest.approx(1.6094, abs=1e-4)  # ln 5: it is in photo 5 of 3-7
    scores = built(cli, project, "evaluate", "--model=train-xe")["metrics"]
    assert f"3 {COPIES} were left out." in scores["caveats"]
    [predictions] = project.work.glob("baseline/*/predictions.parquet")
    assert all("zebra" not in caption for caption in read_columns(predictions, "caption")[0])


def test_a_cached_corpus_follows_copies_as_they_come_and_go(cli, project):
    def state():
        result = built(cli, project, "corpus")
        return result["state"], result["counts"]["train photos"]

    clean = built(cli, project, "annotate")["path"]
    original = (project.data / "images/0.png").read_bytes()
    copy(project, 11, 0)
    assert [state(), state()] == [("built", 7), ("cached", 7)]
    (project.data / "images/0.png").write_bytes(original)
    assert state() == ("built", 8)
    assert built(cli, project, "annotate")["path"] == clean


def test_copies_that_stay_are_a_caveat(cli, project):
    assert caveats(project) == []
    copy(project, 11, 0)
    copy(project, 10, 8)
    assert built(cli, project, "corpus", "--set=corpus.keep_copies=true")["counts"]["train photos"] == 8
    trained, validated = caveats(project, "corpus.keep_copies=true")
    assert trained.startswith("1 test photos are also among the train photos")
    assert validated.startswith("1 test photos are also among the val photos")
    assert caveats(project) == [f"1 {COPIES} were left out.", validated]


def test_only_the_papers_recipes_keep_their_splits_whole():
    keeping = {name for name in built_in_recipes() if load_recipe(name).corpus.keep_copies}
    papers = {name for name in built_in_recipes() if name.startswith(("coco", "flickr30k"))}
    assert keeping == papers - {"coco-pretrained"}


def test_markers_are_no_words(write, read_corpus):
    rows = "a.jpg,<s> a dog runs </s> <pad>\nb.jpg,startseq a cat endseq\nc.jpg,<s></s>"
    read = read_corpus(write({"captions.csv": f"image,caption\n{rows}"}))
    assert [text for _, _, text in read.rows] == ["a dog runs", "a cat"]
    assert read.skipped == {"captions without a word": 1}


@pytest.mark.parametrize(("text", "state"), [("<s> a dog </s>", "built"), ("a dog", "cached")])
def test_a_corpus_of_an_earlier_release_is_replaced_only_if_misread(cli, project, monkeypatch, text, state):
    (project.data / "captions.csv").write_text(f"image,caption\n0.png,{text}")
    with monkeypatch.context() as earlier:
        earlier.setattr(corpus, "READERS_VERSION", 1)
        earlier.setattr(records, "without_markers", str)
        built(cli, project, "corpus")
    result = built(cli, project, "corpus")
    assert result["state"] == state
    assert read_columns(Path(result["path"], "captions.parquet"), "text") == [["a dog"]]
