"""Scoring any file of results against a caption file."""

import csv
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from capsteer.annotate.corpus.caption_file import CaptionFile, Fields, corpus_encoding
from capsteer.annotate.corpus.lists import names_of
from capsteer.annotate.corpus.records import Caption
from capsteer.annotate.readers.registry import read_caption_file
from capsteer.annotate.readers.table import table_rows
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.tables.captions import row_captions
from capsteer.annotate.text.languages import ENGLISH, guess_language, is_unsegmented
from capsteer.common.console import say
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.delimited import as_text_cell
from capsteer.common.io.files import atomic_path, check_new
from capsteer.common.photos.names import NameRule
from capsteer.evaluate.metrics.scorer import Scorer, Scores
from capsteer.evaluate.settings import EvaluateSettings


@dataclass(frozen=True)
class Reading:
    """How the two files are read, where their usual names do not tell."""

    image_column: str = ""  # of the results
    caption_column: str = ""
    references: CorpusSettings = field(default_factory=CorpusSettings)
    names: NameRule = "auto"
    language: str = ENGLISH


def score_results(results: Path, references: Path, settings: EvaluateSettings) -> dict[str, float]:
    """The overall scores of a results file, by metric."""
    return score_photos(results, references, settings, Reading())[1].overall


def score_photos(
    results: Path, references: Path, settings: EvaluateSettings, reading: Reading
) -> tuple[dict[str, str], Scores]:
    """The results by their own names, and their scores. Photos without a result are counted and named."""
    candidates = read_results(results, reading.image_column, reading.caption_column)
    is_one_file = results.resolve() == references.resolve()
    corpus = reading.references
    if is_one_file and reading.image_column and not corpus.image_column:
        corpus = corpus.model_copy(update={"image_column": reading.image_column})
    captions = _references(references, corpus, is_one_file)
    texts = _by_photo(captions)
    ids = _photos_of(candidates, captions, reading.names, results, references)
    if is_one_file and all(texts[ids[name]] == [text] for name, text in candidates.items() if text):
        raise UserError(
            f"{results} holds no references beside its results. Name their file with --references FILE, or "
            "their column with --set corpus.caption_column=NAME."
        )
    if missing := texts.keys() - set(ids.values()):
        say(
            f"Scoring the {len(candidates):,} photos that have a result, of {len(texts):,} with references. "
            f"Without one: {some_of(photo for photo in texts if photo in missing)}."
        )
    groups = [[candidate, *texts[ids[name]]] for name, candidate in candidates.items()]
    if reading.language == ENGLISH:
        _warn_if_unsegmented(list(candidates.values()), [group[1] for group in groups])
    with Scorer(settings, reading.language) as scorer:
        tokens = iter(scorer.tokenize([text for group in groups for text in group]))
        rows = [list(islice(tokens, len(group))) for group in groups]
        scores = scorer.score([row[0] for row in rows], [row[1:] for row in rows])
    for name, reason in scorer.unavailable.items():
        say(f"{name} is unavailable. {reason}")
    return candidates, scores


def read_results(path: Path, image_column: str = "", caption_column: str = "") -> dict[str, str]:
    """The one caption that a table of results has for each photo."""
    columns = (caption_column,) if caption_column else ()
    file = CaptionFile(path, fields=Fields(image_column, columns, reads_splits=False, of_results=True))
    captions = list(row_captions(table_rows(file), file))
    if not captions:
        raise UserError(f'{path} holds no results. Expected a list: [{{"image_id": 1, "caption": "a dog"}}]')
    counts = Counter(caption.image_id for caption in captions)
    if repeated := [image_id for image_id, count in counts.items() if count > 1]:
        raise UserError(
            f"{path} has several captions for: {some_of(repeated)}. Keep one for each photo, or name the "
            "column of the results with --caption-column NAME."
        )
    return {caption.image_id: caption.text for caption in captions}


def read_references(path: Path) -> dict[str, list[str]]:
    """Captions by image id, from a file in any corpus format."""
    return _by_photo(_references(path, CorpusSettings()))


def check_per_photo(path: Path) -> None:
    """Refuse a file for each photo's scores before they are computed."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--per-photo: {path} has no known format. End its name in .csv or .jsonl.")
    check_new(path)


def write_per_photo(path: Path, candidates: Mapping[str, str], scores: Scores) -> None:
    """Write a row for each result, with all its scores but BLEU, which is a score of the whole file."""
    rows = [
        {"image": name, "caption": text, **{m: float(each[row]) for m, each in scores.per_example.items()}}
        for row, (name, text) in enumerate(candidates.items())
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            lines = [list(rows[0]), *([as_text_cell(str(cell)) for cell in row.values()] for row in rows)]
            csv.writer(file).writerows(lines)


def _references(path: Path, settings: CorpusSettings, beside_results: bool = False) -> list[Caption]:
    """The captions that count as references. Those that are left out are counted."""
    fields = replace(settings.fields, reads_splits=False, beside_results=beside_results)
    file = CaptionFile(path, corpus_encoding(settings.encoding), fields=fields)
    captions = list(read_caption_file(file, settings.format))
    for reason, count in Counter(caption.left_out for caption in captions if caption.left_out).items():
        say(f"Left out of {path}: {count:,} {reason}.")
    usable = [caption for caption in captions if caption.text and not caption.left_out]
    return [caption if caption.file else replace(caption, file=caption.image_id) for caption in usable]


def _by_photo(captions: list[Caption]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for caption in captions:
        texts.setdefault(caption.image_id, []).append(caption.text)
    return texts


def _photos_of(
    candidates: Mapping[str, str], captions: list[Caption], rule: NameRule, results: Path, references: Path
) -> dict[str, str]:
    """The references' id for each result's name."""
    photos = names_of(captions)
    match = photos.match(candidates, results, rule, "--names ")
    if unknown := [name for name in candidates if name not in match.ids]:
        raise UserError(
            f"{results} names photos that {references} has no captions for: {some_of(unknown)}. Its own are "
            f"{some_of(photos.files, 3)}. Give the references of the same split."
            + photos.advice(unknown, "--names ")
        )
    if repeated := [image_id for image_id, count in Counter(match.ids.values()).items() if count > 1]:
        raise UserError(f"{results} has several captions for: {some_of(repeated)}. Keep one for each photo.")
    if remark := match.remark(results):
        say(f"note: {remark}")
    return match.ids


def _warn_if_unsegmented(*sides: list[str]) -> None:
    if texts := next(filter(is_unsegmented, sides), None):
        language = guess_language(texts).replace(ENGLISH, "zh")
        say(
            "warning: the captions have no spaces between their words, so each counts as one word, and the "
            f"scores mean nothing. Add --language {language} to segment them."
        )
