"""The edits that make a caption of a draft, and the search that meets a wording."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS, Sentence
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request
from capsteer.train.data.entities import grid_features
from capsteer.train.decode.beam import _allocate
from capsteer.train.decode.search import Limits, Search, generate
from capsteer.train.decode.wording import Call, Wording
from capsteer.train.model_config import ModelConfig
from capsteer.train.settings import ModelSettings

REX = Call("dog", "Rex", True)


def draft(text, *ends):
    sentence = Sentence(words(text), list(ends))
    sentence.text = text
    return sentence


@pytest.mark.parametrize(
    ("wording", "written", "caption"),
    [
        (Wording(calls=(REX,)), "A dog runs.", "Rex runs."),
        (Wording(calls=(REX,)), "A large black and white dog runs.", "Rex runs."),
        (Wording(calls=(REX,)), "A man walking his small, wet dog.", "A man walking Rex."),
        (Wording(calls=(REX,)), "A man and dog on a boat.", "A man and Rex on a boat."),
        (Wording(calls=(REX,)), "A ball on the dog's bed.", "A ball on Rex's bed."),
        (Wording(calls=(REX,)), "A dogged runner.", "A dogged runner."),
        (Wording(calls=(Call("dog", "my dog Rex", True),)), "A dog runs.", "My dog Rex runs."),
        (
            Wording(calls=(Call("teddy bear", "Bo", True),)),
            "A girl with a brown teddy bear.",
            "A girl with Bo.",
        ),
        (Wording(calls=(REX, Call("cat", "Tom", True))), "A dog chasing a cat.", "Rex chasing Tom."),
        (Wording(opening="a photo of", calls=(REX,)), "A photo of a dog.", "a photo of Rex."),
        (Wording(opening="A dog called", calls=(REX,)), "A dog called a dog.", "A dog called Rex."),
        (Wording(label="Photo:"), "A dog.", "Photo: A dog."),
        (Wording(label="ohwx,"), "A dog.", "ohwx, a dog."),
        (
            Wording(include=("object", "one way")),
            "A object on a one way street.",
            "An object on a one way street.",
        ),
        (Wording(names=("van", "van")), "A van and a van on a road.", "A van and another van on a road."),
        (Wording(label="sks"), "A dog.", "sks a dog."),
        (Wording(label="ohwx,", calls=(REX,)), "A dog runs.", "ohwx, Rex runs."),
        (Wording(label="ohwx,", include=("Oslo",)), "Oslo at night.", "ohwx, Oslo at night."),
    ],
)
def test_a_draft_becomes_the_caption(wording, written, caption):
    edited = wording.edit(draft(written))
    assert (edited.text, edited.words) == (caption, words(caption))


def test_chunks_keep_their_words_through_the_edits():
    edited = Wording(label="Our trip:", calls=(REX,)).edit(draft("A boy and a big dog in a boat.", 2, 6, 9))
    assert list(map(" ".join, edited.chunks())) == ["our trip a boy", "and rex", "in a boat", ""]


@pytest.mark.parametrize(
    ("wording", "written", "missed"),
    [
        (Wording(include=("ball", "Dogs")), draft("A dog."), {"include": ["ball"]}),
        (Wording(include=("brown",), calls=(REX,)), draft("A brown dog."), {"include": ["brown"]}),
        (Wording(avoid=("man", "cat")), draft("Two men catch it."), {"avoid": ["man"]}),
        (Wording(opening="A cat"), draft("A caterpillar."), {"prefix": ["A cat"]}),
        (Wording(opening="A photo of"), draft("A photo of."), {"prefix": ["A photo of"]}),
        (Wording(calls=(REX,), names=("toy",)), draft("A toy dog.", 3), {"regions": ["toy"]}),
        (Wording(calls=(REX,), names=("wet dog",)), draft("A wet dog.", 3), {}),
        (Wording(calls=(REX,)), draft("A cat."), {"call": ["dog"]}),
        (Wording(calls=(REX,)), draft("A dog bed."), {"call": ["dog"]}),
        (Wording(calls=(REX,)), draft("A dog that runs."), {"call": ["dog"]}),
        (Wording(calls=(REX,)), draft("A dog runs."), {}),
        (Wording(calls=(REX,)), draft("Two dogs."), {"call": ["dog"]}),
        (Wording(calls=(REX,)), draft("A dog and another dog."), {"call": ["dog"]}),
        (Wording(calls=(Call("dog", "Rex", False),)), draft("A cat."), {}),
        (
            Wording(names=("ball", "", "dog")),
            draft("A dog with a ball.", 2, 3, 5),
            {"regions": ["ball", "dog"]},
        ),
        (Wording(names=("dog", "", "ball")), draft("A dog with a ball.", 2, 3, 5), {}),
    ],
)
def test_what_a_draft_has_missed(wording, written, missed):
    assert wording.missed(written) == missed


def test_a_beam_keeps_the_likeliest_step_and_the_likeliest_of_each_greater_progress():
    progress = {10: 0, 11: 0, 12: 0, 13: 1, 14: 1, 15: 0.5, 16: 2}
    assert _allocate(progress, 3) == [10, 13, 16]
    assert _allocate(progress, 5) == [10, 11, 13, 16, 14]


@pytest.fixture(scope="module")
def write(tiny_smolvlm):
    """Writes captions with a random model, which aims at nothing. So whatever is met is the search's work."""
    torch.manual_seed(0)
    config = ModelConfig(
        model=ModelSettings(
            architecture="pretrained-regions", base=str(tiny_smolvlm), controls=[], max_words=14
        ),
        feature_size=16,
        features=FeatureSettings(detector="smolvlm", weights=str(tiny_smolvlm)),
        annotate=AnnotateSettings(tagger="textblob"),
        commonest_levels=[],
        words=list(SPECIAL_WORDS),
    )
    checkpoint = Checkpoint.untrained(config)
    model = checkpoint.model
    model.output.bias.data[0] += 60  # so that it ends soon
    logits = model.logits
    # It prefers whole words, as any trained model does.
    model.logits = lambda outputs: logits(outputs) + 4 * checkpoint.codec.word_counts
    features = grid_features(
        np.random.default_rng(0).normal(size=(4, 16)), [np.array([[0, 0, 0.5, 0.5]])] * 2
    )

    def captions(*wordings, limits=None):
        asked = [Request((), tuple(range(1, len(each.names) + 1))) for each in wordings]
        search = Search(2, "float32", True, False, True, limits, frozenset())
        return [
            w.edit(d)
            for w, d in zip(
                wordings, generate(checkpoint, [features], [asked], search, wordings), strict=True
            )
        ]

    return captions


