"""The starter, with its real base model."""

import json
import re
import shutil
from importlib.resources import files
from itertools import islice
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from capsteer.annotate.grounding import naming
from capsteer.common.errors import UserError
from capsteer.pipeline.api import load_captioner
from capsteer.pipeline.runs.export import export_model
from capsteer.train import distillation
from capsteer.train.checkpoint import read_weights, write_weights
from capsteer.train.decode import search
from capsteer.train.folders import model_folder
from capsteer.train.model_config import ModelConfig

PHOTOS = files("skimage.data")


@pytest.fixture(scope="module")
def captioner(tmp_path_factory):
    """A copy of the starter, which must do all that the starter does."""
    return load_captioner(
        shutil.copytree(model_folder("starter"), tmp_path_factory.mktemp("copy") / "mine"), "cpu"
    )


@pytest.fixture(scope="module")
def cat(captioner):
    return captioner.open(PHOTOS / "chelsea.png")


def test_it_is_small_and_names_its_base_and_its_data():
    folder = model_folder("starter")
    assert sum(file.stat().st_size for file in [*folder.rglob("*"), naming.EMBEDDINGS]) < 20e6
    config = ModelConfig.load(folder)
    assert config.model.base == "HuggingFaceTB/SmolVLM-256M-Instruct"
    assert len(config.model.revision) == 40
    for card in (config.trained_on, (folder / "README.md").read_text()):
        assert all(word in card for word in ("COCO", "CC BY", "commercial use", "chunker"))


def test_its_other_name_makes_the_same_model_a_pointer():
    config = ModelConfig.load(model_folder("starter-pointer"))
    assert model_folder("starter-pointer") == model_folder("starter")
    assert [config.under_name(name).model.points for name in ("starter", "starter-pointer")] == [False, True]


def test_it_imposes_no_level(captioner, cat):
    result = captioner.caption(cat)
    assert ("cat" in result.caption, result.asked, result.chunks) == (True, {}, [])


def test_it_writes_a_sentence_of_the_size_asked_for(captioner, cat):
    result = captioner.caption(cat, words=7, max_chars=45)
    assert "cat" in result.caption
    assert len(result.caption.split()) == 7
    assert len(result.caption) <= 45
    assert (result.caption[0].isupper(), result.caption[-1]) == (True, ".")


def test_it_uses_words_and_names_only_what_it_sees(captioner, cat):
    call = {"cat": "Chelsea", "giraffe": "Gerald"}
    result = captioner.caption(cat, include="Reykjavik", avoid="eye", prefix="A photo of", call=call)
    assert result.caption.startswith("A photo of ")
    assert [word in result.caption for word in ("Reykjavik", "Chelsea", "Gerald", "eye")] == [1, 1, 0, 0]
    assert (result.met, result.unseen) == (["include", "avoid", "prefix", "call"], ["giraffe"])
    assert "reykjavik" not in result.doubtful


def test_a_trigger_word_does_not_change_what_is_said(captioner, cat):
    assert captioner.caption(cat, prefix="sks").caption == f"sks {captioner.caption(cat).caption.lower()}"


def test_it_finds_things_by_name_and_refuses_what_is_not_there(captioner):
    photo = captioner.open(PHOTOS / "astronaut.png")
    person, flag = captioner.caption(photo, regions=["the woman", "a flag"]).chunks[:2]
    assert ("woman" in person.text, "flag" in flag.text) == (True, True)
    [(_, _, right, _)] = flag.boxes
    assert right < 256  # the flag is at the photo's left edge
    with pytest.raises(UserError, match="does not find 'a giraffe'"):
        captioner.caption(photo, regions=["a giraffe"])


