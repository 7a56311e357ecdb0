"""BLEU, ROUGE-L and CIDEr-D of tokenised captions, all times 100."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from capsteer.common.errors import UserError
from capsteer.evaluate.cider import corpus_cider_d

METRICS = ("bleu", "rouge", "cider")

Tokens = Sequence[str]


@dataclass(frozen=True)
class Scores:
    overall: dict[str, float]
    per_example: dict[str, np.ndarray]


def score_tokens(
    candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]], metrics: Collection[str] = METRICS
) -> Scores:
    """Score `candidates[i]` against `references[i]`."""
    if unknown := [name for name in metrics if name not in METRICS]:
        raise UserError(f"The metric '{unknown[0]}' is not available. Choose from: {', '.join(METRICS)}.")
    if "cider" in metrics and len(candidates) < 2:
        raise UserError(
            "CIDEr-D weighs words by how rare they are among the scored photos, so one photo always gets 0. "
            "Score at least two photos, or use --metrics bleu,rouge."
        )

    ours = {i: [" ".join(tokens)] for i, tokens in enumerate(candidates)}
    theirs = {i: [" ".join(tokens) for tokens in group] for i, group in enumerate(references)}
    overall, per_example = {}, {}
    if "bleu" in metrics:
        bleu, _ = Bleu(4).compute_score(theirs, ours, verbose=0)
        overall = {f"BLEU-{order}": 100 * value for order, value in enumerate(bleu, 1)}
    if "rouge" in metrics:
        per_example["ROUGE-L"] = 100 * Rouge().compute_score(theirs, ours)[1]
    if "cider" in metrics:
        per_example["CIDEr-D"] = 100 * corpus_cider_d(candidates, references)
    return Scores(overall | {name: float(values.mean()) for name, values in per_example.items()}, per_example)
