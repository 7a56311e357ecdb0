"""The error that users see, and helpers to word it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can fix. The message names the place and the remedy."""


class InputsChangedError(UserError):
    """A file changed while a stage was reading it, so the result would not be what its key says."""


class RequestError(UserError):
    """A request for a caption that cannot be met, in parts, so that a page can show it beside its control.

    `about` is a part of the request, such as "size". Only the whole message names flags, in `with_flags`.
    """

    def __init__(self, about: str, problem: str, remedy: str, with_flags: str = "") -> None:
        super().__init__(about, problem, remedy, with_flags)
        self.about = about
        self.problem = problem
        self.remedy = remedy
        self._with_flags = with_flags

    def __str__(self) -> str:
        return f"{self.problem} {self._with_flags or self.remedy}"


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


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turn a lack of memory, or a file name that is not UTF-8, into a `UserError`.

    Either can come up inside almost any library, so they are caught once, around a whole command.
    """
    try:
        yield
    except UnicodeEncodeError as error:
        if not "\udc80" <= error.object[error.start] <= "\udcff":  # how Python holds a name's stray byte
            raise
        before = re.split(r'["\n]', error.object[: error.start])[-1]
        after = re.split(r'["\n/]', error.object[error.start :])[0]
        name = os.fsencode(before[-200:] + after[:200]).decode(errors="backslashreplace")
        raise UserError(
            f"The name {name} is not UTF-8. Rename it, for example with `convmv -f latin1 -t utf8`."
        ) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "The memory ran out; finished work is kept. Close other programs, or lower the stage's "
            "batch_photos, predict.beam or model.width."
        ) from None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error means that memory ran out. On a CPU, PyTorch says so only in a message."""
    by_name = type(error).__name__ == "OutOfMemoryError"  # PyTorch's class, which need not be imported
    by_message = re.search("can't allocate memory|bad_alloc|out of memory", str(error))
    return isinstance(error, MemoryError) or by_name or bool(by_message)
