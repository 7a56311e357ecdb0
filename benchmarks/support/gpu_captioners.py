"""The part of gpu.py that checks and times each captioner at its published size."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from steps import RECIPES, STEPS, VOCABULARY, generated_batch, operations, search, untrained

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.common.devices import has_fast_bfloat16
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.train.data.batches import Batch
from capsteer.train.data.codec import WordCodec
from capsteer.train.models.base import Captioner
from capsteer.train.models.pretrained import STOP_GAIN
from capsteer.train.models.registry import CAPTIONERS
from capsteer.train.objectives import CrossEntropy, SelfAnnotated
from capsteer.train.optimizer import Updater
from capsteer.train.rewards import CiderReward, SampledText, SampleScorer, WeightedReward
from capsteer.train.settings import CrossEntropySettings
from support.gpu_meter import Meter, relative_error
from support.seeded_models import END_BIAS

TINY = ["model.width=16", "model.refiner_layers=1", "model.decoder_layers=1", "pointer.width=16"]
UNCHANGING_RATE = 1e-9  # an untrained model never ends a caption, and this leaves it so
MORE_RECIPES = {
    "pointer": "flickr30k-entities",
    "pretrained": "pretrained",
    "pretrained-pointer": "pretrained",
}
GOALS = {("aoanet", "SAT"): " (goal on an H100: under 60)"}


def noise(texts: Sequence[SampledText], batch: Batch) -> np.ndarray:
    """A reward beside the real one. Untrained samples all earn 0 of that, which would skip SAT's work."""
    return np.random.default_rng(0).random(len(texts))


def results(model: Captioner, batch: Batch, settings: CrossEntropySettings) -> list[torch.Tensor]:
    """The loss, all gradients and the beams' captions, in float32 and without dropout."""
    torch.manual_seed(0)  # a pretrained captioner draws the hints that it is given
    loss, _ = CrossEntropy(settings)(model.eval(), batch)
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    joined = torch.cat([gradient.flatten() for gradient in gradients])
    return [loss.detach().view(1).cpu(), joined.cpu(), search(model, batch, "float32").cpu()]


def check(meter: Meter, model: Captioner, batch: Batch, settings: CrossEntropySettings) -> None:
    on_cpu = replace(batch, features=batch.features.cpu(), mask=batch.mask.cpu())
    expected = results(deepcopy(model).cpu(), on_cpu, settings)
    loss, gradients, captions = results(model, batch, settings)
    meter.check("relative error of the loss", relative_error(loss, expected[0]), most=1e-4)
    meter.check("relative error of the gradients", relative_error(gradients, expected[1]), most=1e-3)
    # An untrained model finds all words about equally likely, so rounding may turn a beam.
    same = [ours == theirs for ours, theirs in zip(captions.tolist(), expected[2].tolist(), strict=True)]
    meter.check("share of the CPU's captions written", sum(same) / len(same), least=0.8)


def run(meter: Meter, smolvlm: str) -> None:
    dtype = torch.bfloat16 if has_fast_bfloat16(meter.device) else torch.float32
    for architecture, name in (RECIPES | MORE_RECIPES).items():
        recipe = load_recipe(name, TINY if meter.quick else [])
        points = CAPTIONERS[architecture].points
        shape = recipe.pointer if points else recipe.model
        if shape.entry.adapts_base:
            shape = shape.model_copy(update={"base": smolvlm})
        training = recipe.train_pointer if points else recipe.train_xe
        controls = Controls.from_settings(AnnotateSettings(tagger="textblob"), shape.controls)
        torch.manual_seed(0)
        model = untrained(shape, device=meter.device)
        if shape.entry.adapts_base:
            model.output.bias.data[0] = END_BIAS / STOP_GAIN
        photos = 2 if meter.quick else training.batch_photos
        batch = generated_batch(meter.device, photos, len(controls.signals), model)
        weights = sum(weight.numel() for weight in model.parameters())
        print(
            f"\n{architecture}: {weights:,} weights, {photos} photos and {len(batch.tokens)} captions a step"
        )
        check(meter, model, batch, training)

        cider = CiderReward(VOCABULARY, DocumentFrequencies.count(batch.references), codec=model.codec)
        codec = model.codec or WordCodec(VOCABULARY)
        rewards = SampleScorer(codec, controls, [WeightedReward(cider), WeightedReward(noise)])
        cross_entropy = Updater(model, CrossEntropy(training), training)
        self_annotated = Updater(model, SelfAnnotated(rewards, STEPS - 1), recipe.train_sat)
        steps = {
            "cross-entropy": partial(cross_entropy, batch, UNCHANGING_RATE),
            "SAT": partial(self_annotated, batch, UNCHANGING_RATE),
            "beam 2": partial(search, model, batch, training.precision),
        }
        for kind, step in steps.items():
            count, seconds = operations(step), meter.seconds(step)
            goal = GOALS.get((architecture, kind), "")
            print(
                f"{architecture}, {kind}: {1e3 * seconds:.1f} ms{goal}, {meter.share(count, seconds, dtype)}"
            )
            meter.profile(step)
