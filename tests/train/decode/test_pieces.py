"""Bans and rewards count whole words, also for a model that writes pieces of them."""

from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.vocabulary import END, SPECIAL_WORDS, Vocabulary
from capsteer.train.data.codec import FIRST_PIECE, PieceCodec
from capsteer.train.decode.constraints import Hypothesis
from capsteer.train.decode.search import NoRepeats
from capsteer.train.rewards import CiderReward, SampleScorer, WeightedReward

PIECES = '_in|_New|_new|_York|_YORK|_Y|_y|ork|ellow|_Yorkshire|_"|York|,|_a|_zebra|_tractor|_dog'


@pytest.fixture
def codec():
    pieces = PIECES.replace("_", "Ġ").split("|")
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    return PieceCodec(tokenizer, len(pieces))


def ids(pieces):
    return [FIRST_PIECE + PIECES.split("|").index(piece) for piece in pieces.split()]


@pytest.mark.parametrize(
    ("written", "banned"),
    [
        ("_in _New", "_York _YORK _New _new"),
        ("_in _new _y", "ork _y _Y"),
        ("_in _New _Y", "ork _y _Y"),
        ('_in _New _"', "York _York _YORK _New _new"),
        ("_a _New", "_New _new"),
        ("_a _zebra ,", "_zebra"),
        ("_a _zebra , _a", "_a _zebra"),
        ("_a _y ellow , _y", "ellow _y _Y"),
    ],
)
def test_exactly_the_pieces_that_complete_a_repeated_trigram_or_a_loop_are_banned(codec, written, banned):
    state = Hypothesis(0, tuple(ids(f"_in _New _York , {written}")))
    assert set(NoRepeats(codec).banned(state)) == set(ids(banned))


def test_rare_words_differ_in_the_reward_against_a_samples_own_reference(codec):
    vocabulary = Vocabulary([*SPECIAL_WORDS, "a", "dog"])
    frequencies = DocumentFrequencies.count([[vocabulary.encode(["a", "dog"])], [vocabulary.encode(["dog"])]])
    controls = Controls.from_settings(AnnotateSettings(tagger="textblob"), [])
    cider = CiderReward(vocabulary, frequencies, own_reference=True, codec=codec)
    score = SampleScorer(codec, controls, [WeightedReward(cider)])
    zebra, tractor = ([*ids(f"_a {word}"), END] for word in ("_zebra", "_tractor"))
    batch = SimpleNamespace(
        tokens=torch.tensor([zebra] * 2), requests=SimpleNamespace(levels=torch.zeros(2, 0))
    )
    # A copy matches in three of the four orders. The other shares "a" alone, which is half of the weight of
    # its single words, since the end token is in every document.
    assert score(torch.tensor([zebra, tractor]), batch).reward.tolist() == pytest.approx([7.5, 1.25])
