"""Keywords: how training draws them, and how a tiny random SmolVLM reads them."""

import re
from collections import Counter

import numpy as np
import pytest
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.text.phrases import has_phrase
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request, make_batch
from capsteer.train.data.entities import grid_features
from capsteer.train.data.keywords import INCLUDED, KeywordSampler, commonest_nouns, encode_keywords
from capsteer.train.data.proper_names import WOMEN
from capsteer.train.decode.sample import inputs_of, teacher_force
from capsteer.train.decode.search import Search, generate
from capsteer.train.model_config import ModelConfig
from capsteer.train.models.base import Captioner
from capsteer.train.models.mention_flags import flags_of, turns
from capsteer.train.objectives import CrossEntropy
from capsteer.train.optimizer import Updater
from capsteer.train.settings import PointerSettings, PointerTrainingSettings

BOXES = [np.array([[0, 0, 0.5, 0.5]]), np.array([[0.5, 0.5, 1, 1]])]
FEATURES = grid_features(np.random.default_rng(0).normal(size=(4, 16)), BOXES)


@pytest.fixture
def checkpoint(tiny_smolvlm):
    torch.manual_seed(0)
    base = str(tiny_smolvlm)
    config = ModelConfig(
        model=PointerSettings(architecture="pretrained-pointer", base=base, max_words=12, takes_words=True),
        feature_size=16,
        features=FeatureSettings(detector="smolvlm", weights=base),
        annotate=AnnotateSettings(tagger="textblob"),
        commonest_levels=[],
        words=list(SPECIAL_WORDS),
    )
    return Checkpoint.untrained(config)


def photo_of(texts, ends, keywords=()):
    tokens = list(map(words, texts))
    regions = [tuple(range(1, len(each) + 1)) for each in ends]
    tags = load_tagger("textblob")(tokens)
    levels = [()] * len(texts)
    return AnnotatedPhoto("0", texts, tokens, levels, ends, regions, [], texts, tags, list(keywords))


def batch_of(checkpoint, photo):
    return make_batch(
        [photo], {"0": FEATURES}, checkpoint.vocabulary, 12, checkpoint.device, checkpoint.codec
    )


def spelt(codec, keywords, owner=None):
    return codec.decode([piece for piece, own in keywords if owner in (None, own)]).text.removesuffix(".")


def test_keywords_are_text_whose_pieces_know_their_region(checkpoint):
    codec = checkpoint.codec
    keywords = encode_keywords(codec, ["dog", "", "red bird"], ["Oslo", "grass"])
    assert spelt(codec, keywords) == "(about dog | red bird; with Oslo | grass)"
    assert [spelt(codec, keywords, owner) for owner in (1, 2, 3, INCLUDED)] == [
        "Dog",
        "",
        "Red bird",
        "Oslo grass",
    ]
    assert spelt(codec, encode_keywords(codec, [""], ["dog"])) == "(with dog)"
    assert encode_keywords(codec, [""], []) == ()


def test_a_piece_is_owed_until_it_is_written_in_its_turn():
    # A bracket, the names of three regions, a word to include, and padding. The pointer is on the second.
    keywords = torch.tensor([[[9, -1], [9, 1], [9, 2], [9, 3], [9, INCLUDED], [0, 0]]])
    due, later = turns(keywords, torch.tensor([1]))
    written = torch.tensor([[False, True, False, False, True, False]])
    owed, for_later, done = flags_of(keywords, due, later, written)[0].tolist()
    assert (owed, for_later, done) == ([0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0])


def test_training_draws_the_captions_own_phrases_and_often_none(checkpoint):
    text = "A brown dog chases the red bird in Oslo."
    photo, codec = photo_of([text], [[3, 7]]), checkpoint.codec
    sampler = KeywordSampler.of(codec, 9, [photo])  # which leaves no room for a variant
    assert sampler(photo, 1) == sampler(photo, 1)
    seen = Counter()
    for seed in range(400):
        drawn = sampler(photo, seed)
        [keywords], [ends], [regions] = drawn.keywords, drawn.chunk_ends, drawn.regions
        assert ends == [(3, 7)[region - 1] for region in regions]
        for number, region in enumerate(regions, 1):
            assert (
                spelt(codec, keywords, number)
                in (("", "Dog", "Brown dog"), ("", "Bird", "Red bird"))[region - 1]
            )
        phrases = [each for each in re.split(r"\(about |[(; ]*with | \| |\)", spelt(codec, keywords)) if each]
        assert all(phrase in text for phrase in phrases)
        assert not any(has_phrase(a, b) for a in phrases for b in phrases if a is not b)
        seen.update([*phrases, regions, "plain" * (not keywords and not regions)])
    assert 90 < seen["plain"] < 150  # 30 % of 400, within three standard deviations
    assert all(seen[each] for each in ("Oslo", "chases", "in Oslo", "brown dog", (1,), (2,), (1, 2)))
    assert photo.regions == [(1, 2)]


