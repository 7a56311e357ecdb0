"""The evaluate stage: every protocol of both papers, from one set of predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.annotations import ANNOTATIONS, AnnotatedPhoto, read_split
from capsteer.annotate.records import CAPTIONS
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.fluency import repeats_trigram
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.common.console import progress
from capsteer.common.files import value_digest, write_document
from capsteer.common.parquet import read_columns, read_table, write_table
from capsteer.common.settings import Outcome
from capsteer.evaluate.artifacts import (
    METRICS_FILE,
    PREDICTIONS,
    SCORES,
    SHUFFLED,
    VARIATIONS,
    Metrics,
    is_pointing,
    read_request,
)
from capsteer.evaluate.caveats import mean_interval, own_caveats
from capsteer.evaluate.metrics.registry import METRICS, Examples, Sight, example_scores, keys_with_intervals
from capsteer.evaluate.metrics.steering import (
    control_scores,
    diversity_scores,
    head_nouns,
    named_regions,
    next_scores,
)
from capsteer.evaluate.scorer import Scorer, Scores
from capsteer.evaluate.settings import EvaluateSettings


def evaluate_predictions(
    settings: EvaluateSettings,
    predictions: Path,
    corpus: Path,
    annotations: Path,
    out: Path,
    baseline: Metrics | None = None,
    caveats: Sequence[str] = (),
    sight: Sight | None = None,
) -> Outcome:
    """Score a predict folder under every protocol that suits its model, and write the metrics to `out`.

    `baseline` has the scores of the nearest training photo, and `caveats` are those on the data. `sight`
    is what is known of the photos.
    """
    request = read_request(predictions)
    scheme = AnnotateSettings(**request["scheme"])
    controls = Controls.from_settings(scheme, request["controls"])
    photos = read_split(annotations, request["split"], controls, is_pointing(request))
    main = read_table(predictions / PREDICTIONS)
    varied = read_table(predictions / VARIATIONS)

    with (
        Scorer(settings, scheme.language, sight) as scorer,
        progress("scoring", 2 * len(main) + len(varied)) as advance,
    ):
        evaluator = _Evaluator(photos, corpus, controls, scorer)
        metrics, per_example = evaluator.measure(main, sees=True)
        advance(len(main))
        if "next_wanted" in main.column_names:
            columns = ("next_wanted", "next_predicted", "next_agreed")
            metrics |= next_scores(*(main[column].to_pylist() for column in columns))
        if not is_pointing(request):
            metrics["one_reference"] = evaluator.score(main, own=True).overall
        advance(len(main))
        for name in varied["variation"].unique().to_pylist():
            rows = varied.filter(pc.equal(varied["variation"], name))
            overall, _ = evaluator.measure(rows)
            numbers = {key: value for key, value in overall.items() if not isinstance(value, dict)}
            if name == SHUFFLED:
                metrics[SHUFFLED] = numbers
            else:
                metrics.setdefault("fixed_levels", {})[name] = numbers
            advance(len(rows))

    image_ids = main["image_id"].to_pylist()
    metrics |= diversity_scores(main["tokens"].to_pylist(), _training_captions(annotations))
    scores = pa.table({"caption_id": main["caption_id"], "image_id": image_ids, **per_example})
    metrics["intervals"] = {
        key: mean_interval(values, image_ids, METRICS[key].limits)
        for key in keys_with_intervals()
        if (values := example_scores(key, [scores])) is not None
    }
    counts: dict[str, float] = {"photos": len(set(image_ids)), "predictions": len(main)}
    metrics |= {
        "unavailable": scorer.unavailable,
        "split": request["split"],
        "strict": request["strict"],
        **counts,
    }
    if controls.unlabelled_names:
        metrics["unlabelled_signals"] = controls.unlabelled_names
    metrics |= {name: value for name, value in request.items() if name in ("model_labelled", "any_order")}
    metrics["references"] = _references_digest(corpus, main["image_id"])
    metrics["caveats"] = [*caveats, *own_caveats(cast(Metrics, metrics), baseline)]
    write_document(out / METRICS_FILE, metrics)
    write_table(out / SCORES, scores)
    return Outcome(counts)


class _Evaluator:
    """Scores rows of predictions. Each row names the reference caption that it answers.

    The references are the corpus's own text of the photos' captions, and not their annotated tokens.
    """

    def __init__(
        self, photos: list[AnnotatedPhoto], corpus: Path, controls: Controls, scorer: Scorer
    ) -> None:
        self.controls, self.scorer = controls, scorer
        self._heads = {photo.image_id: head_nouns(photo) for photo in photos if photo.regions}

        # These are by caption id, but for the texts, which are by image id.
        self._places = {name: (photo, i) for photo in photos for i, name in enumerate(photo.caption_ids)}
        texts = dict(zip(*read_columns(corpus / CAPTIONS, "caption_id", "text"), strict=True))
        tokens = scorer.tokenize([texts[name] for name in self._places])
        self._references = dict(zip(self._places, tokens, strict=True))
        self._texts = {photo.image_id: [texts[name] for name in photo.caption_ids] for photo in photos}
        self._peers: dict[str, list[list[str]]] = {}
        for photo in photos:
            peers = photo.among_peers([self._references[name] for name in photo.caption_ids])
            self._peers |= zip(photo.caption_ids, peers, strict=True)

    def score(self, rows: pa.Table, own: bool = False, sees: bool = False) -> Scores:
        """The scores of each row against its caption's peers, or with `own` against that caption alone.

        The metrics that see are slow, and run only if they are asked to.
        """
        ids = rows["caption_id"].to_pylist()
        references = [[self._references[name]] if own else self._peers[name] for name in ids]
        image_ids, tokens = rows["image_id"].to_pylist(), rows["tokens"].to_pylist()
        texts = rows["caption"].to_pylist() if sees else ()
        return self.scorer.score(Examples(image_ids, tokens, references, texts, self._texts))

    def measure(self, rows: pa.Table, sees: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The rows' scores, control precision, fluency and adherence: overall, and for each row."""
        tokens = rows["tokens"].to_pylist()
        scores = self.score(rows, sees=sees)
        overall: dict[str, Any] = dict(scores.overall)
        per_example = scores.per_example
        produced, bad_endings = self.controls.inspect(tokens)
        if self.controls.is_english:
            per_example["bad_ending"] = bad_endings
            overall["bad_endings"] = 100 * float(bad_endings.mean())
        per_example["repeated_trigram"] = np.array(list(map(repeats_trigram, tokens)))
        overall["repeated_trigrams"] = 100 * float(per_example["repeated_trigram"].mean())
        if labelled := self.controls.labelled:
            asked, produced = np.array(rows["levels"].to_pylist())[:, labelled], produced[:, labelled]
            overall |= control_scores([self.controls.signals[place] for place in labelled], asked, produced)
            per_example[METRICS["control_precision"].met_column] = (asked == produced).all(1)
        if named := self._named_regions(rows):
            overall["adherence"] = 100 * float(np.mean(named))
        return overall, per_example

    def _named_regions(self, rows: pa.Table) -> list[bool]:
        """For each region that the rows were asked for, whether its chunk names it."""
        places = [self._places[name] for name in rows["caption_id"].to_pylist()]
        written = map(Chunked, rows["tokens"].to_pylist(), rows["chunk_ends"].to_pylist())
        orders = rows["order"].to_pylist() if "order" in rows.column_names else [()] * len(rows)
        return [
            is_named
            for (photo, index), caption, order in zip(places, written, orders, strict=True)
            if photo.regions
            for is_named in named_regions(photo, index, caption, self._heads[photo.image_id], order)
        ]


def _references_digest(corpus: Path, scored: pa.ChunkedArray) -> str:
    """The digest of the scored photos, in order, and of their references."""
    captions = read_table(corpus / CAPTIONS, ["image_id", "text"])
    references = captions.filter(pc.is_in(captions["image_id"], scored))
    return value_digest([scored.to_pylist(), references.to_pydict()])


def _training_captions(annotations: Path) -> set[tuple[str, ...]]:
    table = read_table(annotations / ANNOTATIONS, ["split", "tokens"])
    return set(map(tuple, table["tokens"].filter(pc.equal(table["split"], "train")).to_pylist()))
