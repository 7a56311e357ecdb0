"""Strict decoding: a search that always meets the length level, and every other level if some beam does.

It also avoids captions that stop in mid-phrase, which a forced length would otherwise cause.

Shapes: N captions, S control signals, T steps.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.signals.controls import Controls, Inspection
from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.endings import UNFINISHED, ends_badly
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.decode.beam import beam_search
from capsteer.train.decode.rules import Rules
from capsteer.train.models.context import Context

WIDER_BEAMS = (8, 32)  # tried in turn for the captions that still have a fault
# The penalties of faults. Both are far beyond any log-probability, and a whole phrase matters more.
MISSED_LEVEL = 1e3
BAD_ENDING = 1e4


def strict_search(
    checkpoint: Checkpoint, context: Context, rules: Rules, levels: Tensor, beam: int, use_tagger: bool = True
) -> Tensor:
    """The best tokens (N, T) among those with the fewest faults, given the levels (N, S) asked for.

    Without `use_tagger`, endings are checked by word lists alone. These know "with a" and "a red", but no
    other adjective than colours.
    """
    rules = _tightened(rules, checkpoint, levels)
    asked = levels.numpy()

    def penalties(tokens: list[list[int]], rows: np.ndarray) -> np.ndarray:
        captions = list(map(checkpoint.vocabulary.decode, tokens))
        found = _inspect(checkpoint.controls, captions, use_tagger)
        return MISSED_LEVEL * (found.levels != asked[rows]).sum(1) + BAD_ENDING * found.bad_endings

    def search(rows: np.ndarray, width: int) -> tuple[Tensor, np.ndarray]:
        chosen = torch.from_numpy(rows).to(context.device)
        found = beam_search(
            checkpoint.model,
            context.pick(chosen),
            rules.pick(chosen),
            width,
            lambda captions, tokens: penalties(tokens, rows[captions]).tolist(),
        )
        return found, penalties(found.tolist(), rows)

    best, best_penalties = search(np.arange(len(context)), beam)
    for width in WIDER_BEAMS:
        faulty = np.flatnonzero(best_penalties)
        if width > beam and len(faulty):
            found, found_penalties = search(faulty, width)
            better = found_penalties < best_penalties[faulty]
            best[faulty[better]] = found[torch.from_numpy(better).to(found.device)]
            best_penalties[faulty[better]] = found_penalties[better]
    return best


def _tightened(rules: Rules, checkpoint: Checkpoint, levels: Tensor) -> Rules:
    """The rules with the bounds of each caption's length level, and with the words that cannot come last."""
    device = rules.most.device
    unfinished = torch.tensor([word in UNFINISHED for word in checkpoint.card.words], device=device)
    rules = replace(rules, unfinished=unfinished)
    for signal, column in zip(checkpoint.controls.signals, levels.T, strict=True):
        if isinstance(signal, Length):
            edges = torch.tensor([0, *signal.edges, checkpoint.card.model.max_words])
            rules = replace(rules, fewest=(edges[column] + 1).to(device), most=edges[column + 1].to(device))
    return rules


def _inspect(controls: Controls, captions: list[list[str]], use_tagger: bool) -> Inspection:
    if use_tagger:
        return controls.inspect(captions)
    bad_endings = [ends_badly(words, tags=[""] * len(words)) for words in captions]
    return Inspection(controls.label(captions), np.array(bad_endings))
