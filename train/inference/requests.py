"""Turning what a user asks for into a model's request, and saying what a caption has missed of it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from capsteer.annotate.signals.length import Length
from capsteer.common.errors import RequestError
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.models.context import OPEN

if TYPE_CHECKING:
    from capsteer.train.inference.captioner import PhotoCaption

MOST_REGIONS = 20
WORDS_A_REGION = 4  # about the mean of Flickr30k Entities

Levels = Mapping[str, str | int]


class Miss(NamedTuple):
    """A part of a request that a caption does not meet. Its fields are those of a `RequestError`."""

    about: str
    problem: str
    remedy: str


def misses(result: "PhotoCaption", levels: Levels, strict: bool, is_sized: bool) -> list[Miss]:
    """The levels that a caption missed, and the regions that got no word. `levels` are those asked for."""
    found = []
    for name in result.asked if strict else levels:
        asked = result.asked[name]
        if result.produced.get(name, asked) != asked and not (is_sized and name == "length"):
            searched = f"no beam met the {name} '{asked}'; " if strict else ""
            remedy = "Try another length or other levels." if strict else "A strict search may meet it."
            found.append(Miss(name, f"{searched}the {name} came out as {result.produced[name]}.", remedy))
    for number, chunk in enumerate(result.chunks, 1):
        if not chunk.text:
            found.append(Miss("regions", f"region {number} got no word.", "Ask for more words."))
    return found


def most_words(checkpoint: Checkpoint, request: Levels) -> int:
    """The most words that the request allows."""
    length = request.get("length")
    limit = checkpoint.card.model.max_words
    for signal in checkpoint.controls.signals:
        if isinstance(signal, Length) and isinstance(length, str) and length in signal.levels:
            return [*signal.edges, limit][list(signal.levels).index(length)]
    return length if isinstance(length, int) else limit


def levels_to_write(checkpoint: Checkpoint, request: Levels, regions: int, sized: bool) -> tuple[int, ...]:
    """The levels to write at: those asked for, and defaults for the rest. It refuses what cannot fit."""
    controls = checkpoint.controls
    card = checkpoint.card
    open_length = {"length": WORDS_A_REGION * regions} if regions and "length" in controls.names else {}
    # A number of words can be asked of a model that no length steers.
    steering = {k: v for k, v in request.items() if not (sized and k == "length" and k not in controls.names)}
    if checkpoint.model.takes_open_levels:
        levels = controls.parse(steering, [OPEN] * len(controls.signals))
    else:
        levels = controls.parse({**open_length, **steering}, card.commonest_levels)
    most = most_words(checkpoint, request)
    if not 1 <= most <= card.model.max_words:
        problem = f"This model writes 1 to {card.model.max_words} words."
        raise RequestError("size", problem, "Ask for a length in that range.")
    if regions > MOST_REGIONS:
        problem = f"{regions} regions are more than a caption can hold."
        raise RequestError("regions", problem, f"Give at most {MOST_REGIONS}.")
    if regions > most:
        problem = (
            f"{regions} regions cannot be described in {most} words: each needs at least one, and most take "
            f"about {WORDS_A_REGION}."
        )
        raise RequestError("regions", problem, "Ask for more words, or give fewer boxes.")
    return tuple(levels)
