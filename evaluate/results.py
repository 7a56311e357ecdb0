"""Reading another program's results, and scoring them against a caption file."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import contains
from pathlib import Path
from shlex import quote

from capsteer.annotate.languages import ENGLISH, guess_language, is_unsegmented
from capsteer.annotate.readers.registry import read_caption_file
from capsteer.annotate.readers.table import row_captions
from capsteer.annotate.records import Caption, names_of, without_markers
from capsteer.annotate.settings import CorpusSettings, Fields
from capsteer.annotate.tables.caption_file import CaptionFile, corpus_encoding
from capsteer.annotate.tables.columns import ALIASES, REFERENCE_COLUMNS, MissingColumnError, choose_columns
from capsteer.annotate.tables.containers import table_rows
from capsteer.annotate.tables.rows import Row, is_kept
from capsteer.common.console import say
from capsteer.common.delimited import as_text_cell, standard_names
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import atomic_path
from capsteer.common.photo_names import NameRule, PhotoNames
from capsteer.evaluate.metrics.registry import Examples, Sight
from capsteer.evaluate.scorer import Scorer, Scores
from capsteer.evaluate.settings import EvaluateSettings

PER_PHOTO_FORMATS = (".csv", ".jsonl")


@dataclass(frozen=True)
class ScoreOptions:
    """How the two files are read, where their usual names do not tell, and what is seen of the photos."""

    image_column: str = ""  # of the results
    caption_column: str = ""
    keep: str = ""  # a JMESPath filter on their rows
    references: CorpusSettings = field(default_factory=CorpusSettings)
    names: NameRule = "auto"
    language: str = ENGLISH
    # Gives what is known of the scored photos, from the names of all photos and the ids of those.
    sight: Callable[[PhotoNames, Sequence[str]], Sight] = lambda _photos, _wanted: {}


@dataclass(frozen=True)
class ScoredSystem:
    """One system's captions by the names of their photos, their scores, and the caveats on those."""

    captions: dict[str, str]
    image_ids: list[str]  # of those photos, as the references have them
    scores: Scores
    caveats: list[str]


def score_results(
    results: Path, references: Path, settings: EvaluateSettings, options: ScoreOptions
) -> dict[str, ScoredSystem]:
    """The scores of each system in a file of results. A lone system has no name."""
    return _score_systems(_read_systems(results, references, options), settings, options)


def score_together(
    files: Mapping[str, Path],
    references: Path,
    settings: EvaluateSettings,
    options: ScoreOptions,
    known: Sequence[Caption] = (),
) -> dict[str, ScoredSystem]:
    """The scores of the systems in all these files, by name, on the photos that all of them have.

    The references are read from their file, unless they are `known`.
    """
    systems = {
        f"{name}: {system}" if system else name: matched
        for name, path in files.items()
        for system, matched in _read_systems(path, references, options, known).items()
    }
    first = next(iter(systems.values()))
    shared = set(first.image_ids).intersection(*(each.image_ids for each in systems.values()))
    if len(shared) < 2:
        raise UserError(f"{some_of(files)} have no two photos in common. Give results of the same split.")
    order = [image_id for image_id in first.image_ids if image_id in shared]
    return _score_systems({name: each.only(order) for name, each in systems.items()}, settings, options)


def _read_systems(
    results: Path, references: Path, options: ScoreOptions, known: Sequence[Caption] = ()
) -> dict[str, "_Matched"]:
    file, systems, captions = _read_files(results, references, options, known)
    matched = {
        name: _match(each.captions, captions[name], options.names, results, references)
        for name, each in systems.items()
    }
    if not options.caption_column:
        for name, each in systems.items():
            _check_column(each, matched[name], file)
    return matched


def _score_systems(
    systems: Mapping[str, "_Matched"], settings: EvaluateSettings, options: ScoreOptions
) -> dict[str, ScoredSystem]:
    language, caveats = options.language, []
    if language == ENGLISH and (language := _unsegmented_language(systems.values())) != ENGLISH:
        caveats.append("Text without spaces was divided into words by ICU; other segmenters score otherwise.")
    photos = PhotoNames({name: file for each in systems.values() for name, file in each.files.items()})
    wanted = list(dict.fromkeys(image_id for each in systems.values() for image_id in each.image_ids))
    with Scorer(settings, language, options.sight(photos, wanted)) as scorer:
        scored = {
            name: ScoredSystem(each.captions, each.image_ids, _score(scorer, each), each.caveats + caveats)
            for name, each in systems.items()
        }
    for metric, reason in scorer.unavailable.items():
        say(f"{metric} is unavailable. {reason}")
    return scored


