from pathlib import Path

import pytest

from capsteer.common.errors import UserError
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.pipeline.recipes.schema import SETTING_TYPES


def test_a_file_extends_another_and_set_wins(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "flickr8k"\n[train-xe]\nepochs = 3\nseed = 4')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n[train_xe]\nepochs = 5', encoding="utf-8-sig")
    recipe = load_recipe(str(tmp_path / "mine.toml"), ["train-xe.seed=6", "annotate.length_edges=9, 14"])
    assert (recipe.corpus.format, recipe.train_xe.epochs, recipe.train_xe.seed) == ("flickr", 5, 6)
    assert recipe.annotate.length_edges == [9, 14]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train-xe.epoch=3", "Did you mean 'train-xe.epochs'"),
        ("epochs=3", "Did you mean 'train-xe.epochs'"),
        ("train-xe.epochs", "key=value"),
        ("train-xe.epochs=0", "train-xe.epochs cannot be '0'.*greater than or equal to 1"),
        ("train-xe.learning_rate=nan", "finite"),
        ("annotate.length_edges=[9,8]", "rising"),
        ("annotate.tagger=nltk", "'spacy' or 'textblob'"),
        ("model.width=101", "multiple of heads"),
        ("model.controls=lenght", "Did you mean 'length'"),
    ],
)
def test_bad_settings(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("sample", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[model]\nwidht = 3", "Did you mean 'model.width'"),
        ("[model]\nwidth = 'wide'", "model.width cannot be 'wide'"),
        ("[model]\nwidth = true", "model.width cannot be True"),
        ("[model]\nwidth 3", "line 2"),
        ("extend = 'sample'", "Did you mean 'extends'"),
        ("extends = 'flikr8k'", "Did you mean 'flickr8k'"),
        ("extends = 'mine.toml'", "extends itself"),
    ],
)
def test_bad_recipe_files_are_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_text(content)
    with pytest.raises(UserError, match=f"mine.toml.*{message}"):
        load_recipe(str(tmp_path / "mine.toml"))


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/recipes.md").read_text()
    assert [key for key in SETTING_TYPES if f"`{key.split('.')[1]}`" not in manual] == []
