"""Finding a caption's tokens in its text.

Tokenisers split and drop punctuation in their own ways, but all keep plain letters and digits. So a place
among the tokens is found by counting those.
"""

import re
from collections.abc import Sequence

PLAIN = re.compile(r"[A-Za-z0-9]")


def plain_letters(*parts: str) -> int:
    """The number of plain letters and digits in the parts."""
    return len(PLAIN.findall("".join(parts)))


def character_span(text: str, tokens: Sequence[str], first: int, end: int) -> tuple[int, int]:
    """The start and the end in the text of `tokens[first:end]`."""
    places = [letter.start() for letter in PLAIN.finditer(text)]
    before = plain_letters(*tokens[:first])
    inside = places[before : before + plain_letters(*tokens[first:end])]
    if not inside:
        return 0, 0
    start, stop = inside[0], inside[-1] + 1
    while start and _is_accented(text[start - 1]):
        start -= 1
    while _is_accented(text[stop : stop + 1]):
        stop += 1
    return start, stop


def _is_accented(character: str) -> bool:
    return character.isalpha() and not character.isascii()
