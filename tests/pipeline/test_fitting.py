"""`init` writes a recipe that can work, and training refuses what is known to fail."""

import json

import pytest

from capsteer.pipeline import fitting
from capsteer.pipeline.recipes.loader import load_recipe

ENGLISH = "a brown dog runs across the green grass"
GERMAN = "ein brauner Hund läuft über die grüne Wiese"
ALL_SPLITS = ["train"] * 20 + ["val", "test"] * 2


def corpus(splits=ALL_SPLITS, text=ENGLISH, photos=None):
    rows = [f"{number}.png,{text},{split}" for number, split in enumerate(splits)]
    files = {f"images/{number}.png": number for number in range(len(splits) if photos is None else photos)}
    return files | {"captions.csv": "\n".join(["image,caption,split", *rows])}


@pytest.mark.parametrize(
    ("text", "fewest", "has_gpu", "architecture", "width"),
    [
        (ENGLISH, 21, True, "pretrained", 1024),
        (ENGLISH, 20, False, "pretrained", 1024),
        (ENGLISH, 20, True, "aoanet", 1024),
        (GERMAN, 20, False, "aoanet", 256),
    ],
)
def test_init_chooses_the_papers_model_only_where_it_can_work(
    cli, write, monkeypatch, text, fewest, has_gpu, architecture, width
):
    monkeypatch.setattr(fitting, "MANY_PHOTOS", fewest)
    monkeypatch.setattr(fitting, "FEW_PHOTOS", fewest)
    monkeypatch.setattr(fitting, "has_gpu", lambda: has_gpu)
    result = cli("init", write(corpus(text=text)), "--json")
    printed = json.loads(result.out)
    model = load_recipe(printed["path"]).model
    assert (model.architecture, model.width, printed["next"][1]) == (architecture, width, "evaluate")
    assert "warning" not in result.err


def test_a_new_model_is_fitted_to_long_single_captions_and_a_missing_split(cli, write, monkeypatch):
    monkeypatch.setattr(fitting, "FEW_PHOTOS", 2)
    recipe = load_recipe(
        cli("init", write(corpus(["train"] * 60 + ["val"] * 2, f"{GERMAN} " * 3))).out.strip()
    )
    assert (recipe.model.max_words, recipe.annotate.length_edges, recipe.annotate.language) == (
        25,
        "auto",
        "de",
    )
    assert recipe.corpus.fill_splits and recipe.train_sat.fewest_samples == 5


def test_the_next_command_needs_no_edit(cli, write, tiny_smolvlm, tmp_path):
    data = write(corpus(["train", "val", "test"] * 2))
    command = json.loads(cli("init", data, "--json").out)["next"]
    small = [f"model.base={tiny_smolvlm}", "model.max_words=12", "evaluate.metrics=cider"]
    result = cli(*command[1:], "--work", tmp_path / "work", *(f"--set={each}" for each in small))
    assert "train-xe: built" in result.err and "CIDEr-D" in result.out


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (corpus(["val"] * 40), "The train split needs at least 2 photos, and has 0"),
        (corpus(["train"] * 20 + ["val", "val", "test"]), "The test split needs at least 2 photos"),
        (corpus(photos=12), "12 of 24 photos are not found, such as 12.png"),
        (corpus(["train"], photos=0) | {"images/other.png": 1}, "1 of 1 photos are not found"),
        (corpus(text=GERMAN), "'de'"),
        (corpus(text=f"{ENGLISH} " * 26), "have over 200 words"),
    ],
)
def test_init_stops_where_no_model_can_be_trained(cli, write, files, cause):
    data = write(files)
    assert cause in cli("init", data, code=2).err
    assert not (data / "recipe.toml").exists()
    assert json.loads(cli("init", data, "--no-training", "--json").out)["next"][1] == "annotate"


def test_the_remedy_for_no_training_photo_works(cli, write):
    data = write(corpus(["val"] * 40))
    error = cli("init", data, code=2).err
    option = error[error.index("--set") :].split()[:2]
    assert json.loads(cli("init", data, *option, "--json").out)["next"][1] == "adapt"


@pytest.mark.parametrize("files", [corpus(photos=0), corpus(["train"] * 6)])
def test_captions_alone_or_a_few_photos_get_a_recipe_that_annotates(cli, write, files):
    result = cli("init", write(files), "--json")
    assert json.loads(result.out)["next"][1] == "annotate" and "cannot train" in result.err


def test_a_new_model_on_few_photos_is_refused_before_any_is_opened(cli, project):
    project.recipe.write_text(project.recipe.read_text().replace("fewest_photos = 0, ", ""))
    options = project.options
    error = cli("train-sat", *options, code=2).err
    assert "8 training photos are too few" in error and "recipe pretrained" in error
    assert not project.detector.seen

    trained = cli("train-xe", *options, "--set=train-xe.fewest_photos=0").out
    assert cli("train-xe", *options).out == trained  # a model that exists stays usable
    assert "too few" in cli("train-xe", *options, "--set=train-xe.seed=1", code=2).err


def test_training_stops_before_it_drops_a_third_of_the_captions(cli, project):
    options = (*project.options, "--set=model.max_words=5", "--set=annotate.length_edges=2,4")
    error = cli("train-xe", *options, code=2).err.splitlines()[-1]
    assert "33 % of the training captions have over 5 words" in error
    assert error.endswith("Use --set model.max_words=9.") and not project.detector.seen
    [result] = json.loads(cli("train-xe", *options, "--set=model.max_words=9", "--json").out)
    assert not result["skipped"]


def test_advice_on_long_captions_names_no_setting_that_the_recipe_has(cli, write, tmp_path):
    data = write(corpus(text=f"{ENGLISH} " * 26, photos=0))
    recipe = cli("init", data).out.strip()
    said = cli("annotate", "--recipe", recipe, "--data", data, "--work", tmp_path / "work").err
    [advice] = [line for line in said.splitlines() if "over 200 words" in line]
    assert "Shorten" in advice and "--set" not in advice