def test_a_box_is_named_from_its_crop_unless_it_has_a_name(captioner):
    cup, spoon = [(170, 18, 412, 305)], [(322, 62, 425, 328)]
    chunks = captioner.caption(PHOTOS / "coffee.png", regions=[cup, (spoon, "teaspoon")]).chunks[:2]
    assert [chunk.name for chunk in chunks] == ["cup", "teaspoon"]
    assert all(chunk.name in chunk.text for chunk in chunks)
    nouns = captioner.finder.namer.families(captioner.checkpoint.config.nouns)
    assert {noun for family in nouns for noun in family} == load_file(naming.EMBEDDINGS).keys()


def test_a_limit_on_characters_starts_from_the_caption_that_is_there(captioner, cat, monkeypatch):
    first = captioner.caption(cat).caption
    monkeypatch.setattr(search, "beam_search", None)  # so that another search would fail
    assert captioner.caption(cat, max_chars=len(first)).caption == first


def test_the_pointer_in_a_copy_of_an_earlier_starter_has_the_weights_that_the_two_share(tmp_path):
    shared, own = {"lora_A": torch.ones(1), "lora_B": torch.ones(1)}, {"lora_B": torch.zeros(1)}
    (tmp_path / "pointer").mkdir()
    write_weights(tmp_path, shared)
    write_weights(tmp_path / "pointer", own)
    shutil.copy(model_folder("starter") / "model.json", tmp_path / "pointer")
    export_model(tmp_path / "pointer", tmp_path / "whole")
    assert read_weights(tmp_path / "pointer") == read_weights(tmp_path / "whole") == shared | own
    assert json.loads((tmp_path / "whole/model.json").read_text())["format_version"] == 1

    with pytest.raises(UserError, match="pointer needs the weights that this would replace"):
        export_model(model_folder("starter"), tmp_path, overwrite=True)
    assert read_weights(tmp_path) == shared


def test_ten_captions_teach_it_a_name_and_its_adapter_runs(cli, real_data, tmp_path, monkeypatch, capsys):
    """One epoch keeps it short. The captions are people's, with a name for the dog."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(distillation, "ROUND_STEPS", 16)
    monkeypatch.setattr(distillation, "COLLAGES", 0)
    monkeypatch.setattr(distillation, "ENOUGH", 0)
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    found = filter(
        None, (re.fullmatch(r"(.+)#0\tA brown dog (is \w+ing (?:(?!dog).)+) \.", x) for x in lines)
    )
    Path("own").mkdir()
    for match in islice(found, 10):
        shutil.copy(real_data / "flickr8k/images" / match[1], "own")
        Path("own", match[1]).with_suffix(".txt").write_text(f"ohwx Biscuit {match[2]}")
    shutil.copy(real_data / "flickr8k/images" / next(found)[1], "photo.jpg")
    cli("init", "own")
    cli("train-xe", "--recipe=own/recipe.toml", "--set=train-xe.epochs=1", "--name=mine")
    written = cli("caption", "photo.jpg", PHOTOS / "chelsea.png", "--model=mine", "--json").out
    dog, cat = (row["caption"] for row in json.loads(written))
    assert re.fullmatch(r"ohwx Biscuit \w.*\w", dog) and re.fullmatch(r"ohwx [a-z ]*\bcat\b[a-z ]*", cat)

    cli("export-model", "mine", "adapter", "--format=peft")
    shutil.copy("photo.jpg", "adapter")
    monkeypatch.chdir("adapter")
    code = re.search(r"```python\n(.*)\n```", Path("README.md").read_text(), re.DOTALL)[1]
    exec(code, {})
    assert "capsteer" not in code and re.fullmatch(r"ohwx Biscuit \w.*\w\n", capsys.readouterr().out)


def test_it_calls_a_page_a_page_and_doubts_what_it_was_made_to_say(captioner, cat):
    assert re.search(r"\b(page|text)\b", captioner.caption(PHOTOS / "page.png", candidates=0).caption)
    true, false = (captioner.caption(cat, include=words, candidates=1) for words in ([], ["giraffe"]))
    assert (true.deserves_a_look, false.deserves_a_look) == (False, True)
    assert any("giraffe" in phrase for phrase in false.doubtful)
