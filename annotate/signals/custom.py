"""A user's own signals: a class that labels captions, or a column of the caption file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from capsteer.common.errors import UserError, some_of

NO_LEVEL = -1  # what a column's signal makes of a caption that the caption file does not have
BLANK = "none"  # the level of an empty cell
MOST_LEVELS = 100  # each is also asked of every test photo
# The annotations, their export and the corrections table have columns of these names.
RESERVED = frozenset(
    (
        *("caption_id", "image_id", "example_id", "image", "file", "split", "caption", "text", "new_caption"),
        *("drop", "tokens", "pos", "length", "length_level", "tense", "chunks", "chunk_ends", "region_ids"),
        *("region_boxes", "boxes", "id", "raw", "imgid", "sentid"),
    )
)


@dataclass
class ColumnSignal:
    """A signal whose levels stand in the caption file, such as a style. Nothing can label a new caption."""

    name: str
    levels: Sequence[str]
    reads_tags = False

    def level(self, tokens: Sequence[str], tags: Sequence[str]) -> int:
        return NO_LEVEL


def column_levels(name: str, cells: Sequence[str], fixed: Sequence[str] = ()) -> tuple[list[str], list[int]]:
    """A column's levels, and each cell's. Case is ignored, and a level has its commonest spelling.

    The levels are in alphabetical order, unless they are `fixed`.
    """
    counts = Counter(cells)
    spellings = {(cell or BLANK).casefold(): cell or BLANK for cell, _ in reversed(counts.most_common())}
    levels = list(fixed) or [spellings[key] for key in sorted(spellings)]
    if len(levels) > MOST_LEVELS:
        raise UserError(
            f"The column '{name}' has {len(levels):,} different values, and a signal may have {MOST_LEVELS} "
            "levels. Group them, or take it out of corpus.signal_columns."
        )
    numbers = {level.casefold(): number for number, level in enumerate(levels)}
    if unknown := [spelling for key, spelling in spellings.items() if key not in numbers]:
        raise UserError(
            f"The column '{name}' has the values {some_of(unknown)}, but the model's levels, or those of "
            f"annotate.column_levels, are {some_of(levels, 20)}. Use those, or train on the new ones."
        )
    number_of = {cell: numbers[(cell or BLANK).casefold()] for cell in counts}
    return levels, list(map(number_of.__getitem__, cells))


def checked_signal(signal_class: Any, source: str) -> Any:
    """An instance of a user's class, if it has what a signal needs. `source` names it in a message."""
    signal = signal_class()
    name, levels = getattr(signal, "name", None), getattr(signal, "levels", None)
    if not (isinstance(name, str) and name and callable(getattr(signal, "level", None))):
        raise UserError(f"The signal {source} needs a `name`, `levels` and a method `level(tokens, tags)`.")
    if levels is None or isinstance(levels, str) or not 0 < len(levels) == len(set(levels)):
        raise UserError(f"The signal {source} has the levels {levels!r:.60}. Give a list of distinct names.")
    return signal
