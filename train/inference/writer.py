"""Writing the captions of a batch of photos that have been read: the search, and the checker's choice."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache

from capsteer.annotate.grounding.checker import Checker
from capsteer.common.console import announce
from capsteer.common.devices import autocast
from capsteer.common.download import DownloadError
from capsteer.common.errors import RequestError, UserError
from capsteer.common.files import bytes_digest
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request
from capsteer.train.decode.search import Draft, Search, generate_drafts
from capsteer.train.decode.wording import Wording
from capsteer.train.inference.matching import ranking, truest
from capsteer.train.inference.outcome import result_of
from capsteer.train.inference.request import NamedBoxes, PhotoCaption
from capsteer.train.inference.resolve import ResolvedRequest

KEPT_SEARCHES = 64

Finals = Sequence[tuple[Draft, PhotoCaption]]  # the drafts of one caption, each with its result


class Inputs(NamedTuple):
    """A photo and its request, as the model reads them."""

    name: str
    features: np.ndarray
    regions: Sequence[NamedBoxes]
    wording: Wording
    resolved: ResolvedRequest
    embedding: np.ndarray | None  # the checker's, unless none is asked for

    @property
    def asked(self) -> Request:
        return self.resolved.for_model(len(self.regions), self.wording)


class Writer:
    """A model, and the settings of the checker that chooses among its drafts."""

    def __init__(self, checkpoint: Checkpoint, check: FeatureSettings, device: str) -> None:
        self.checkpoint = checkpoint
        self._check = check
        self._device = device
        self._searched: LRUCache[object, list[list[Draft]]] = LRUCache(KEPT_SEARCHES)

    @cached_property
    def checker(self) -> Checker:
        announce("Loading the checker")
        try:
            return Checker(self._check, self._device)
        except DownloadError as error:
            raise UserError(f"{error} --candidates 0 writes captions without this checker.") from None

    def write(self, photos: Sequence[Inputs]) -> list[PhotoCaption | UserError]:
        """Each photo's caption, or the error that none of its size was found."""
        if not photos:
            return []
        announce("Writing the caption")
        finals = list(map(self._finalists, photos, self._drafts(photos)))
        checked = [n for n, photo in enumerate(photos) if finals[n] and photo.embedding is not None]
        chosen = self._choose([photos[n] for n in checked], [finals[n] for n in checked]) if checked else []
        by_number = dict(zip(checked, chosen, strict=True))
        return [
            by_number.get(number) or (own[0][1] if own else _no_size(photo.name))
            for number, (photo, own) in enumerate(zip(photos, finals, strict=True))
        ]

    def _drafts(self, photos: Sequence[Inputs]) -> list[list[Draft]]:
        """The first search's drafts for each. Those that have one kind of search are searched together."""
        kinds = [(photo.resolved.search, photo.wording.guides) for photo in photos]
        alike: dict[tuple[Search, bool], list[Inputs]] = {}
        for kind, photo in zip(kinds, photos, strict=True):
            alike.setdefault(kind, []).append(photo)
        drafts = {kind: iter(self._generate(group, kind[0])) for kind, group in alike.items()}
        return [next(drafts[kind]) for kind in kinds]

    @torch.inference_mode()
    def _generate(self, photos: Sequence[Inputs], search: Search) -> list[list[Draft]]:
        """The drafts for each. Recent ones are kept, since a limit on characters starts from them."""
        runs = [list(run) for _, run in groupby(photos, lambda photo: id(photo.features))]
        features = [run[0].features for run in runs]
        asked = [tuple(photo.asked for photo in run) for run in runs]
        wordings = [photo.wording for photo in photos]
        key = *(bytes_digest(each.tobytes()) for each in features), *asked, *wordings, search
        if key not in self._searched:
            self._searched[key] = generate_drafts(self.checkpoint, features, asked, search, wordings)
        return self._searched[key]

    @torch.inference_mode()
    def _finalists(self, photo: Inputs, drafts: list[Draft]) -> Finals:
        """The drafts of the right size, with their results. The checker gets those that miss the least."""
        drafts = photo.resolved.fit(drafts, photo.features, photo.asked, photo.wording)
        results = [
            result_of(
                draft.caption, photo.name, photo.regions, photo.wording, photo.resolved, self.checkpoint
            )
            for draft in drafts
        ]
        fewest = min((len(result.missed) for result in results), default=0)
        pairs = zip(drafts, results, strict=True)
        return [pair for pair in pairs if photo.embedding is None or len(pair[1].missed) == fewest]

    @torch.inference_mode()
    def _choose(self, photos: Sequence[Inputs], finals: Sequence[Finals]) -> list[PhotoCaption]:
        """The truest of each photo's finalists."""
        drafts, counts = [[draft for draft, _ in own] for own in finals], list(map(len, finals))
        embeddings = np.repeat(np.array([photo.embedding for photo in photos]), counts, 0)
        logits = self.checker(embeddings, [draft.caption.text for own in drafts for draft in own])
        choices = list(zip(drafts, np.split(logits, np.cumsum(counts)[:-1]), strict=True))
        can_be_asked = self.checkpoint.config.model.entry.adapts_base and self.checkpoint.controls.is_english
        found = truest(choices, partial(self._odds, photos) if can_be_asked else None)
        chosen = []
        for own, choice, (place, match, doubtful) in zip(finals, choices, found, strict=True):
            _, *others = dict.fromkeys(own[each][1].caption for each in (place, *ranking(*choice)))
            chosen.append(replace(own[place][1], match=round(match, 3), doubtful=doubtful, others=others))
        return chosen

    def _odds(self, photos: Sequence[Inputs], asked: Sequence[tuple[int, str]]) -> list[float]:
        """The log-odds of phrases in the numbered photos. A name that was asked for cannot be seen."""
        with autocast(self.checkpoint.device, "auto"):  # as in the search, whose prefixes then serve again
            odds = self.checkpoint.model.odds_of([(photos[number].features, text) for number, text in asked])
        names = [[n.lower() for n in photo.resolved.request.include if not n.islower()] for photo in photos]
        return [math.inf if text in names[n] else own for (n, text), own in zip(asked, odds, strict=True)]


def _no_size(name: str) -> RequestError:
    problem = f"{name}: no caption of that size was found."
    return RequestError("size", problem, "Allow more characters or other words.")
