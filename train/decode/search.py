"""Generating captions: the search's settings, the built-in constraints, and wider beams where those fail.

A strict search always meets the length level, and every other level if some beam does. It also avoids
captions that stop in mid-phrase, which a forced length would otherwise cause.

A new constraint is one class, and one line in `CONSTRAINTS`.

Shapes: N captions, S control signals, T steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.languages import has_unspaced_script
from capsteer.annotate.signals.controls import Controls, Inspection, or_asked
from capsteer.annotate.signals.length import Length
from capsteer.annotate.signals.tense import Tense
from capsteer.annotate.text.fluency import words_that_would_loop, words_that_would_repeat
from capsteer.annotate.text.phrases import has_phrase
from capsteer.annotate.text.vocabulary import PAD, Chunked
from capsteer.common.console import progress
from capsteer.common.devices import autocast, batch_size
from capsteer.common.resources import adapt_spinning
from capsteer.common.settings import Precision
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request, SplitPhotos, pad_regions, stack_requests
from capsteer.train.data.codec import Codec
from capsteer.train.decode.beam import Finalists, beam_search
from capsteer.train.decode.constraints import HOPELESS, Constraint, Hypothesis, TextConstraint
from capsteer.train.decode.rules import Rules
from capsteer.train.decode.wording import Wording, Words
from capsteer.train.models.context import OPEN, Context

WIDER_BEAMS = (8, 32)  # tried in turn for the captions that still have a fault
MOST_BEAMS = 2048  # of all captions that a GPU searches for at once
EXTRA_BEAMS = 3  # of a first search for words: they hold the hypotheses that have more of those
# The penalties of faults. All are far beyond any log-probability, and each matters more than the one before.
MISSED_LEVEL = 1e3
BAD_ENDING = 1e4
WRONG_SIZE = 3e4
SHORT_WORD = 3  # characters, with its space


@dataclass(frozen=True)
class Limits:
    """A user's own limits on a caption's size. They take the place of the length level's bounds."""

    fewest_words: int
    most_words: int
    most_characters: float = math.inf

    def met_by(self, caption: Chunked) -> bool:
        """Whether the caption fits, by the tokeniser's count of words and by any spaces between them."""
        counts = [len(caption.words)]
        if not has_unspaced_script(caption.text):
            counts.append(len(caption.text.split()))
        fits = self.fewest_words <= min(counts) and max(counts) <= self.most_words
        return fits and len(caption.text) <= self.most_characters

    def leave_room_for(self, beginning: Chunked) -> bool:
        """Whether the words that a caption still needs are likely to fit."""
        needed = max(0, self.fewest_words - len(beginning.words))
        each = 1 if has_unspaced_script(beginning.text) else SHORT_WORD
        return len(beginning.text) + each * needed <= self.most_characters


@dataclass(frozen=True)
class Search:
    """How captions are searched for: the width of the beam, the precision, and what they must meet."""

    beam: int = 2
    precision: Precision = "auto"
    strict: bool = False  # whether the levels must be met, or are only aimed at
    # Whether endings are checked with a tagger, or by word lists alone. Those know "with a" and "a red", but
    # no other adjective than colours.
    use_tagger: bool = True
    no_repeats: bool = False  # never write the same three words twice, nor fewer twice in a row
    limits: Limits | None = None
    # The signals whose levels a user has asked for. A strict search spares no effort on them, and leaves the
    # others to the model. Without them all signals count, as in the protocol of `predict`.
    required: frozenset[str] | None = None
    candidates: int = 1  # the drafts that are wanted of each caption; the beam is at least as wide

    @property
    def whole_sentences(self) -> bool:
        """Whether a caption must end well, instead of being cut at its limit."""
        return self.strict or self.limits is not None


class Draft(NamedTuple):
    """What the model wrote, and how likely it finds that."""

    caption: Chunked
    log_probability: float


@dataclass(frozen=True)
class Task:
    """What one search is asked: all that a constraint is made from."""

    checkpoint: Checkpoint
    search: Search
    levels: np.ndarray  # (N, S), OPEN where any will do
    wordings: Sequence[Wording]

    def caption(self, state: Hypothesis) -> Chunked:
        """What a reader would get of the hypothesis."""
        return self.wordings[state.caption].edit(self.checkpoint.codec.decode(state.tokens))


