"""The pretrained captioner's mathematics, on a tiny random SmolVLM. The reference is transformers."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from PIL import Image
from tokenizers import Tokenizer

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import END, PAD, SPECIAL_WORDS, UNKNOWN, Vocabulary
from capsteer.extract.detectors.registry import detect_one, load_detector
from capsteer.extract.detectors.smolvlm import load_smolvlm
from capsteer.extract.settings import FeatureSettings
from capsteer.train import objectives
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request, make_batch
from capsteer.train.data.codec import FIRST_PIECE, WordCodec
from capsteer.train.decode.beam import beam_search
from capsteer.train.decode.constraints import TextConstraint
from capsteer.train.decode.rules import Rules
from capsteer.train.decode.sample import inputs_of, sample, teacher_force
from capsteer.train.decode.search import Limits, Search, generate
from capsteer.train.model_config import ModelConfig
from capsteer.train.models import vision_language
from capsteer.train.models.base import Captioner
from capsteer.train.models.pretrained import PretrainedCaptioner
from capsteer.train.models.vision_language import (
    ADAPTED,
    AFTER_PHOTO,
    BEFORE_PHOTO,
    END_OF_PHOTO,
    END_OF_TURN,
)
from capsteer.train.objectives import CrossEntropy, Reinforce, SelfAnnotated
from capsteer.train.rewards import CiderReward, SampleScorer, WeightedReward, rewards_for
from capsteer.train.settings import CrossEntropySettings, ModelSettings, PolicySettings

TEXTS = [
    ["A dog is running.", "the man 's cat , sitting"],
    ["Two zebras"],
    ["A red bird sits in a park!", "a cat"],
]
VOCABULARY = Vocabulary([*SPECIAL_WORDS, *sorted({w for texts in TEXTS for t in texts for w in words(t)})])
FEATURES = dict(zip("012", np.random.default_rng(0).normal(size=(3, 4, 16)).astype(np.float16), strict=True))
MAX_WORDS = 8


def untrained(base):
    torch.manual_seed(0)
    config = ModelConfig(
        model=ModelSettings(architecture="pretrained", base=str(base), rank=2, max_words=MAX_WORDS),
        feature_size=16,
        features=FeatureSettings(detector="smolvlm", weights=str(base)),
        annotate=AnnotateSettings(tagger="textblob", length_edges=[2, 4]),
        commonest_levels=[1, 0],
        words=VOCABULARY.words,
    )
    return Checkpoint.untrained(config)


@pytest.fixture
def checkpoint(tiny_smolvlm):
    """A captioner in which every trained weight matters."""
    made = untrained(tiny_smolvlm)
    for weight in made.model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return made


def batch_for(checkpoint, texts=TEXTS):
    photos = []
    for number, of_photo in enumerate(texts):
        tokens = list(map(words, of_photo))
        levels = list(map(tuple, checkpoint.controls.label(tokens).tolist()))
        photos.append(AnnotatedPhoto(str(number), of_photo, tokens, levels, texts=of_photo))
    return make_batch(photos, FEATURES, VOCABULARY, MAX_WORDS, checkpoint.device, checkpoint.codec)


def context_of(model, batch):
    return model.condition(model.encode(batch.features, batch.mask), batch.requests)


def gradients(model, loss):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])


def prompt_ids(base, caption):
    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
    return torch.tensor([tokenizer.encode(BEFORE_PHOTO + 4 * "<image>" + AFTER_PHOTO + caption).ids])


def test_a_search_in_bfloat16_gets_the_pieces_logits_unrounded(checkpoint):
    base = checkpoint.model.base
    outputs = 20 * torch.randn(3, base.width)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = checkpoint.model.logits(outputs)[:, FIRST_PIECE:]
    others = torch.arange(found.shape[1]) != base.stop_piece
    torch.testing.assert_close(found[:, others], (outputs @ base.head.weight.T)[:, others])


def test_from_pixels_to_logits_an_untrained_captioner_is_the_base_model(tiny_smolvlm):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    checkpoint = untrained(tiny_smolvlm)
    settings = checkpoint.config.features.model_copy(update={"precision": "float32"})
    regions = detect_one(load_detector(settings, "cpu"), Image.fromarray(pixels))
    assert regions.boxes.tolist() == [[0, 0, 16, 16], [16, 0, 32, 16], [0, 16, 16, 32], [16, 16, 32, 32]]

    batch = batch_for(checkpoint, [["A dog is running."]])
    batch = replace(batch, features=torch.from_numpy(regions.features)[None])
    ours = checkpoint.model.logits(
        teacher_force(checkpoint.model, context_of(checkpoint.model, batch), batch.tokens)
    )
    values = (torch.from_numpy(pixels) / 127.5 - 1).permute(2, 0, 1)[None, None]
    ids = prompt_ids(tiny_smolvlm, " A dog is running.")
    theirs = load_smolvlm("", str(tiny_smolvlm))(input_ids=ids[:, :-1], pixel_values=values).logits[0, -5:]
    stop = ids[0, -1]
    torch.testing.assert_close(ours[0, :, END], theirs[:, stop], atol=5e-3, rtol=0)
    theirs[:, stop] -= 3
    torch.testing.assert_close(ours[0, :, FIRST_PIECE:], theirs, atol=5e-3, rtol=0)


@torch.no_grad()
def test_a_photo_alone_keeps_its_prefix_and_gives_what_it_does_in_a_batch(checkpoint, monkeypatch):
    model, batch = checkpoint.model.eval(), batch_for(checkpoint)
    together = teacher_force(model, context_of(model, batch), batch.tokens)
    monkeypatch.setattr(model.base, "_run_prefix", None)  # none is computed again
    for photo in (0, 0, 2, 0):
        rows = (batch.requests.photo == photo).nonzero()[:, 0]
        memory = model.encode(batch.features[[photo]], batch.mask[[photo]])
        context = model.condition(memory, batch.requests.pick(rows)._replace(photo=torch.zeros_like(rows)))
        alone = teacher_force(model, context, batch.tokens[rows])
        torch.testing.assert_close(alone, together[rows], atol=1e-4, rtol=1e-4)


def test_questions_that_share_their_photos_prefixes_get_the_base_models_answers(
    checkpoint, tiny_smolvlm, monkeypatch
):
    monkeypatch.setattr(vision_language, "ANSWERS", (" dog", " cat"))  # which have pieces of their own
    asked = {"Is there a dog in the image?": "dog", "Are there two red cats in the image?": "two red cats"}
    pairs = [(FEATURES[photo], question) for photo in "2021" for question in asked][1:]
    network = load_smolvlm("", str(tiny_smolvlm))
    encode = Tokenizer.from_file(str(tiny_smolvlm / "tokenizer.json")).encode
    yes, no = (encode(answer).ids for answer in (" dog", " cat"))
    assert yes[0] != no[0]
    theirs = []
    for features, question in pairs:
        ids = torch.tensor([encode(BEFORE_PHOTO + 4 * "<image>" + END_OF_PHOTO + question + END_OF_TURN).ids])
        embedded = network.get_input_embeddings()(ids)
        embedded[ids == 1] = torch.tensor(features).float()
        logits = network(inputs_embeds=embedded).logits[0, -1]
        theirs.append(float(logits[yes[0]] - logits[no[0]]))
    ours = checkpoint.model.odds_of([(features, asked[question]) for features, question in pairs])
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_on_a_gpus_path_sat_and_search_stop_within_8_steps_of_the_longest_caption(checkpoint, monkeypatch):
    model, batch, longest = checkpoint.model, batch_for(checkpoint), []
    model.output.bias.data[0] += 40  # so that captions end, at various lengths

    def as_on_a_gpu(*arguments, **options):
        tokens, outputs = sample(*arguments, **options, skip_ended=False)
        assert tokens.shape[1] == 804  # the steps that it may take
        longest.append(int((tokens != PAD).sum(1).max()))
        return tokens, outputs

    monkeypatch.setattr(objectives, "sample", as_on_a_gpu)
    with mock.patch.object(model, "step", wraps=model.step) as step:
        SelfAnnotated(scorer_of(checkpoint, batch), 200, samples=3)(model, batch)
        assert 1 < longest[0] <= step.call_count <= longest[0] + 8 < 100

        step.reset_mock()
        context = context_of(model.eval(), batch)  # a search has one path for all devices
        rules = Rules.of(model, context, 200)
        # A random model would go on with its first word for ever, so each piece has to begin one.
        unwritten = (rules.word_counts == 0).index_fill(0, torch.tensor(END), False)
        rules = replace(rules, fewest=3 * rules.fewest, unwritten=unwritten)
        written = int((beam_search(model, context, rules, 2) != PAD).sum(1).max())
        assert 3 < written <= step.call_count <= written + 8 < 100


def test_the_adapters_are_pefts_on_the_caption_and_off_on_the_prefix(tiny_smolvlm):
    checkpoint = untrained(tiny_smolvlm)
    model = checkpoint.model
    for weight in model.decoder.parameters():
        weight.data.normal_(std=0.3)
    batch = batch_for(checkpoint, [["A dog is running."]])
    ours = teacher_force(model, context_of(model, batch), batch.tokens)[0]

    decoder = load_smolvlm("", str(tiny_smolvlm)).model.text_model
    ids = prompt_ids(tiny_smolvlm, " A dog is running")
    embedded = decoder.embed_tokens(ids)
    embedded[ids == 1] = batch.features[0].float()
    cache = decoder(inputs_embeds=embedded[:, :-5], use_cache=True).past_key_values
    inject_adapter_in_model(LoraConfig(r=2, lora_alpha=2, target_modules=ADAPTED), decoder)
    assert not decoder.load_state_dict(model.decoder.state_dict(), strict=False).unexpected_keys
    theirs = decoder(inputs_embeds=embedded[:, -5:], past_key_values=cache).last_hidden_state[0]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_one_pass_equals_single_steps_and_plain_layers_in_outputs_and_gradients(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    plain = PretrainedCaptioner(checkpoint.config.model, 16, 0, [3, 5])
    plain.load_state_dict(model.state_dict())
    plain.length_levels = model.length_levels
    at_once = teacher_force(model, context_of(model, batch), batch.tokens)
    in_steps = Captioner.forward(plain, context_of(plain, batch), inputs_of(batch.tokens))
    torch.testing.assert_close(at_once, in_steps, atol=1e-4, rtol=0)
    ours, theirs = (gradients(m, m.logits(o).sin().sum()) for m, o in ((model, at_once), (plain, in_steps)))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_caption_does_not_depend_on_those_that_share_its_prefix(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    together = teacher_force(model, context_of(model, batch), batch.tokens)
    for row, photo in enumerate(batch.requests.photo.tolist()):
        requests = batch.requests.pick(torch.tensor([row]))._replace(photo=torch.tensor([0]))
        context = model.condition(model.encode(batch.features[photo : photo + 1], None), requests)
        alone = teacher_force(model, context, batch.tokens[row : row + 1])
        torch.testing.assert_close(alone[0], together[row], atol=1e-4, rtol=0)


def test_the_countdown_starts_from_the_levels_bounds_or_the_references_words(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    context = context_of(model, batch)
    assert context.bounds.tolist() == [[3, 4], [5, 8], [1, 2], [5, 8], [1, 2]]
    hints = {tuple(model.for_references(context, batch.tokens).bounds[3].tolist()) for _ in range(40)}
    assert hints == {(5, 8), (7, 8), (5, 7), (7, 7)}


def test_the_codec_writes_sentences_and_counts_words_and_not_pieces(checkpoint):
    codec = checkpoint.codec
    texts = {
        "the man 's cat , sitting": ("The man's cat, sitting.", 5),
        'two zebras ( 25 kg ) do n\'t say " café " !': ('Two zebras (25 kg) don\'t say "café"!', 8),
        "A dog.\nIt cannot run": ("A dog. It cannot run.", None),
        "<image> <end_of_utterance>": ("<image> <end_of_utterance>.", None),
    }
    for text, (sentence, count) in texts.items():
        ids = codec.encode(AnnotatedPhoto("", texts=[text]), 0)
        assert codec.decode(ids).text == sentence
        assert codec.decode(ids).words == words(text)
        assert not codec.unwritten[ids].any()
        assert count is None or codec.word_counts[ids].sum() == count < len(ids)


def test_a_beam_of_one_follows_the_likeliest_allowed_piece(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    context = context_of(model, batch)
    rules = Rules.of(model, context, MAX_WORDS)
    found = beam_search(model, context, rules, 1)
    coldest, _ = sample(model, context, rules, temperature=1e-4)
    assert found[:, :-1].equal(coldest[:, :-1])  # at its last step a search must end
    assert ((found == END).sum(1) == 1).all()


def test_samples_keep_to_their_bounds_in_words(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint).repeat(10)
    context = context_of(model, batch)
    tokens, _ = sample(model, context, Rules.of(model, context, 2))
    assert set(checkpoint.codec.word_counts[tokens].sum(1).tolist()) <= {0, 1, 2}
    assert (tokens != PAD).sum(1).max() > 3
    assert not checkpoint.codec.unwritten[tokens[tokens != PAD]].any()


def scorer_of(checkpoint, batch, **settings):
    rewards = rewards_for(PolicySettings(**settings), checkpoint, DocumentFrequencies.count(batch.references))
    return SampleScorer(checkpoint.codec, checkpoint.controls, rewards)


def test_rewards_and_levels_are_those_of_the_words(checkpoint):
    batch = batch_for(checkpoint)
    by_piece = scorer_of(checkpoint, batch)(batch.tokens, batch)
    in_words = make_batch(
        [AnnotatedPhoto(str(n), t, list(map(words, t)), [(0, 0)] * len(t)) for n, t in enumerate(TEXTS)],
        FEATURES, VOCABULARY, MAX_WORDS, checkpoint.device,
    )  # fmt: skip
    cider = WeightedReward(CiderReward(VOCABULARY, DocumentFrequencies.count(batch.references)))
    by_word = SampleScorer(WordCodec(VOCABULARY), checkpoint.controls, [cider])(in_words.tokens, in_words)
    assert by_piece.reward.tolist() == by_word.reward.tolist()
    assert by_piece.reward.min() > 1
    assert by_piece.levels.equal(batch.requests.levels)


def test_a_word_outside_the_vocabulary_matches_no_rare_word(checkpoint):
    batch = replace(batch_for(checkpoint, [["Unheard"], ["cat"]]), references=[[[UNKNOWN]], [[9]]])
    assert scorer_of(checkpoint, batch)(batch.tokens, batch).reward[0] == 0


@pytest.mark.parametrize("objective", [Reinforce, SelfAnnotated])
def test_scoring_samples_again_gives_the_gradient_of_drawing_them(checkpoint, objective):
    model, batch = checkpoint.model, replace(batch_for(checkpoint), seeds=[1, 2, 3])
    step = objective(scorer_of(checkpoint, batch, fluency_weight=1), 3, samples=3)
    again, _ = step(model, batch)
    model.samples_with_gradients = True
    drawn, _ = step(model, batch)
    ours, theirs = gradients(model, again), gradients(model, drawn)
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_objective_reaches_every_weight_in_bfloat16(checkpoint, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    model = checkpoint.model.to(device)
    batch = batch_for(checkpoint)
    scorer = scorer_of(checkpoint, batch)
    for objective in (CrossEntropy(CrossEntropySettings()), Reinforce(scorer, 3), SelfAnnotated(scorer, 3)):
        with torch.autocast(device, torch.bfloat16):
            loss, _ = objective(model, batch, 6)
        assert gradients(model, loss).isfinite().all()


def test_a_saved_model_holds_only_what_is_trained(checkpoint, tmp_path):
    weights = checkpoint.model.state_dict()
    kinds = {"lora" if ".lora_" in name else name.split(".")[0] for name in weights}
    assert kinds == {"lora", "embed_levels", "steer", "until_fewest", "until_most", "output"}
    checkpoint.save(tmp_path, weights)
    ask = [FEATURES["0"]], [[Request((1, 2)), Request((2, 0))]], Search(2, "float32")
    loaded = Checkpoint.load(tmp_path, torch.device("cpu"))
    assert [c.text for c in generate(loaded, *ask)] == [c.text for c in generate(checkpoint, *ask)]


def test_limits_reach_the_countdown(checkpoint, monkeypatch):
    seen = []
    read = checkpoint.model.read
    monkeypatch.setattr(
        checkpoint.model, "read", lambda c, r: seen.append(c.bounds[0].tolist()) or read(c, r)
    )
    generate(checkpoint, [FEATURES["0"]], [[Request((2, 0))]], Search(1, "float32", limits=Limits(3, 6)))
    assert seen[0] == [5, 6]


def test_a_search_for_a_caption_without_a_penalty_is_given_up(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    model.output.bias.data[0] += 1000  # a caption ends as soon as it may
    context = context_of(model, batch)
    judged = []

    class Refuse(TextConstraint):
        def penalties(self, states):
            judged.extend(len(state.tokens) for state in states)
            return [1e3] * len(states)

    rules = Rules.of(model, context, MAX_WORDS)
    beam_search(model, context, replace(rules, fewest=0 * rules.fewest), 4, [Refuse()])
    assert judged == [1] * len(context)


def test_a_compact_context_gives_the_same_outputs(checkpoint):
    model, batch = checkpoint.model, batch_for(checkpoint)
    rows = torch.tensor([4, 1])
    context = context_of(model, batch).pick(rows)
    assert (len(context.compact().memory[0]), context.compact().slots) == (2, 1)
    torch.testing.assert_close(
        *(teacher_force(model, c, batch.tokens[rows]) for c in (context, context.compact()))
    )
