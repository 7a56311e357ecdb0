"""Models on the Hugging Face hub: finding them in its cache, and the message if they cannot be loaded.

The cache is asked first, because without a network the hub's client retries every name for half a minute.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from capsteer.common.console import progress, say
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


def downloaded_revision(repository: str) -> tuple[str, str] | None:
    """The revision of the main branch that is at hand, and what identifies its weights and configuration.

    The second stays the same when only a repository's README changes. The cache's documented layout is read
    directly, because importing the hub's client would slow down every cached command.
    """
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    try:
        revision = (folder / "refs/main").read_text().strip()
        files = [folder / "snapshots" / revision / name for name in (*CHECKPOINTS, CONFIG)]
        # A file there links to a blob that is named for its content.
        blobs = [file.resolve().name if file.is_symlink() else revision for file in files if file.exists()]
    except (OSError, ValueError):
        return None
    return revision, " ".join(blobs) or revision


def local_folder(source: str) -> Path | None:
    """A model's folder on this machine: the source itself, or the hub's copy if that is whole."""
    if Path(source).is_dir():
        return Path(source)
    checkpoint = cached_checkpoint(source)
    return checkpoint.parent if checkpoint and checkpoint.with_name(CONFIG).is_file() else None


def model_file(source: str, name: str) -> Path:
    """A small file of a model that is a folder or a repository."""
    return Path(source, name) if Path(source).is_dir() else small_file(source, name)


def load_network(network_class: Any, source: str, optional: str = "") -> Any:
    """A transformers network in float32.

    A missing tensor would be filled at random, so only those whose names start with `optional` may be.
    """
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    repository, _, revision = source.partition("@")
    if not (folder := local_folder(source)):
        model_file(source, CONFIG)  # which fails at once without a network
        say(f"Fetching {repository} from huggingface.co, if it is not here yet.")
        _download_checkpoint(repository, revision or None)
    network, report = network_class.from_pretrained(
        folder or repository, revision=revision or None, dtype="float32", output_loading_info=True
    )
    if missing := [name for name in report["missing_keys"] if not (optional and name.startswith(optional))]:
        raise ValueError(f"it lacks the tensor {min(missing)}.")
    return network


def _download_checkpoint(repository: str, revision: str | None) -> None:
    """Fetch the usual file of weights with our own sign of progress. Transformers fetches any others."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError
    from tqdm import tqdm

    shown = 0

    class Megabytes(tqdm):
        def display(self, *_: Any, **__: Any) -> None:
            nonlocal shown
            if (more := int(self.n) // 10**6 - shown) > 0:  # the client may count the bytes in two bars
                shown += more
                advance(more)

    with suppress(HfHubHTTPError):
        size = get_hf_file_metadata(hf_hub_url(repository, CHECKPOINTS[0], revision=revision)).size or 0
        with progress(f"downloading {repository} (MB)", size // 10**6) as advance:
            hf_hub_download(repository, CHECKPOINTS[0], revision=revision, tqdm_class=Megabytes)


def small_file(repository: str, name: str) -> Path:
    """The cached file, or else its download. The hub must answer at the first try."""
    if cached := cached_file(repository, name):
        return cached
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    repository, _, revision = repository.partition("@")
    get_hf_file_metadata(hf_hub_url(repository, name, revision=revision or None))
    return Path(hf_hub_download(repository, name, revision=revision or None))
