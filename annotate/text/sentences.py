"""Captions as sentences, which is how a pretrained captioner reads and writes them."""

import re

# Data sets such as Flickr8k are stored with spaces around their punctuation.
SPACE_BEFORE = re.compile(r" (?=[.,;:!?)\]]+(?: |$)|n't\b|'(?:[smd]|re|ve|ll)\b)")
SPACE_AFTER = re.compile(r"(?<=[(\[]) ")
SPACED_QUOTATION = re.compile(r'(?<!\S)" ([^"]+) "(?!\w)')
CLOSED = re.compile(r"[.!?。][\"”')\]]*$")


def as_sentence(text: str) -> str:
    """The caption on one line, with a capital, punctuation beside its words, and a full stop."""
    text = SPACED_QUOTATION.sub(r'"\1"', " ".join(text.split()))
    return with_full_stop(SPACE_AFTER.sub("", SPACE_BEFORE.sub("", text)))


def with_full_stop(text: str) -> str:
    """The text with a capital first letter, and a full stop unless it closes with another mark."""
    text = text[:1].upper() + text[1:]
    return text if not text or CLOSED.search(text) else f"{text}."
