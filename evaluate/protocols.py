"""The evaluate stage: the paper's two reference protocols, and control precision."""

from pathlib import Path
from typing import Any

import numpy as np

from capsteer.annotate.corpus import CAPTIONS
from capsteer.annotate.endings import ends_badly
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals import Controls
from capsteer.annotate.taggers import load_tagger
from capsteer.annotate.tokens import ptb_tokens
from capsteer.common.files import read_document, write_document
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome
from capsteer.common.tables import read_columns, write_table
from capsteer.evaluate.metrics import score_tokens

PREDICTIONS = "predictions.parquet"
REQUEST = "request.json"
METRICS_FILE = "metrics.json"
SCORES = "scores.parquet"


def evaluate_predictions(predictions: Path, corpus: Path, out: Path) -> Outcome:
    """Every reference caption asked for one prediction, at its own levels."""
    request = read_document(predictions / REQUEST)
    controls = Controls.from_settings(AnnotateSettings(**request["scheme"]), request["controls"])
    caption_ids, image_ids, tokens, asked = read_columns(
        predictions / PREDICTIONS, "caption_id", "image_id", "tokens", "levels"
    )

    own: dict[str, list[str]] = {}
    of_photo: dict[str, list[list[str]]] = {image_id: [] for image_id in image_ids}
    references = read_columns(corpus / CAPTIONS, "caption_id", "image_id", "text")
    for caption_id, image_id, text in zip(*references, strict=True):
        if image_id in of_photo:
            own[caption_id] = ptb_tokens(text)
            of_photo[image_id].append(own[caption_id])
    all_references = [of_photo[image_id] for image_id in image_ids]
    comparisons = sum(map(len, all_references))
    with progress("scoring", len(tokens) + comparisons) as advance:
        against_own = score_tokens(tokens, [[own[caption_id]] for caption_id in caption_ids])
        advance(len(tokens))
        against_all = score_tokens(tokens, all_references)
        advance(comparisons)

    metrics: dict[str, Any] = dict(against_all.overall)
    per_example = {"caption_id": caption_ids, "image_id": image_ids, **against_all.per_example}
    tags = load_tagger(controls.tagger)(tokens)
    metrics["bad_endings"] = 100 * float(np.mean(list(map(ends_badly, tokens, tags))))
    if controls.signals:
        met = controls.label(tokens, tags) == np.array(asked)
        metrics["control_precision"] = control_precision(met)
        metrics["control_precision_by_signal"] = dict(zip(controls.names, 100 * met.mean(0), strict=True))
        per_example["control_met"] = met.all(1)
    counts: dict[str, float] = {"photos": len(of_photo), "predictions": len(tokens)}
    metrics |= {
        "one_reference": against_own.overall,
        "split": request["split"],
        "strict": request["strict"],
        **counts,
    }
    write_document(out / METRICS_FILE, metrics)
    write_table(out / SCORES, per_example)
    return Outcome(counts)


def control_precision(met: np.ndarray) -> float:
    """The percentage of captions that meet every level asked of them; `met` is (captions, signals)."""
    return float(100 * met.all(1).mean())
