"""Scoring any COCO results file against a caption file."""

from collections import Counter
from itertools import islice
from pathlib import Path

from capsteer.annotate.corpus.records import check_caption
from capsteer.annotate.readers.fields import field, id_field
from capsteer.annotate.readers.registry import read_captions
from capsteer.common.console import say
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.text import read_json
from capsteer.evaluate.metrics.scorer import Scorer
from capsteer.evaluate.settings import EvaluateSettings


def score_results(results: Path, references: Path, settings: EvaluateSettings) -> dict[str, float]:
    """The overall scores of a results file, by metric. Photos without a result are counted and named."""
    candidates = read_results(results)
    texts = read_references(references)
    if unknown := [image_id for image_id in candidates if image_id not in texts]:
        raise UserError(
            f"{results} names photos that {references} has no captions for: {some_of(unknown)}. "
            "Give the references of the same split, with the same ids."
        )
    if missing := [image_id for image_id in texts if image_id not in candidates]:
        say(
            f"Scoring the {len(candidates):,} photos that have a result, of {len(texts):,} with references. "
            f"Without one: {some_of(missing)}."
        )
    with Scorer(settings) as scorer:
        groups = [[candidate, *texts[image_id]] for image_id, candidate in candidates.items()]
        tokens = iter(scorer.tokenize([text for group in groups for text in group]))
        rows = [list(islice(tokens, len(group))) for group in groups]
        scores = scorer.score([row[0] for row in rows], [row[1:] for row in rows])
    for name, reason in scorer.unavailable.items():
        say(f"{name} is unavailable. {reason}")
    return scores.overall


def read_results(path: Path) -> dict[str, str]:
    """The one caption that a COCO results file has for each image id."""
    entries = read_json(path)
    if not isinstance(entries, list) or not entries:
        raise UserError(f'{path} holds no results. Expected a list: [{{"image_id": 1, "caption": "a dog"}}]')
    pairs = []
    for number, entry in enumerate(entries, 1):
        place = f"{path}, entry {number}"
        pairs.append(
            (id_field(entry, "image_id", place), check_caption(field(entry, "caption", place), place))
        )
    if repeated := [image_id for image_id, count in Counter(pair[0] for pair in pairs).items() if count > 1]:
        raise UserError(f"{path} has several captions for: {some_of(repeated)}. Keep one for each photo.")
    return dict(pairs)


def read_references(path: Path) -> dict[str, list[str]]:
    """Captions by image id, from a file in any corpus format."""
    texts: dict[str, list[str]] = {}
    for caption in read_captions(path):
        if caption.text.strip():
            texts.setdefault(caption.image_id, []).append(caption.text)
    return texts
