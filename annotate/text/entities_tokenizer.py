"""The cleaning of Lindh et al.: a-z, digits and hyphens, split as TextBlob splits words."""

import re

_DELETED = re.compile(r"[^a-z0-9\s-]")
_TWO_WORDS = re.compile(r"\b(?:(can)(not)|(gim|lem)(me)|(gon)(na)|(got)(ta)|(wan)(na)(?!-))\b")


def entities_words(text: str) -> list[str]:
    """A caption's words as the region-pointer paper cleans and splits them."""
    text = _DELETED.sub("", text.lower()).replace("--", " ")
    text = _TWO_WORDS.sub(lambda match: f" {' '.join(filter(None, match.groups()))} ", text)
    return [word for piece in text.split() if (word := piece.strip("-"))]
