"""Naming boxes, with a tiny random SigLIP. The starter's tests have the real one."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer

from capsteer.annotate.grounding.naming import BoxNamer, rank_families
from capsteer.annotate.grounding.settings import GroundSettings
from capsteer.common.boxes import grid_cover
from capsteer.common.errors import UserError
from capsteer.extract.detectors.siglip import Siglip
from capsteer.extract.opened import OpenedPhoto

PIXELS = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


@pytest.fixture
def namer(tiny_siglip, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: BoxNamer(GroundSettings(naming_weights=str(tiny_siglip), precision="float32"), "cpu")


def test_all_patches_and_a_text_give_the_embeddings_of_transformers(tiny_siglip):
    model = Siglip("", str(tiny_siglip), torch.device("cpu"), "float32")
    ids = AutoTokenizer.from_pretrained(tiny_siglip)(["a dog"], padding="max_length", max_length=32).input_ids
    values = (torch.from_numpy(PIXELS) / 127.5 - 1).permute(2, 0, 1)[None]
    theirs = AutoModel.from_pretrained(tiny_siglip)(input_ids=torch.tensor(ids), pixel_values=values)
    [patches] = model.patches([Image.fromarray(PIXELS)])
    whole, half = model.embed_parts(patches, grid_cover(np.array([[0, 0, 1, 1], [0, 0, 1, 0.5]]), 4))
    assert whole == pytest.approx(theirs.image_embeds[0].tolist(), abs=1e-5)
    assert half == pytest.approx(model.embed_parts(patches[:8], np.ones((1, 8)))[0], abs=1e-5)
    assert model.embed_texts(["A Dog"])[0] == pytest.approx(theirs.text_embeds[0].tolist(), abs=1e-5)


def test_a_family_has_the_sum_of_its_nouns_and_its_general_name_unless_another_is_sure():
    families, none = [["bird", "parrot", "duck"], ["cat"]], np.zeros(2)
    assert rank_families(families, np.log([0.1, 0.2, 0.3, 0.4]), none) == [
        ["bird", "duck", "parrot"],
        ["cat"],
    ]
    assert rank_families(families, np.log([0.1, 0.45, 0.05, 0.4]), none)[0] == ["parrot", "bird", "duck"]
    assert rank_families(families, np.log([0.1, 0.2, 0.3, 0.4]), np.log([1, 2]))[0] == ["cat"]


def test_a_corpus_adds_its_nouns_which_are_embedded_once(namer, tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    photo, boxes = OpenedPhoto(tmp_path / "photo.png"), np.array([[0, 0, 32, 32], [30.2, 3, 30.4, 4]])
    counts = {"theodolite": 10**18, "parrot": 3}
    ranked = namer().rank(photo, boxes, boxes, counts)
    assert [families[0] for families in ranked] == [["theodolite"]] * 2
    assert ["parrot"] not in ranked[0]
    monkeypatch.setattr(Siglip, "embed_texts", None)
    assert namer().rank(photo, boxes, boxes, counts) == ranked


def test_another_kind_of_model_is_refused(tiny_owls):
    with pytest.raises(UserError, match=r"ground\.naming_weights.* no SigLIP"):
        BoxNamer(GroundSettings(naming_weights=str(tiny_owls["owlvit"])), "cpu")