def says(text, word):
    return bool(re.search(rf"(?<![^\W_]){word}(e?s)?(?![^\W_])", text, re.IGNORECASE))


@settings(max_examples=10)
@given(
    include=st.lists(
        st.sampled_from(["Zürich", "park", "red bird", "Bora Bora", "2019"]), max_size=2, unique=True
    ),
    opening=st.sampled_from(["", "A photo of", "ohwx"]),
    names=st.sampled_from([(), ("cat", "zebra"), ("", "bench")]),
    calls=st.sampled_from([(), (REX,)]),
)
def test_the_search_alone_meets_any_mix_of_words(write, include, opening, names, calls):
    [plain] = write(Wording())
    avoid = tuple(word for word in plain.words if len(word) > 2 and not says(f"{include}{names}dog", word))
    [caption] = write(Wording(tuple(include), avoid, opening, "", calls, names))
    assert caption.text.startswith(opening)
    assert all(says(caption.text, phrase) for phrase in include)
    assert not any(says(caption.text, word) for word in avoid)
    assert not calls or (says(caption.text, "Rex") and not says(caption.text, "dog"))
    assert all(
        says(" ".join(chunk), name) for chunk, name in zip(caption.chunks(), names, strict=False) if name
    )


def test_a_word_that_the_model_wants_is_avoided(write):
    [plain] = write(Wording())
    [other] = write(Wording(avoid=(plain.words[0],)))
    assert other.words
    assert not says(other.text, plain.words[0])


def test_a_word_may_begin_with_one_that_is_avoided(write):
    [caption] = write(Wording(include=("catalogue",), avoid=("cat",)))
    assert says(caption.text, "catalogue")


def test_a_name_may_begin_with_that_of_a_later_region(write):
    [caption] = write(Wording(names=("catalogue", "cat")))
    assert [
        says(" ".join(chunk), name)
        for chunk, name in zip(caption.chunks(), ("catalogue", "cat"), strict=False)
    ] == [True] * 2


def test_each_caption_of_a_batch_has_its_own_words(write):
    first, second = write(Wording(include=("Oslo",)), Wording(include=("Lima",)))
    assert [says(each.text, town) for each in (first, second) for town in ("Oslo", "Lima")] == [1, 0, 0, 1]


def test_a_label_counts_among_the_words(write):
    [caption] = write(Wording(label="Our summer trip:", include=("Oslo",)), limits=Limits(6, 6))
    assert caption.text.startswith("Our summer trip: ")
    assert len(caption.text.split()) == 6
