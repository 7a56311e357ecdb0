"""CLIPScore's formulas by hand, and both kinds of model against their own classes in `transformers`."""

import json
import string

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from capsteer.evaluate.metrics.image_text import ImageText

TEXTS = {"east": [1, 0], "near east": [0.8, 0.6], "near north": [0.6, 0.8], "west": [-1, 0]}
JUDGE = ImageText(
    {"e": np.array([1, 0]), "n": np.array([0, 1])},
    lambda texts: np.array([TEXTS[text.removeprefix("A photo depicts ")] for text in texts]),
)


def test_the_score_is_two_and_a_half_cosines_and_never_negative():
    assert JUDGE.scores(["e", "n", "e"], ["near east", "near east", "west"]) == pytest.approx([2, 1.5, 0])


def test_with_references_it_is_the_harmonic_mean_with_the_closest():
    scores = JUDGE.scores_with_references(["e", "e"], ["near east", "west"], {"e": ["east", "near north"]})
    assert scores == pytest.approx([2 / (1 / 2 + 1 / 0.96), 0])


def test_a_caption_retrieves_the_closest_photo():
    assert JUDGE.retrieves(["e", "n", "n"], ["east", "near east", "near north"]).tolist() == [
        True,
        False,
        True,
    ]


def test_clipscore_is_that_of_the_models_own_processor(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pieces = [c + end for c in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, "<|startoftext|>", "<|endoftext|>"])}
    shared = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    text = {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, **shared}
    vision = {"image_size": 32, "patch_size": 8, **shared}
    torch.manual_seed(0)
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision)).eval()
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)).resize(
        (96, 64)
    )
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)(
        photo, return_tensors="pt"
    )
    with torch.no_grad():
        found = clip(**tokenizer(["A photo depicts a dog"], return_tensors="pt"), **pixels)
        cosine = float(found.image_embeds @ found.text_embeds.T)
        clip.text_projection.weight *= np.sign(cosine)  # so that the score is not cut at 0
    for part in (clip, tokenizer):
        part.save_pretrained("clip")
    photo.save("a.png")
    (tmp_path / "ours.csv").write_text("image,caption\na.png,a dog\n")
    (tmp_path / "refs.csv").write_text("image,caption\na.png,a dog\na.png,a cat\n")
    options = "ours.csv", "--references=refs.csv", "--metrics=clipscore", "--clip=clip"
    assert "--photos DIR" in cli("score", *options, code=2).err
    scores, expected = json.loads(cli("score", *options, "--photos=.", "--json").out), 2.5 * abs(cosine)
    assert scores["CLIPScore"] == pytest.approx(100 * expected, abs=0.2)
    assert scores["RefCLIPScore"] == pytest.approx(200 * expected / (expected + 1), abs=0.4)
