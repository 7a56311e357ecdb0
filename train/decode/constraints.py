"""The interface of a constraint on a beam search, and the tracker that keeps its state for each hypothesis.

Constraints are plain Python and run on the host, so they can read a caption's text. What holds for sampling
too, and must not wait for a GPU, is in `rules`. The built-in constraints are in `search`.

Shapes: H hypotheses, V token ids.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from capsteer.annotate.text.vocabulary import END

HOPELESS = -math.inf  # the progress of a hypothesis that can no longer meet a constraint

State = TypeVar("State")


class Constraint(ABC, Generic[State]):
    """Something that is asked of a caption, with a state for each hypothesis of the search.

    A subclass says how the state starts and advances, and overrides any of `banned`, `wanted`,
    `penalties` and `progress`. The last two take many states at once, so that a tagger can run on a batch.
    """

    guides = False  # whether a guided search asks for its `progress`

    @abstractmethod
    def start(self, caption: int) -> State:
        """The state before the first token of the caption with that number."""

    @abstractmethod
    def advance(self, state: State, token: int) -> State:
        """The state after the token, which may be NEXT or END. The old one is shared, and must not change."""

    def banned(self, state: State) -> Iterable[int]:
        """The ids that an open hypothesis may not write next."""
        return ()

    def wanted(self, state: State) -> Iterable[int]:
        """The ids that a guided search tries next, however unlikely they are. No constraint may ban them."""
        return ()

    def penalties(self, states: Sequence[State]) -> Sequence[float]:
        """How much to take off the log-probability of each finished caption. None of them is negative."""
        return [0.0] * len(states)

    def progress(self, states: Sequence[State]) -> Sequence[float]:
        """For each hypothesis, how many of the things sought it has, or HOPELESS if it cannot get them all.

        A part of the beam is kept for those that have more, however likely the others are.
        """
        return [0.0] * len(states)


class Hypothesis(NamedTuple):
    """The number of a caption, and the tokens that have been written for it."""

    caption: int
    tokens: tuple[int, ...]


class TextConstraint(Constraint[Hypothesis]):
    """A constraint whose state is all that has been written."""

    def start(self, caption: int) -> Hypothesis:
        return Hypothesis(caption, ())

    def advance(self, state: Hypothesis, token: int) -> Hypothesis:
        return Hypothesis(state.caption, (*state.tokens, token))


class Tracker:
    """The states of the constraints, for each row of a beam search that holds an open hypothesis."""

    def __init__(self, constraints: Sequence[Constraint], captions: Iterable[int]) -> None:
        self._constraints = constraints
        # By row, a state for each constraint.
        self._open: dict[int, list[Any]] = {
            row: [each.start(caption) for each in constraints] for row, caption in enumerate(captions)
        }

    def restrict(self, log_probabilities: Tensor) -> list[tuple[int, int]]:
        """Forbid the banned ids in the log-probabilities (H, V), in place. Returns the wanted ones by row."""
        wanted, banned = [], []
        for row, states in self._open.items():
            for constraint, state in zip(self._constraints, states, strict=True):
                wanted += [(row, token) for token in constraint.wanted(state)]
                banned += [(row, token) for token in constraint.banned(state)]
        if pairs := list(set(banned) - set(wanted)):
            rows, tokens = torch.tensor(pairs, device=log_probabilities.device).unbind(1)
            log_probabilities[rows, tokens] = -math.inf
        return wanted

    def advance(self, parents: Tensor, tokens: Tensor, scores: Tensor) -> Tensor:
        """Follow a step, in which each row (H,) added a token to its parent's. Returns their penalties (H,).

        Only a row that has just ended has a penalty. One without a finite score holds no hypothesis.
        """
        steps = torch.stack([parents, tokens, scores.isfinite()], 1).tolist()  # the one wait for a GPU
        before, self._open = self._open, {}
        ended: dict[int, list[Any]] = {}
        for row, (parent, token, is_real) in enumerate(steps):
            if is_real:
                pairs = zip(self._constraints, before[parent], strict=True)
                states = [constraint.advance(state, token) for constraint, state in pairs]
                (ended if token == END else self._open)[row] = states
        penalties = [0.0] * len(steps)
        for place, constraint in enumerate(self._constraints if ended else ()):
            found = constraint.penalties([states[place] for states in ended.values()])
            for row, penalty in zip(ended, found, strict=True):
                penalties[row] += penalty
        return scores.new_tensor(penalties)

    def keep(self, rows: Tensor) -> None:
        """Go on with the chosen rows alone."""
        self._open = {new: self._open[old] for new, old in enumerate(rows.tolist()) if old in self._open}

    def progress(self, steps: Sequence[Sequence[int]]) -> list[float]:
        """The summed progress that each of these steps, a row and a token, would lead to."""
        total = [0.0] * len(steps)
        for place, constraint in enumerate(self._constraints):
            if constraint.guides and steps:
                states = [constraint.advance(self._open[row][place], token) for row, token in steps]
                total = list(map(add, total, constraint.progress(states)))
        return total
