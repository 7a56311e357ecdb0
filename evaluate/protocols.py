"""The evaluate stage: every protocol of both papers, from one set of predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.annotations import ANNOTATIONS, AnnotatedPhoto, read_split
from capsteer.annotate.corpus.records import CAPTIONS
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.endings import ends_badly
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.common.console import progress
from capsteer.common.io.files import read_document, write_document
from capsteer.common.io.tables import read_columns, read_table, write_table
from capsteer.common.settings import Outcome
from capsteer.evaluate.artifacts import METRICS_FILE, PREDICTIONS, REQUEST, SCORES, SHUFFLED, VARIATIONS
from capsteer.evaluate.metrics.control import control_figures
from capsteer.evaluate.metrics.pointing import diversity_figures, named_regions, next_figures
from capsteer.evaluate.metrics.scorer import Scorer, Scores
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.evaluate.uncertainty import bootstrap_interval

Metrics = dict[str, Any]


def evaluate_predictions(
    settings: EvaluateSettings, predictions: Path, corpus: Path, annotations: Path, out: Path
) -> Outcome:
    request = read_document(predictions / REQUEST)
    controls = Controls.from_settings(AnnotateSettings(**request["scheme"]), request["controls"])
    points = request["architecture"] == "pointer"
    photos = read_split(annotations, request["split"], controls, points)
    main, varied = read_table(predictions / PREDICTIONS), read_table(predictions / VARIATIONS)

    with Scorer(settings) as scorer, progress("scoring", 2 * len(main) + len(varied)) as advance:
        judge = Evaluator.of(photos, corpus, controls, scorer)
        metrics, per_example = judge.figures(main)
        advance(len(main))
        if points:
            metrics |= next_figures(
                *(main[f"next_{n}"].to_pylist() for n in ("wanted", "predicted", "agreed"))
            )
        else:
            metrics["one_reference"] = judge.score(main, own=True).overall
        advance(len(main))
        for name in varied["variation"].unique().to_pylist():
            rows = varied.filter(pc.equal(varied["variation"], name))
            figures = {
                key: value for key, value in judge.figures(rows)[0].items() if not isinstance(value, dict)
            }
            (metrics if name == SHUFFLED else metrics.setdefault("fixed_levels", {}))[name] = figures
            advance(len(rows))

    image_ids = main["image_id"].to_pylist()
    metrics |= diversity_figures(main["tokens"].to_pylist(), _training_captions(annotations))
    metrics["intervals"] = {
        name: bootstrap_interval(scale * per_example[column], image_ids)
        for name, column, scale in (("CIDEr-D", "CIDEr-D", 1), ("control_precision", "control_met", 100))
        if column in per_example
    }
    counts: dict[str, float] = {"photos": len(set(image_ids)), "predictions": len(main)}
    metrics |= {
        "unavailable": scorer.unavailable,
        "split": request["split"],
        "strict": request["strict"],
        **counts,
    }
    write_document(out / METRICS_FILE, metrics)
    write_table(out / SCORES, {"caption_id": main["caption_id"], "image_id": image_ids, **per_example})
    return Outcome(counts)


@dataclass(frozen=True)
class Evaluator:
    """Scores rows of predictions. Each names the reference caption that it answers."""

    places: dict[str, tuple[AnnotatedPhoto, int]]  # by caption id
    references: dict[str, list[str]]  # by caption id
    controls: Controls
    scorer: Scorer

    @classmethod
    def of(
        cls, photos: list[AnnotatedPhoto], corpus: Path, controls: Controls, scorer: Scorer
    ) -> "Evaluator":
        places = {name: (photo, index) for photo in photos for index, name in enumerate(photo.caption_ids)}
        texts = dict(zip(*read_columns(corpus / CAPTIONS, "caption_id", "text"), strict=True))
        tokens = scorer.tokenize([texts[caption_id] for caption_id in places])
        return cls(places, dict(zip(places, tokens, strict=True)), controls, scorer)

    def score(self, rows: pa.Table, own: bool = False) -> Scores:
        """Against that caption's peers, or against it alone."""
        references = [
            [self.references[photo.caption_ids[peer]] for peer in ([index] if own else photo.peers(index))]
            for photo, index in self._places(rows)
        ]
        return self.scorer.score(rows["tokens"].to_pylist(), references)

    def figures(self, rows: pa.Table) -> tuple[Metrics, dict[str, np.ndarray]]:
        """Overall, and for each row."""
        scores, tokens = self.score(rows), rows["tokens"].to_pylist()
        figures: Metrics = dict(scores.overall)
        per_example, tags = scores.per_example, load_tagger(self.controls.tagger)(tokens)
        per_example["bad_ending"] = np.array(list(map(ends_badly, tokens, tags)))
        figures["bad_endings"] = 100 * float(per_example["bad_ending"].mean())
        if self.controls.signals:
            asked, produced = np.array(rows["levels"].to_pylist()), self.controls.label(tokens, tags)
            figures |= control_figures(self.controls.signals, asked, produced)
            per_example["control_met"] = (asked == produced).all(1)
        written = map(Chunked, tokens, rows["chunk_ends"].to_pylist())
        named = [
            hit
            for (photo, index), caption in zip(self._places(rows), written, strict=True)
            if photo.regions
            for hit in named_regions(photo, index, caption)
        ]
        return figures | ({"adherence": 100 * float(np.mean(named))} if named else {}), per_example

    def _places(self, rows: pa.Table) -> list[tuple[AnnotatedPhoto, int]]:
        return [self.places[caption_id] for caption_id in rows["caption_id"].to_pylist()]


def _training_captions(annotations: Path) -> set[tuple[str, ...]]:
    table = read_table(annotations / ANNOTATIONS, ["split", "tokens"])
    return set(map(tuple, table["tokens"].filter(pc.equal(table["split"], "train")).to_pylist()))
