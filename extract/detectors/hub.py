"""Models on the Hugging Face hub: finding them in its cache, and the message if they cannot be loaded.

The cache is asked first, because without a network the hub's client retries every name for half a minute.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capsteer.common.errors import first_line
from capsteer.common.io.download import DownloadError

CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
CONFIG = "config.json"


@contextmanager
def loading(setting: str, source: str) -> Iterator[None]:
    """Turn any error of the block, which loads the setting's `source`, into one message with a remedy."""
    try:
        yield
    except Exception as error:  # the hub, the network and each file format have errors of their own
        cause = first_line(error).partition(". ")[0][:200].rstrip(".")
        raise DownloadError(
            f"Cannot load {setting} '{source}': {cause}. Check the name and the connection to "
            f"huggingface.co, or give a downloaded copy with --set {setting}=PATH.",
            cause,
        ) from None


def cached_file(repository: str, name: str) -> Path | None:
    """The file, if it has been downloaded. As in timm, the repository may end in @REVISION."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    path = try_to_load_from_cache(repository, name, revision=revision or None)
    return Path(path) if isinstance(path, str) else None


def cached_checkpoint(repository: str) -> Path | None:
    """The repository's file of weights, if it has been downloaded."""
    return next(filter(None, (cached_file(repository, name) for name in CHECKPOINTS)), None)


def local_folder(source: str) -> Path | None:
    """A model's folder on this machine: the source itself, or the hub's copy if that is whole."""
    if Path(source).is_dir():
        return Path(source)
    checkpoint = cached_checkpoint(source)
    return checkpoint.parent if checkpoint and checkpoint.with_name(CONFIG).is_file() else None


def small_file(repository: str, name: str) -> Path:
    """The cached file, or else its download. The hub must answer at the first try."""
    if cached := cached_file(repository, name):
        return cached
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    repository, _, revision = repository.partition("@")
    get_hf_file_metadata(hf_hub_url(repository, name, revision=revision or None))
    return Path(hf_hub_download(repository, name, revision=revision or None))
