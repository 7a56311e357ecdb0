"""The starter, with its real base model."""

from importlib.resources import files

import pytest
from safetensors.torch import load_file

from capsteer.common.errors import UserError
from capsteer.pipeline.api import load_captioner
from capsteer.pipeline.runs.export import export_model
from capsteer.train.model_card import ModelCard
from capsteer.train.settings import model_folder


def test_it_is_small_and_names_its_base_and_its_data():
    folder = model_folder("starter")
    assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 5e6
    card = ModelCard.load(folder)
    assert card.model.base == "HuggingFaceTB/SmolVLM-256M-Instruct"
    assert len(card.model.revision) == 40
    assert "Flickr8k" in card.trained_on
    assert "non-commercial" in card.trained_on


def test_it_writes_a_sentence_of_the_size_asked_for():
    result = load_captioner("starter", "cpu").caption(
        files("skimage.data") / "chelsea.png", words=7, max_chars=45
    )
    assert "cat" in result.caption
    assert len(result.caption.split()) == 7
    assert len(result.caption) <= 45
    assert (result.caption[0].isupper(), result.caption[-1]) == (True, ".")


def test_it_finds_things_by_name_and_refuses_what_is_not_there():
    captioner, photo = load_captioner("starter", "cpu"), files("skimage.data") / "astronaut.png"
    person, flag = captioner.caption(photo, regions=["the woman", "a flag"]).chunks[:2]
    assert "woman" in person.text
    [(_, _, right, _)] = flag.boxes
    assert right < 256  # the flag is at the photo's left edge
    with pytest.raises(UserError, match="does not find 'a giraffe'"):
        captioner.caption(photo, regions=["a giraffe"])


def test_an_export_of_its_pointer_has_the_weights_that_the_two_share(tmp_path):
    export_model(model_folder("starter-pointer"), tmp_path / "whole")
    plain, whole = (
        load_file(each / "model.safetensors") for each in (model_folder("starter"), tmp_path / "whole")
    )
    assert plain.keys() < whole.keys()
