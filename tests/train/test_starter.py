"""The starter, with its real base model."""

from importlib.resources import files

from capsteer.pipeline.api import load_captioner
from capsteer.train.model_card import ModelCard
from capsteer.train.settings import model_folder


def test_it_is_small_and_names_its_base_and_its_data():
    folder = model_folder("starter")
    assert sum(file.stat().st_size for file in folder.iterdir()) < 5e6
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