@dataclass
class NoRepeats(TextConstraint):
    """No run of three words is written twice, and no shorter one twice in a row."""

    codec: Codec

    @classmethod
    def of(cls, task: Task) -> Self | None:
        return cls(task.checkpoint.codec) if task.search.no_repeats else None

    def banned(self, state: Hypothesis) -> list[int]:
        words = self.codec.decode(state.tokens).words
        # The next id may begin a word, or go on with the last one.
        candidates = {token for word in _repeating(words) for token in self.codec.last_ids(word, False)}
        for word in _repeating(words[:-1]):
            if word.startswith(words[-1]) or not word.isascii():
                candidates.update(self.codec.last_ids(word, True))
        longer = {token: self.codec.decode([*state.tokens, token]).words for token in candidates}
        return [
            token for token, each in longer.items() if each != words and each[-1] in _repeating(each[:-1])
        ]


def _repeating(words: Sequence[str]) -> set[str]:
    return {*words_that_would_repeat(words), *words_that_would_loop(words)}


@dataclass
class Size(TextConstraint):
    """The text keeps to a user's limits. The rules count its words too, but cannot count characters."""

    task: Task
    limits: Limits
    clitics: list[int]  # the ids that are banned
    guides: bool

    @classmethod
    def of(cls, task: Task) -> Self | None:
        codec, search, limits = task.checkpoint.codec, task.search, task.search.limits
        if limits is None:
            return None
        # "man's" is two words to the tokeniser and one to a reader, so it would leave the caption short.
        clitics = codec.clitics.nonzero().flatten().tolist() if limits.fewest_words > 1 else []
        return cls(task, limits, clitics, search.required is not None and limits.most_characters < math.inf)

    def banned(self, state: Hypothesis) -> list[int]:
        return self.clitics

    def penalties(self, states: Sequence[Hypothesis]) -> list[float]:
        return [0 if self.limits.met_by(self.task.caption(state)) else WRONG_SIZE for state in states]

    def progress(self, states: Sequence[Hypothesis]) -> list[float]:
        return [0 if self.limits.leave_room_for(self.task.caption(state)) else HOPELESS for state in states]


@dataclass
class LevelsAndEnding(TextConstraint):
    """A caption has its levels, and does not stop in mid-phrase. One run of the tagger checks both."""

    task: Task
    controls: Controls
    levels: np.ndarray  # (N, S), OPEN where any will do
    use_tagger: bool
    guides: bool  # towards the tense

    @classmethod
    def of(cls, task: Task) -> Self | None:
        controls, search = task.checkpoint.controls, task.search
        if not search.whole_sentences:
            return None
        counted = [search.strict and not (search.limits and isinstance(s, Length)) for s in controls.signals]
        levels = np.where(np.array(counted, bool), task.levels, OPEN)
        seeks_tense = search.strict and Tense.name in (search.required or ())
        return cls(task, controls, levels, search.use_tagger, seeks_tense)

    def penalties(self, states: Sequence[Hypothesis]) -> list[float]:
        captions, asked = self._words_and_levels(states)
        found = self._inspect(captions)
        missed = ((or_asked(found.levels, asked) != asked) & (asked != OPEN)).sum(1)
        return (MISSED_LEVEL * missed + BAD_ENDING * found.bad_endings).tolist()

    def progress(self, states: Sequence[Hypothesis]) -> list[float]:
        beginnings, asked = self._words_and_levels(states)
        place = self.controls.names.index(Tense.name)
        so_far, wanted = self.controls.label(beginnings)[:, place], asked[:, place]
        none, be = map(Tense.levels.index, ("none", "be"))  # a first verb decides, unless "be" follows
        is_lost = (so_far != wanted) & (so_far != none) & (wanted != be)
        return np.where(is_lost, HOPELESS, so_far == wanted).tolist()

    def _words_and_levels(self, states: Sequence[Hypothesis]) -> tuple[list[list[str]], np.ndarray]:
        words = [self.task.caption(state).words for state in states]
        return words, self.levels[[state.caption for state in states]]

    def _inspect(self, captions: list[list[str]]) -> Inspection:
        if self.use_tagger:
            return self.controls.inspect(captions)
        no_tags = [[""] * len(words) for words in captions]
        return Inspection(self.controls.label(captions), self.controls.bad_endings(captions, no_tags))


def _words(task: Task) -> Words | None:
    return Words(task.checkpoint.codec, task.wordings) if any(each.guides for each in task.wordings) else None


