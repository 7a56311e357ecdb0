"""A user's request in one model's terms: the levels to write at, the limits on size, and the search."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsteer.annotate.grounding.locate import check_names
from capsteer.annotate.signals.length import Length
from capsteer.common.errors import RequestError, UserError
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request
from capsteer.train.data.keywords import encode_keywords
from capsteer.train.decode.search import Draft, Limits, Search, generate_drafts
from capsteer.train.decode.wording import Wording
from capsteer.train.inference.phrasing import check_phrases, fewest_words
from capsteer.train.inference.request import CaptionRequest
from capsteer.train.models.context import OPEN

MOST_REGIONS = 20
CANDIDATES, MOST_CANDIDATES = 8, 100
WORDS_A_REGION = 4  # about the mean of Flickr30k Entities
FEWEST_WORDS = 2  # of a caption that is shortened; a limit that allows no more is not met


class ResolvedRequest:
    """A request as the model of a folder can follow it.

    One that it cannot follow is refused here, before time is spent on a detector or a photo.
    """

    def __init__(self, request: CaptionRequest, checkpoint: Checkpoint, folder: Path) -> None:
        self.request = request
        self._checkpoint = checkpoint
        _check_options(request)
        self.limits = _limits(request, checkpoint.config.model.max_words)
        _check_regions(request, checkpoint, folder)
        check_phrases(request, checkpoint, self.limits)
        self.candidates = candidates_of(request, checkpoint)
        self._search = replace(_search(request, checkpoint), candidates=max(1, self.candidates))
        self._holds_length = request.strict and "length" in request.levels
        self._levels = dict(request.levels)
        if self.limits and request.words is not None:
            middle = (self.limits.fewest_words + self.limits.most_words) // 2
            self._levels["length"] = max(middle, min(len(request.regions), self.limits.most_words))
        self.for_model(len(request.regions))  # which refuses unknown levels, and too many regions

    @property
    def search(self) -> Search:
        """The first search, which counts words but no characters. `fit` then shortens what is too long.

        Under a limit on characters alone, a strict one is the search without it, whose caption may be kept.
        """
        if not self.limits or (self.request.strict and self.request.words is None):
            return self._search
        return replace(self._search, limits=replace(self.limits, most_characters=math.inf))

    @property
    def most_words(self) -> int:
        """The most words at the length that the model aims at."""
        length = self._levels.get("length")
        limit = self._checkpoint.config.model.max_words
        for signal in self._checkpoint.controls.signals:
            if isinstance(signal, Length) and isinstance(length, str) and length in signal.levels:
                return [*signal.edges, limit][list(signal.levels).index(length)]
        return length if isinstance(length, int) else limit

    def for_model(self, regions: int, wording: Wording | None = None) -> Request:
        """The model's request for a photo with so many regions.

        The model chooses the levels that are left open. If it has not learned to, they get their defaults.
        """
        controls, config = self._checkpoint.controls, self._checkpoint.config
        levels = dict(self._levels)
        if self.request.words is not None and "length" not in controls.names:
            del levels["length"]  # a number of words can be asked of a model that no length steers
        if self._checkpoint.model.takes_open_levels:
            chosen = controls.parse(levels, [OPEN] * len(controls.signals))
        else:
            default = {"length": WORDS_A_REGION * regions} if regions and "length" in controls.names else {}
            chosen = controls.parse({**default, **levels}, config.commonest_levels)
        _check_room(regions, self.most_words, config.model.max_words)
        request = Request(tuple(chosen), tuple(range(1, regions + 1)))
        if wording and config.model.reads_keywords:
            keywords = encode_keywords(self._checkpoint.codec, wording.names, wording.keywords)
            return request._replace(keywords=keywords)
        return request

    def fit(self, drafts: list[Draft], features: np.ndarray, asked: Request, wording: Wording) -> list[Draft]:
        """Those drafts that have the size, or those of a search for shorter ones if all are too long."""
        if not self.limits:
            return drafts
        if self._holds_length:  # shorter words are tried before fewer words than the level has
            assert self._checkpoint.model.length_levels
            place, spans = self._checkpoint.model.length_levels
            at_level = Limits(*spans[asked.levels[place]], self.limits.most_characters)
            within_level = self._shorten(drafts, features, asked, wording, at_level)
            drafts = within_level if self.limits.met_by(wording.edit(within_level[0].caption)) else drafts
        drafts = self._shorten(drafts, features, asked, wording, self.limits)
        return [draft for draft in drafts if self.limits.met_by(wording.edit(draft.caption))]

    def _shorten(
        self, drafts: list[Draft], features: np.ndarray, asked: Request, wording: Wording, limits: Limits
    ) -> list[Draft]:
        """The drafts whose captions fit, or else some with fewer words.

        Only when no word can be spared does the search itself look for shorter words. A search may return a
        word more than it was allowed, so each allows fewer than the one before.
        """
        if fitting := [draft for draft in drafts if limits.met_by(wording.edit(draft.caption))]:
            return fitting
        controls = self._checkpoint.controls
        needed = max(limits.fewest_words, FEWEST_WORDS, len(asked.regions), fewest_words(wording))
        floor, most = min(limits.most_words, needed), limits.most_words + 1
        while len((caption := wording.edit(drafts[0].caption)).text) > limits.most_characters:
            is_last = min(most, len(caption.words)) <= floor
            likely_to_fit = int(len(caption.words) * limits.most_characters / len(caption.text))
            most = max(floor, min(most - 1, likely_to_fit))
            tighter = Limits(limits.fewest_words, most, limits.most_characters if is_last else math.inf)
            if "length" in controls.names:
                asked = asked._replace(levels=tuple(controls.parse({"length": most}, asked.levels)))
            search = replace(self._search, limits=tighter)
            [drafts] = generate_drafts(self._checkpoint, [features], [[asked]], search, [wording])
            if is_last:
                break
        return drafts


def candidates_of(request: CaptionRequest, checkpoint: Checkpoint) -> int:
    """How many captions the checker compares."""
    # `match` is calibrated for a model that chooses its own levels, and writes English.
    is_checked = checkpoint.config.model.reads_keywords and checkpoint.controls.is_english
    return CANDIDATES * is_checked if request.candidates is None else request.candidates


def _limits(request: CaptionRequest, max_words: int) -> Limits | None:
    """The limits that the request sets to a model which writes up to `max_words`, if it sets any."""
    if not request.has_size:
        return None
    words, max_chars = request.words, request.max_chars
    fewest, most = (words, words) if isinstance(words, int) else words or (1, max_words)
    if not 1 <= fewest <= most <= max_words:
        problem = f"This model writes 1 to {max_words} words."
        raise RequestError("size", problem, "Ask for a number or a rising range of those.")
    if max_chars is not None and max_chars < 2 * fewest:
        problem = f"{fewest} words do not fit into {max_chars} characters."
        raise RequestError("size", problem, "Allow more characters.")
    return Limits(fewest, most, math.inf if max_chars is None else max_chars)


def _search(request: CaptionRequest, checkpoint: Checkpoint) -> Search:
    no_repeats = request.no_repeats
    if no_repeats is None:
        no_repeats = request.has_size or checkpoint.config.model.entry.bans_repeats
    return Search(
        request.beam,
        strict=request.strict,
        # A model whose signals read no tags must caption where no tagger is installed.
        use_tagger=checkpoint.controls.reads_tags,
        no_repeats=no_repeats,
        required=frozenset(request.levels) if request.strict else None,
    )


def _check_options(request: CaptionRequest) -> None:
    """Refuse what no model could follow."""
    check_names(request.region_names)
    if not 0 <= (request.candidates or 0) <= MOST_CANDIDATES:
        raise UserError(
            f"{request.candidates} candidates cannot be compared. Ask for 0 to {MOST_CANDIDATES}."
        )
    if request.any_order and not request.regions:
        raise UserError("--any-order orders the regions that you give. Add --box or --region.")
    if request.words is not None and "length" in request.levels:
        problem = "Both a length level and a number of words are asked for."
        raise RequestError("size", problem, "Give one of them.")


def _check_regions(request: CaptionRequest, checkpoint: Checkpoint, folder: Path) -> None:
    """Refuse regions to a model that takes none, and their lack to one that needs them."""
    if request.regions and not checkpoint.model.points:
        raise RequestError(
            "regions",
            f"{folder} is not steered by regions.",
            "Leave them out, or use a pointer model or the starter.",
            "Leave --box and --region out, or use --model train-pointer or --model starter.",
        )
    model = checkpoint.config.model
    if not request.regions and model.points and model.entry.reads_grid and not model.takes_words:
        problem = f"{folder} describes the regions that you give."
        raise RequestError("regions", problem, "Add one.", "Add --box or --region.")


def _check_room(regions: int, words: int, max_words: int) -> None:
    """Refuse a length that the model cannot write, or that cannot hold so many regions."""
    if not 1 <= words <= max_words:
        problem = f"This model writes 1 to {max_words} words."
        raise RequestError("size", problem, "Ask for a length in that range.")
    if regions > MOST_REGIONS:
        problem = f"{regions} regions are more than a caption can hold."
        raise RequestError("regions", problem, f"Give at most {MOST_REGIONS}.")
    if regions > words:
        problem = (
            f"{regions} regions cannot be described in {words} words: each needs at least one, and most take "
            f"about {WORDS_A_REGION}."
        )
        raise RequestError("regions", problem, "Ask for more words, or give fewer boxes.")
