"""The message for weights that cannot be fetched or opened."""

from collections.abc import Iterator
from contextlib import contextmanager

from capsteer.common.errors import UserError


@contextmanager
def loading(setting: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the network and each file format have errors of their own
        cause = str(error).strip().partition("\n")[0].partition(". ")[0][:200].rstrip(".")
        raise UserError(
            f"Cannot load {setting} '{source}': {cause}. Check the name and the connection to "
            f"huggingface.co, or give a downloaded copy with --set {setting}=PATH."
        ) from None