def test_a_proper_name_is_learned_only_when_it_is_asked_for(checkpoint):
    photo, codec = photo_of(["A young woman holds a cat ."], [[3, 6]]), checkpoint.codec
    photo.levels = [(2, 3)]
    sampler, kinds = KeywordSampler.of(codec, 12, [photo]), Counter()
    for drawn in (sampler(photo, seed) for seed in range(300)):
        [text], [tokens] = drawn.texts, drawn.tokens
        assert tokens == words(text)
        assert all(tokens[end - 1] == "cat" or tokens[end] == "holds" for end in drawn.chunk_ends[0])
        if text != photo.texts[0]:
            match = re.fullmatch(
                r"(?P<person>.+) holds a cat \.|A young woman holds a cat \w\w (?P<place>.+)\.", text
            )
            assert match[match.lastgroup] in spelt(codec, drawn.keywords[0])
            assert not match["person"] or match["person"] in WOMEN
            assert drawn.levels == [(-1, -1)]
            kinds[match.lastgroup] += 1
    assert min(kinds["person"], kinds["place"]) > 5


def test_a_corpus_has_the_nouns_of_its_single_things():
    photo = photo_of(["A dog chases two birds.", "The dog and a boy in a park."], [[2, 5], [2, 5]])
    assert commonest_nouns([photo], "textblob") == {"dog": 2, "boy": 1}


def test_one_pass_equals_single_steps_and_padding_changes_nothing(checkpoint):
    model, codec = checkpoint.model, checkpoint.codec
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    asked = [(["dog", "cat"], ["park"]), ([], []), ([], ["a red bird", "Dog"])]
    texts = ["A dog and a cat in a park.", "A cat.", "Dog with a red bird."]
    batch = batch_of(
        checkpoint, photo_of(texts, [[2, 5], [], []], [encode_keywords(codec, *a) for a in asked])
    )
    memory = model.encode(batch.features, batch.mask)
    context = model.condition(memory, batch.requests)
    together = teacher_force(model, context, batch.tokens)
    torch.testing.assert_close(
        together, Captioner.forward(model, context, inputs_of(batch.tokens)), atol=1e-4, rtol=0
    )
    for row, each in enumerate(asked):
        own = batch.requests.pick(torch.tensor([row]))
        own = own._replace(keywords=own.keywords[:, : len(encode_keywords(codec, *each))])
        alone = teacher_force(model, model.condition(memory, own), batch.tokens[[row]])
        torch.testing.assert_close(alone[0], together[row], atol=1e-4, rtol=0)


def test_a_batch_without_keywords_reaches_every_weight(checkpoint):
    model = checkpoint.model
    loss, _ = CrossEntropy(PointerTrainingSettings())(
        model, batch_of(checkpoint, photo_of(["A cat."], [[2]]))
    )
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss, list(model.parameters())))


def test_it_learns_to_say_its_keywords_with_no_constraint_on_the_search(checkpoint):
    nouns = ["dog", "cat", "bird"]
    keywords = [encode_keywords(checkpoint.codec, [], [noun]) for noun in nouns]
    texts = [f"A {noun} sits." for noun in nouns]
    batch = batch_of(checkpoint, photo_of(texts, [[]] * 3, keywords))
    settings = PointerTrainingSettings(precision="float32")
    update = Updater(checkpoint.model, CrossEntropy(settings), settings)
    for _ in range(100):
        update(batch, 0.01)
    asked = [Request((), (), each) for each in keywords]
    assert [each.text for each in generate(checkpoint, [FEATURES], [asked], Search(1, "float32"))] == texts
