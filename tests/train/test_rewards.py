"""The weighted list of rewards, with values worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.vocabulary import END, PAD, SPECIAL_WORDS
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import make_batch
from capsteer.train.model_config import ModelConfig
from capsteer.train.rewards import MatchReward, SampleScorer, WeightedReward, rewards_for
from capsteer.train.settings import ModelSettings, PolicySettings

DOG, CAT, RUNS, THE = 5, 6, 7, 8
REFERENCES = {"dog.jpg": ["dog", "runs"], "cat.jpg": ["cat"]}
FREQUENCIES = DocumentFrequencies.count([[[DOG, RUNS, END]], [[CAT, END]]])


@pytest.fixture
def checkpoint():
    config = ModelConfig(
        model=ModelSettings(architecture="updown", width=4, controls=[]),
        feature_size=1,
        features=FeatureSettings(),
        annotate=AnnotateSettings(tagger="textblob"),
        commonest_levels=[],
        words=[*SPECIAL_WORDS, "dog", "cat", "runs", "the"],
    )
    return Checkpoint.untrained(config)


@pytest.fixture
def score(checkpoint):
    """Scores four samples: two of the dog's photo, and then two of the cat's."""
    photos = [AnnotatedPhoto(name, [f"{name}#0"], [words], [()]) for name, words in REFERENCES.items()]
    features = dict.fromkeys(REFERENCES, np.ones((1, 1)))
    batch = make_batch(photos, features, checkpoint.vocabulary, 5, checkpoint.device).repeat(2)

    def scores_of(samples, rewards):
        tokens = torch.tensor([[*row, *[PAD] * (6 - len(row))] for row in samples])
        return SampleScorer(checkpoint.codec, checkpoint.controls, rewards)(tokens, batch)

    return scores_of


def names_its_photo(texts, batch):
    """The whole of a new reward: 1 for a caption that has its photo's name."""
    names = [batch.image_ids[row].removesuffix(".jpg") for row in batch.requests.photo]
    return [name in text.text for name, text in zip(names, texts, strict=True)]


def test_a_new_reward_is_one_function_and_one_line(checkpoint, score):
    rewards = rewards_for(PolicySettings(), checkpoint, FREQUENCIES)
    samples = [[DOG, RUNS, END], [CAT, END], [DOG, RUNS, END], [CAT, END]]
    # With its end token, a copy of "dog runs" matches in three of CIDEr-D's four orders, and "cat" in two.
    assert score(samples, rewards).reward.tolist() == pytest.approx([7.5, 0, 0, 5])

    rewards.append(WeightedReward(names_its_photo, 2, logged_as="named"))
    scores = score(samples, rewards)
    assert scores.reward.tolist() == pytest.approx([7.5 + 2, 0, 0, 5 + 2])
    assert scores.logged == pytest.approx({"reward": 100 * 12.5 / 4, "named": 50})


def test_a_reward_without_weight_is_not_computed(score):
    unused = WeightedReward(lambda *_: pytest.fail("It was computed."), 0)
    assert score([[CAT, END]] * 4, [unused, WeightedReward(names_its_photo)]).reward.tolist() == [0, 0, 1, 1]


def test_the_fluency_weight_charges_for_a_bad_ending_and_for_a_repeat(checkpoint, score):
    samples = [[DOG, RUNS, END], [DOG, THE, END], [*[DOG] * 4, END], [*[DOG] * 4, THE, END]]
    plain, charged = (
        score(samples, rewards_for(PolicySettings(fluency_weight=weight), checkpoint, FREQUENCIES))
        for weight in (0, 0.5)
    )
    assert (plain.reward - charged.reward).tolist() == pytest.approx([0, 0.5, 0.5, 1], abs=1e-5)
    assert charged.logged == plain.logged == pytest.approx({"reward": 100 * plain.reward.mean().item()})


def test_a_sample_that_ran_out_of_steps_does_not_match_the_end(checkpoint, score):
    cider, _ = rewards_for(PolicySettings(), checkpoint, FREQUENCIES)
    rewards = [WeightedReward(replace(cider.reward, length_term=False))]
    # "cat" alone matches in one order. The end token is in every document, so it has no weight there.
    assert score([[CAT], [CAT], [CAT], [CAT, END]], rewards).reward.tolist() == pytest.approx([0, 0, 2.5, 5])


def test_the_checker_sees_each_samples_own_photo(checkpoint, score):
    def checker(photos, texts):
        return photos[:, 0] * [len(text.split()) for text in texts]

    match = MatchReward(checker, {"dog.jpg": np.array([1]), "cat.jpg": np.array([10])}, 0.5)
    _, _, weighted = rewards_for(PolicySettings(), checkpoint, FREQUENCIES, match)
    assert score([[DOG, END], [DOG, RUNS, END]] * 2, [weighted]).reward.tolist() == [0.5, 1, 5, 10]


def test_the_anchor_is_the_log_probability_per_token_under_the_weights_at_the_start(checkpoint, score):
    output = checkpoint.model.output
    output.weight.data.zero_()
    output.bias.data.fill_(-1e4)[[END, DOG, CAT]] = torch.tensor([1 / 2, 3 / 8, 1 / 8]).log()
    anchor = rewards_for(PolicySettings(anchor_weight=1), checkpoint, FREQUENCIES)[-1]
    output.bias.data.zero_()
    expected = [np.log(3 / 16) / 2, np.log(1 / 128) / 3] * 2
    assert score([[DOG, END], [CAT, CAT, END]] * 2, [anchor]).reward.tolist() == pytest.approx(expected)
