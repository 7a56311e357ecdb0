"""The error that users see, and helpers to word it."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can fix. The message names the place and the remedy."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choice, or all of them when none is near."""
    choices = list(choices)
    nearest = get_close_matches(name, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many were left out."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def first_line(error: Exception) -> str:
    """The first line of a library's error, without a full stop, to be quoted inside a message."""
    return str(error).strip().partition("\n")[0].rstrip(".")