# Each makes its constraint, or None if that is not asked for.
CONSTRAINTS: list[Callable[[Task], Constraint | None]] = [NoRepeats.of, Size.of, LevelsAndEnding.of, _words]


def captions_per_batch(checkpoint: Checkpoint, beam: int) -> int:
    """How many captions the model's device searches for at once, with so many beams each."""
    model = checkpoint.model
    return max(
        1, batch_size(checkpoint.device, model.beams_per_batch, model.beam_megabytes, MOST_BEAMS) // beam
    )


def find_captions(
    checkpoint: Checkpoint,
    context: Context,
    levels: Tensor,
    search: Search,
    wordings: Sequence[Wording] = (),
    finalists: Finalists | None = None,
) -> Tensor:
    """The likeliest drafts (N, T) among those with the fewest faults, given the host's levels (N, S)."""
    model = checkpoint.model
    wordings = wordings or [Wording()] * len(context)
    if search.required is not None:
        free = [name not in search.required for name in checkpoint.controls.names]
        levels = levels.masked_fill(torch.tensor(free, dtype=torch.bool), OPEN)
    task = Task(checkpoint, search, levels.numpy(), wordings)
    rules = _rules(task, context)
    if context.bounds is not None:
        # The model counts down to where its level and the limits overlap.
        limits = search.limits
        bounds = context.bounds.clamp(limits.fewest_words, limits.most_words) if limits else context.bounds
        context = replace(context, bounds=_for_drafts(bounds, task))
    constraints = [constraint for make in CONSTRAINTS if (constraint := make(task)) is not None]

    has_words = any(wording.guides for wording in wordings)
    beam = max(search.beam + EXTRA_BEAMS * has_words, search.candidates)
    best = beam_search(model, context, rules, beam, constraints, guided=has_words, finalists=finalists)
    if not constraints:
        return best
    best_penalties = _penalties(constraints, range(len(context)), best)

    def search_again(least_penalty: float, width: int, guided: bool, under: Sequence[Constraint]) -> None:
        to_do, size = np.flatnonzero(best_penalties >= least_penalty), captions_per_batch(checkpoint, width)
        for faulty in (to_do[start : start + size] for start in range(0, len(to_do), size)):
            rows, captions = torch.from_numpy(faulty).to(context.device), faulty.tolist()
            own = context.pick(rows).compact()
            found = beam_search(model, own, rules.pick(rows), width, under, captions, guided, finalists)
            found_penalties = _penalties(constraints, captions, found)
            better = found_penalties < best_penalties[faulty]
            best[faulty[better]] = found[torch.from_numpy(better).to(found.device)]
            best_penalties[faulty[better]] = found_penalties[better]

    guided = any(constraint.guides for constraint in constraints)
    # The widest search takes a pretrained model seconds, which a level missed in a test is not worth.
    is_costly = checkpoint.config.model.entry.slow_to_search and search.required is None
    for width in WIDER_BEAMS:
        if width > beam or (guided and not has_words):
            worth_it = BAD_ENDING if is_costly and width == WIDER_BEAMS[-1] else MISSED_LEVEL
            search_again(worth_it, width, guided, constraints)
    if has_words:  # a best effort, where every hypothesis was hopeless
        lenient = [replace(each, insists=False) if isinstance(each, Words) else each for each in constraints]
        search_again(math.inf, beam, True, lenient)
        search_again(math.inf, beam, False, constraints)
    return best


def _rules(task: Task, context: Context) -> Rules:
    """The model's rules. For whole sentences they have the limits, or else the length levels' bounds."""
    checkpoint, limits = task.checkpoint, task.search.limits
    model, max_words = checkpoint.model, checkpoint.config.model.max_words
    rules = Rules.of(model, context, max_words)
    if not task.search.whole_sentences:
        return rules
    if limits:
        bounds = torch.tensor([limits.fewest_words, limits.most_words]).expand(len(context), 2)
    else:
        bounds = model.word_bounds(torch.from_numpy(task.levels), max_words)
    fewest, most = _for_drafts(bounds.to(context.device), task).unbind(1)
    return replace(rules, fewest=fewest, most=most, unfinished=checkpoint.codec.unfinished.to(context.device))


