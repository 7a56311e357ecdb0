"""Guaranteed control: the length level always, and every other level whenever some beam meets it.

N captions, T steps, V words.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.endings import UNFINISHED, ends_badly
from capsteer.annotate.text.taggers import load_tagger
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.decode.beam import beam_search
from capsteer.train.decode.rules import Rules
from capsteer.train.models.context import Context

WIDER_BEAMS = (8, 32)  # tried in turn for the captions that still have a fault
# Both are far beyond any log-probability, and a whole phrase matters more than a level.
MISSED_LEVEL, BAD_ENDING = 1e3, 1e4


def strict_search(
    checkpoint: Checkpoint, context: Context, rules: Rules, levels: Tensor, beam: int
) -> Tensor:
    """The best tokens (N, T) among those with the fewest faults."""
    rules, asked = _tightened(rules, checkpoint, levels), levels.numpy()

    def search(rows: np.ndarray, width: int) -> tuple[Tensor, np.ndarray]:
        chosen = torch.from_numpy(rows).to(context.device)
        found = beam_search(
            checkpoint.model,
            context.pick(chosen),
            rules.pick(chosen),
            width,
            lambda captions, tokens: _faults(checkpoint, tokens, asked[rows[captions]]).tolist(),
        )
        return found, _faults(checkpoint, found.tolist(), asked[rows])

    best, faults = search(np.arange(len(context)), beam)
    for width in WIDER_BEAMS:
        if width > beam and len(rows := faults.nonzero()[0]):
            found, left = search(rows, width)
            better = left < faults[rows]
            best[rows[better]], faults[rows[better]] = found[better], left[better]
    return best


def _tightened(rules: Rules, checkpoint: Checkpoint, levels: Tensor) -> Rules:
    device = rules.most.device
    unfinished = torch.tensor([word in UNFINISHED for word in checkpoint.card.words], device=device)
    rules = replace(rules, unfinished=unfinished)
    for signal, column in zip(checkpoint.controls.signals, levels.T, strict=True):
        if isinstance(signal, Length):
            edges = torch.tensor([0, *signal.edges, checkpoint.card.model.max_words])
            rules = replace(rules, fewest=(edges[column] + 1).to(device), most=edges[column + 1].to(device))
    return rules


def _faults(checkpoint: Checkpoint, tokens: list[list[int]], asked: np.ndarray) -> np.ndarray:
    captions = list(map(checkpoint.vocabulary.decode, tokens))
    tags = load_tagger(checkpoint.controls.tagger)(captions)
    missed = (checkpoint.controls.label(captions, tags) != asked).sum(1)
    return MISSED_LEVEL * missed + BAD_ENDING * np.array(list(map(ends_badly, captions, tags)))
