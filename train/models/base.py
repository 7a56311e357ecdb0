"""The base class of all captioners, which is all that decoding and the objectives know of a model.

Shapes: B photos, N captions, R regions, F values a region, T steps, M tokens, D width, V words.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from capsteer.annotate.text.vocabulary import PAD
from capsteer.common import user_code
from capsteer.common.errors import UserError
from capsteer.train.data.codec import Codec
from capsteer.train.models.context import Context, Reading, Requests, Rows, assign_slots, send, spread
from capsteer.train.models.layers import ControlEmbedding
from capsteer.train.settings import CaptionerSettings

# From the previous outputs (N, D) and the tokens (N,) that would be read next, the tokens to read instead.
ScheduledSampler = Callable[[Tensor, Tensor], Tensor]


class Captioner(nn.Module, ABC):
    """A model that encodes a photo's regions once, and then writes in single steps from an explicit state.

    A subclass takes `(settings, feature_size, words, levels)` and implements `encode`, `initial_state`,
    `read` and `advance`. Teacher forcing, sampling and beam search are written once against those four.
    """

    points = False  # whether it writes NEXT to move on through the regions asked for; its entry sets this
    codec: Codec | None = None  # its own, unless it writes the words of its corpus's vocabulary
    # The place of the length among its signals, and each level's fewest and most words. A checkpoint sets it.
    length_levels: tuple[int, list[tuple[int, int]]] | None = None
    beams_per_batch = 500  # captions times beam width, in a search on a CPU
    beam_megabytes = 2.0  # from which follows how many a GPU takes
    # If not, samples are scored again in one pass, which costs a deep model less than gradients at each step.
    samples_with_gradients = True
    takes_open_levels = False  # whether a level may be OPEN, so that the model chooses it

    def __init__(self, width: int, words: int, levels: Sequence[int]) -> None:
        super().__init__()
        self.embed_levels = ControlEmbedding(levels, width)
        self.output = nn.Linear(width, words)
        # Every loop over time steps runs inside `with model.time_loop(model)`. Speed-ups may replace it.
        self.time_loop: Callable[[nn.Module], AbstractContextManager[object]] = nullcontext

    @property
    def word_counts(self) -> Tensor | None:
        """How many words each id (V,) begins, on the host, or None if every id is one word."""
        return self.codec.word_counts if self.codec else None

    @abstractmethod
    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        """The memory of B photos, from features (B, R, F) and a mask (B, R) that is true on real regions."""

    @abstractmethod
    def initial_state(self, context: Context) -> Rows:
        """The state before the start token."""

    @abstractmethod
    def read(self, context: Context, reading: Reading) -> Tensor:
        """The part of a step that needs no state, so that it can be done for all M known tokens at once."""

    @abstractmethod
    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        """The rest of a step: the output (N, D) and the new state."""

    def condition(self, memory: Rows, requests: Requests) -> Context:
        """The context in which the requested captions of the encoded photos are written."""
        slots, slot = assign_slots(requests.photo)
        slot, photo, levels, regions = (send(tensor, memory[0].device) for tensor in (slot, *requests[:3]))
        return Context(memory, slots, slot, photo, self.embed_levels(levels), regions)

    def word_bounds(self, levels: Tensor, max_words: int) -> Tensor:
        """The fewest and the most words (N, 2) that the host's levels (N, S) allow."""
        if not self.length_levels:
            return torch.tensor([1, max_words]).expand(len(levels), 2)
        column, spans = self.length_levels
        return torch.tensor([*spans, (1, max_words)])[levels[:, column]]  # OPEN picks the last

    def reference_requests(self, requests: Requests) -> Requests:
        """The requests under which references are learned."""
        return requests

    def for_references(self, context: Context, tokens: Tensor) -> Context:
        """The context in which the host's reference tokens (N, T) are learned, with any hints added."""
        return context

    def expect_photos(self, count: int) -> None:
        """Prepare to be shown so many photos again and again, by keeping what it computes of each."""

    def sees(self, features: np.ndarray, noun: str, surely: bool = False) -> bool:
        """Whether it finds that thing in a photo's features (R, F), which its caption may leave out."""
        return False

    def odds_of(self, phrases: Sequence[tuple[np.ndarray, str]]) -> list[float]:
        """The log-odds that each photo's features show what its phrase names, if it has a base model."""
        raise NotImplementedError

    def step(self, context: Context, state: Rows, reading: Reading) -> tuple[Tensor, Rows]:
        """Read one token of each caption, and return the output (N, D) and the new state."""
        return self.advance(context, state, self.read(context, reading))

    def forward(self, context: Context, tokens: Tensor, redraw: ScheduledSampler | None = None) -> Tensor:
        """The outputs (N, T, D) after each of the host's tokens (N, T), with zeros at PAD.

        This is teacher forcing. For scheduled sampling, `redraw` chooses the tokens that each step really
        reads.
        """
        device = context.device
        # With the longest caption first, each step needs only the leading rows.
        order = (tokens != PAD).sum(1).argsort(descending=True, stable=True)
        steps, rows = (tokens[order] != PAD).T.nonzero().T  # of all M tokens, step by step
        captions = order[rows]
        places = captions * tokens.shape[1] + steps
        counts = steps.bincount().tolist()  # of the captions that have a token at each step
        reading = Reading.at(tokens, places, device, self.word_counts)
        readings = [
            Reading(*part) for part in zip(*(column.split(counts) for column in reading), strict=True)
        ]
        # Without scheduled sampling all tokens are known, and can be read at once.
        if not redraw:
            known_inputs = self.read(context.pick(send(captions, device)), reading).split(counts)

        context = context.pick(send(order, device))
        state = self.initial_state(context)
        outputs: list[Tensor] = []
        with self.time_loop(self):
            for step, (count, current) in enumerate(zip(counts, readings, strict=True)):
                if count < len(context):
                    context = context.pick(torch.arange(count, device=device))
                    state = tuple(tensor[:count] for tensor in state)
                if redraw and step:
                    current = current._replace(token=redraw(outputs[-1][:count], current.token))
                inputs = self.read(context, current) if redraw else known_inputs[step]
                output, state = self.advance(context, state, inputs)
                outputs.append(output)
        return spread(torch.cat(outputs), send(places, device), *tokens.shape)

    def logits(self, outputs: Tensor) -> Tensor:
        """The logits (..., V) of outputs (..., D). They have no dropout, so they can be computed again."""
        return self.output(outputs)

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        """The log-probabilities (..., V) of the next token, in float32."""
        return self.logits(outputs).float().log_softmax(-1)


def build_captioner(
    settings: CaptionerSettings, feature_size: int, words: int, levels: Sequence[int]
) -> Captioner:
    """An untrained model in plain PyTorch. `levels` has the number of levels of each control signal."""
    model = _load_class(settings.entry.model_class)(settings, feature_size, words, levels)
    model.points = settings.takes_regions
    return model


def _load_class(name: str | type) -> type:
    """The class that a registry entry names, imported if need be."""
    if not isinstance(name, str):
        return name
    if not user_code.is_pinned(name):
        return resolve_name(name)
    own = user_code.load_class(name)
    if not issubclass(own, Captioner) or inspect.isabstract(own):
        raise UserError(
            f"{own.__name__} is no captioner. Derive it from capsteer.train.models.base.Captioner, with "
            "the methods encode, initial_state, read and advance."
        )
    return own