def write_per_photo(path: Path, systems: Mapping[str, ScoredSystem]) -> None:
    """Write a row for each result, with its scores. Those of the whole file, such as BLEU, are left out."""
    rows = [
        ({"system": system} if len(systems) > 1 else {})
        | {"image": name, "caption": text}
        | {metric: float(each[row]) for metric, each in scored.scores.per_example.items()}
        for system, scored in systems.items()
        for row, (name, text) in enumerate(scored.captions.items())
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            lines = [list(rows[0]), *([as_text_cell(str(cell)) for cell in row.values()] for row in rows)]
            csv.writer(file).writerows(lines)


@dataclass(frozen=True)
class _Results:
    """One system's captions by the names of their photos, and the rows that hold them."""

    captions: dict[str, str]
    rows: list[Row]

    def other_texts(self, fields: Fields) -> list[str]:
        """The unread columns of sentences that differ from row to row, and are not named as references."""
        first, cells = self.rows[0], [row.as_dict() for row in self.rows]
        unused = [
            name
            for name in choose_columns(first.names, fields, first.place).unused
            if name.lower() not in REFERENCE_COLUMNS
        ]
        columns = {
            name: {each.get(name) for each in cells if isinstance(each.get(name), str)} for name in unused
        }
        return [
            name
            for name, texts in columns.items()
            if len(texts) > 1 and all(" " in text for text in texts if text)
        ]


def _read_files(
    results: Path, references: Path, options: ScoreOptions, known: Sequence[Caption]
) -> tuple[CaptionFile, dict[str, _Results], dict[str, list[Caption]]]:
    """The file of results, each system's results in it, and each system's references."""
    corpus = options.references
    source = CaptionFile(
        references, corpus_encoding(corpus.encoding), fields=replace(corpus.fields, reads_splits=False)
    )
    columns = (options.caption_column,) if options.caption_column else ()
    fields = Fields(options.image_column, columns, reads_splits=False, of_results=True)
    is_one_table = results.resolve() == references.resolve() and not corpus.query
    if is_one_table:
        fields = replace(fields, header=source.fields.header, delimiter=source.fields.delimiter)
        file = replace(source, fields=fields)
        systems = _read_results(file, options.keep or corpus.keep)
        captions = {name: _references_beside(each, file, source.fields) for name, each in systems.items()}
    else:
        file = CaptionFile(results, fields=fields)
        systems = _read_results(file, options.keep)
        shared = list(known or read_caption_file(source, corpus.format))
        captions = dict.fromkeys(systems, shared)
    for remark in dict.fromkeys([*file.notes.remarks, *source.notes.remarks]):
        say(f"note: {remark}")
    return file, systems, captions


def _read_results(file: CaptionFile, keep: str) -> dict[str, _Results]:
    """The results by system, of the rows that the JMESPath filter keeps. A lone system has no name."""
    rows = list(table_rows(file))
    if not rows:
        raise UserError(
            f'{file.path} holds no results. Expected a list: [{{"image_id": 1, "caption": "a dog"}}]'
        )
    if keep and not (rows := [row for row in rows if is_kept(row.as_dict(), keep)]):
        raise UserError(
            f"--keep {keep}: no row of {file.path} is left. Text stands in single quotes, as in "
            "--keep \"system=='blip'\"."
        )
    if not file.fields.image:
        rows = list(map(_with_photo, rows))
    by_place = {row.place: row for row in rows}
    captions = list(row_captions(rows, file))
    systems: dict[str, _Results] = {}
    for caption, system in zip(captions, _systems(captions, by_place, file), strict=True):
        results = systems.setdefault(system, _Results({}, []))
        results.captions[caption.image_id] = caption.text
        results.rows.append(by_place[caption.place])
    return systems


def _with_photo(row: Row) -> Row:
    """The row, with the name of its photo taken from an object inside it if it has none of its own."""
    for entry in (row.as_dict(), *(value for value in row.values if isinstance(value, dict))):
        if "image" in (names := standard_names(list(entry), ALIASES)):
            name = list(entry)[names.index("image")]
            if name in row.names:
                return row
            return row._replace(names=(*row.names, name), values=[*row.values, entry[name]])
    return row


def _systems(captions: Sequence[Caption], rows: dict[str, Row], file: CaptionFile) -> list[str]:
    """Each caption's system: its cell in the column that divides the file into sets of the same photos."""
    photos = [caption.image_id for caption in captions]
    counts = Counter(photos)
    most = max(counts.values())
    if most == 1:
        return [""] * len(captions)
    first = rows[captions[0].place]
    cells = [rows[caption.place].as_dict() for caption in captions]
    divisions: dict[tuple[int, ...], list[str]] = {}  # columns that agree are one division
    for column in choose_columns(first.names, file.fields, first.place).unused:
        systems = [str(each.get(column)) for each in cells]
        sizes = Counter(systems)
        is_one_each = len(set(zip(systems, photos, strict=True))) == len(photos)
        if is_one_each and len(sizes) == most and 2 * min(sizes.values()) > len(counts):
            divisions.setdefault(tuple(map(list(sizes).index, systems)), systems)
    if len(divisions) != 1:
        raise UserError(
            f"{file.path} has several captions for: {some_of(p for p in counts if counts[p] > 1)}. Keep one "
            "for each photo: choose rows as in --keep \"system=='blip'\", or name the column of the results "
            "with --caption-column NAME."
        )
    return next(iter(divisions.values()))


def _references_beside(results: _Results, file: CaptionFile, fields: Fields) -> list[Caption]:
    """The references in the rows of results, which must be other than the results themselves."""
    beside = replace(fields, image=fields.image or file.fields.image, beside_results=True)
    rows = {row.place: row for row in results.rows}.values()
    try:
        captions = list(row_captions(rows, replace(file, fields=beside)))
    except MissingColumnError:
        if fields.captions or fields.image:
            raise
        captions = []
    texts = [caption.text for caption in captions if caption.text]
    if texts in ([], list(filter(None, results.captions.values()))):
        raise UserError(
            f"{file.path} holds no references beside its results. Name their file with --references FILE, or "
            f"their column, among {some_of(results.rows[0].names, 20)}, with "
            "--set corpus.caption_column=NAME."
        )
    return captions


@dataclass(frozen=True)
class _Matched:
    """One system's results and their references, without markers, in lists that run in step."""

    captions: dict[str, str]  # as they were written, by the file's own names of their photos
    files: Mapping[str, str]  # of all photos that have references, by image id
    image_ids: list[str]  # as the references have them
    candidates: list[str]
    references: list[list[str]]
    caveats: list[str]  # on what was left out

    def only(self, image_ids: list[str]) -> "_Matched":
        """The results for these of its photos, in that order."""
        place = {image_id: row for row, image_id in enumerate(self.image_ids)}
        rows, captions = [place[image_id] for image_id in image_ids], list(self.captions.items())
        left_out = len(place) - len(rows)
        return replace(
            self,
            captions=dict(captions[row] for row in rows),
            image_ids=image_ids,
            candidates=[self.candidates[row] for row in rows],
            references=[self.references[row] for row in rows],
            caveats=self.caveats
            + [f"{left_out:,} photos that another system lacks are left out."] * bool(left_out),
        )


def _match(
    candidates: Mapping[str, str],
    captions: Sequence[Caption],
    rule: NameRule,
    results: Path,
    references: Path,
) -> _Matched:
    """Each result with the references of its photo. The two paths are for messages."""
    left_out = Counter(caption.left_out for caption in captions if caption.left_out)
    caveats = [f"Left out of the references: {count:,} {reason}." for reason, count in left_out.items()]
    usable, texts = [], dict[str, list[str]]()
    for caption in captions:
        if not caption.left_out and (text := without_markers(caption.text)):
            usable.append(caption if caption.file else replace(caption, file=caption.image_id))
            texts.setdefault(caption.image_id, []).append(text)
    if not usable:
        remedy = "corpus.keep chooses among the references, and --keep among the results"
        raise UserError(f"{references} gives no references: {remedy if caveats else 'name another file'}.")
    photos = names_of(usable)
    ids = _photos_of(candidates, photos, rule, results, references)
    if missing := texts.keys() - set(ids.values()):
        caveats.append(
            f"The scores are of the {len(candidates):,} photos that have a result, of {len(texts):,} with "
            f"references. Without one: {some_of(photo for photo in texts if photo in missing)}."
        )
    written = {name: without_markers(candidate) for name, candidate in candidates.items()}
    if not any(written.values()):
        raise UserError(f"{results}: every result is empty. Name their column with --caption-column NAME.")
    if empty := [name for name, text in written.items() if not text]:
        caveats.append(f"These photos' results are empty, and score 0: {some_of(empty)}.")
    image_ids = [ids[name] for name in written]
    of_each = [texts[photo] for photo in image_ids]
    return _Matched(dict(candidates), photos.files, image_ids, list(written.values()), of_each, caveats)


def _photos_of(
    candidates: Mapping[str, str], photos: PhotoNames, rule: NameRule, results: Path, references: Path
) -> dict[str, str]:
    """The references' id for each result's name."""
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


def _check_column(results: _Results, matched: _Matched, file: CaptionFile) -> None:
    """Refuse results that are all references or all one prompt, if another column may hold the real ones."""
    are_references = all(map(contains, matched.references, matched.candidates))
    are_alike = len(set(results.captions.values())) == 1
    if (are_references or are_alike) and (others := results.other_texts(file.fields)):
        raise UserError(
            f"{file.path}: the captions, such as {matched.candidates[0][:60]!r}, are all "
            f"{'references' if are_references else 'the same'}. Name the column of the results, as in "
            f"--caption-column {quote(others[0])}."
        )


def _unsegmented_language(systems: Iterable[_Matched]) -> str:
    """The language of results or references that have no spaces between their words, or else English."""
    sides = (side for each in systems for side in ([group[0] for group in each.references], each.candidates))
    texts = next(filter(is_unsegmented, sides), None)
    return guess_language(texts).replace(ENGLISH, "zh") if texts else ENGLISH


def _score(scorer: Scorer, matched: _Matched) -> Scores:
    """The scores of the results. All texts are tokenised in one call, which may start Java."""
    groups = [[text, *group] for text, group in zip(matched.candidates, matched.references, strict=True)]
    tokens = iter(scorer.tokenize([text for group in groups for text in group]))
    rows = [list(islice(tokens, len(group))) for group in groups]
    written = matched.candidates, dict(zip(matched.image_ids, matched.references, strict=True))
    return scorer.score(
        Examples(matched.image_ids, [row[0] for row in rows], [row[1:] for row in rows], *written)
    )