def _for_drafts(bounds: Tensor, task: Task) -> Tensor:
    """The fewest and the most words (N, 2) of the drafts whose captions have these bounds."""
    spare = bounds.new_tensor([wording.spare_words for wording in task.wordings])[:, None]
    max_words = task.checkpoint.config.model.max_words
    is_open = (bounds[:, :1] == 1) & (bounds[:, 1:] == max_words)
    return (bounds + spare * ((bounds > 1) & ~is_open)).clamp(1, max_words)


def _penalties(constraints: Sequence[Constraint], captions: Sequence[int], tokens: Tensor) -> np.ndarray:
    """The summed penalties (N,) of the numbered captions, given the tokens (N, T) that a search found."""
    rows = [[token for token in row if token != PAD] for row in tokens.tolist()]
    total = np.array([0.0 if row else math.inf for row in rows])
    for constraint in constraints:
        pairs = zip(rows, map(constraint.start, captions), strict=True)
        total += constraint.penalties([reduce(constraint.advance, row, start) for row, start in pairs])
    return total


def generate(
    checkpoint: Checkpoint,
    features: Sequence[np.ndarray],
    requests: Sequence[Sequence[Request]],
    search: Search,
    wordings: Sequence[Wording] = (),
) -> list[Chunked]:
    """The best of `generate_drafts` for each request."""
    return [drafts[0].caption for drafts in generate_drafts(checkpoint, features, requests, search, wordings)]


@torch.no_grad()
def generate_drafts(
    checkpoint: Checkpoint,
    features: Sequence[np.ndarray],
    requests: Sequence[Sequence[Request]],
    search: Search,
    wordings: Sequence[Wording] = (),
) -> list[list[Draft]]:
    """The drafts, best first, for every request of every photo. A repeated request is searched once.

    `wordings` has one for each request, or none. Without one, a draft is the caption.
    """
    adapt_spinning(torch.get_num_threads())
    model = checkpoint.model.eval()
    device = checkpoint.device
    rows = [(photo, request) for photo, of_photo in enumerate(requests) for request in of_photo]
    asked = [(*row, wording) for row, wording in zip(rows, wordings or repeat(Wording()), strict=False)]
    distinct = list(dict.fromkeys(asked))
    photos, distinct_requests, distinct_wordings = zip(*distinct, strict=True)
    stacked = stack_requests(photos, distinct_requests)
    finalists = Finalists(search.candidates)
    with autocast(device, search.precision):
        context = model.condition(model.encode(*pad_regions(features, device)), stacked)
        found = find_captions(checkpoint, context, stacked.levels, search, distinct_wordings, finalists)
    drafts = {
        request: [
            Draft(checkpoint.codec.decode(row), log_p)
            for row, log_p in finalists.beside(number, best).items()
        ]
        for number, (request, best) in enumerate(zip(distinct, found.tolist(), strict=True))
    }
    return [drafts[request] for request in asked]


def style_wording(checkpoint: Checkpoint, features: np.ndarray) -> Wording:
    """The wording that asks for the model's style alone, for one photo's features.

    Nobody has asked for its names. So a photo gets one only if the model is sure of the noun, and also says
    it unbidden.
    """

    def shows(noun: str) -> bool:
        if not checkpoint.model.sees(features, noun, surely=True):
            return False
        unsteered = Request((OPEN,) * len(checkpoint.controls.signals))
        [draft] = generate(checkpoint, [features], [[unsteered]], Search(no_repeats=True))
        return has_phrase(draft.text, noun)

    return Wording.in_style(checkpoint.config.style, shows)


def generate_for_photos(
    checkpoint: Checkpoint, photos: SplitPhotos, requests: Sequence[Sequence[Request]], search: Search
) -> list[Chunked]:
    """A caption in the model's style for every request of every photo of a split, generated in batches."""
    size = max(1, captions_per_batch(checkpoint, search.beam) // max(map(len, requests), default=1))
    captions: list[Chunked] = []
    with progress("writing captions", len(requests)) as advance:
        for start in range(0, len(requests), size):
            features = [photos.features[photo.image_id] for photo in photos.annotated[start : start + size]]
            asked = requests[start : start + size]
            wordings = []
            for own, of_photo in zip(features, asked, strict=True):
                wordings += [style_wording(checkpoint, own)] * len(of_photo)
            captions += map(Wording.edit, wordings, generate(checkpoint, features, asked, search, wordings))
            advance(len(features))
    return captions
