"""Models in a folder or on the Hugging Face hub: finding, downloading and loading them without their code.

A source is a folder, or a repository that may end in @REVISION. The hub's cache is asked first, because
without a network its client retries every name for half a minute. Libraries are then given only a folder.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from capsteer.common.console import progress, say
from capsteer.common.download import DownloadError
from capsteer.common.errors import first_line
from capsteer.common.files import atomic_path

CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
INDEX = ".index.json"  # after a checkpoint's name, the list of its shards
CONFIG = "config.json"
TOKENIZER_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
)
LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


@contextmanager
def loading(setting: str, source: str) -> Iterator[None]:
    """Turn any error of the block, which loads the setting's `source`, into one message with a remedy."""
    try:
        yield
    except Exception as error:  # the hub, the network and each file format have errors of their own
        cause, remedy = _diagnosis(error, setting, source)
        raise DownloadError(f"Cannot load {setting} '{source}': {cause}. {remedy}", cause, remedy) from None


def _diagnosis(error: Exception, setting: str, source: str) -> tuple[str, str]:
    """The cause of a failure to load, and its remedy."""
    from huggingface_hub import errors

    if isinstance(error.__cause__, errors.HfHubHTTPError):  # the client reports it as a failed connection
        error = error.__cause__
    cause = first_line(error).partition(". ")[0][:200].rstrip(".")
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which capsteer never runs", f"Name another in {setting}."
    if Path(source).is_dir():
        return cause, f"Check that folder, or name another in {setting}."
    if isinstance(error, errors.HFValidationError):  # no repository can have that name
        return "there is no such folder", f"Say where it is now, with --set {setting}=PATH."
    if isinstance(error, errors.GatedRepoError):
        return "the repository is gated", f"Ask for access on its page at huggingface.co, and {LOG_IN}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the repository is private or does not exist", f"Check the name. For a private one, {LOG_IN}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision", "Check what follows the @."
    copy = f"or give a downloaded copy in {setting}."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        remedy = "Try again later" if status == 429 or status >= 500 else "Check the name and your token"
        return f"huggingface.co answers {status} {error.response.reason_phrase}", f"{remedy}, {copy}"
    return cause, f"Check the name and the connection to huggingface.co, {copy}"


def load_network(
    network_class: Any, source: str, optional: str = "", reads_text: bool = False, **options: Any
) -> Any:
    """A transformers network in float32. If it `reads_text`, its tokeniser is fetched too, for use offline.

    A missing tensor would be filled at random, so only those whose names start with `optional` may be.
    """
    folder = model_folder(source)
    if reads_text:
        with suppress(Exception):  # whatever needs the tokeniser reports it
            tokenizer_folder(source)
    # A configuration's choice of attention may name a kernel, which is code on the hub.
    network, report = from_folder(
        network_class, folder, dtype="float32", attn_implementation=None, output_loading_info=True, **options
    )
    if missing := [name for name in report["missing_keys"] if not (optional and name.startswith(optional))]:
        raise ValueError(f"it lacks the tensor {min(missing)}.")
    return network


def from_folder(loader: Any, folder: Path, **options: Any) -> Any:
    """What a class of transformers loads from a folder. Code that the folder names is refused, unasked."""
    from transformers import dynamic_module_utils
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    # A network builds its parts without passing `trust_remote_code` on. With no time to answer, none asks.
    usual, dynamic_module_utils.TIME_OUT_REMOTE_CODE = dynamic_module_utils.TIME_OUT_REMOTE_CODE, 0
    try:
        return loader.from_pretrained(folder, trust_remote_code=False, **options)
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = usual


def model_folder(source: str) -> Path:
    """The folder with a model's configuration and all of its weights, downloaded if need be."""
    folder = _snapshot(source)
    if Path(source).is_dir() or _weight_files(folder):
        return folder
    say(f"Fetching {source} from huggingface.co.")
    for name in (checkpoint + end for checkpoint in CHECKPOINTS for end in ("", INDEX)):
        if path := _file_if_any(source, folder, name):
            for shard in _shards(path):
                model_file(_at(source, folder), shard.name)
            return folder
    raise FileNotFoundError(f"it has no {CHECKPOINTS[0]}")


def tokenizer_folder(source: str) -> Path:
    """The folder with a model's whole tokeniser. Without it, transformers makes one that knows no word."""
    folder = _snapshot(source)
    names = iter(TOKENIZER_FILES)
    while not ((folder / "tokenizer.json").is_file() or (folder / "merges.txt").is_file()):
        if not (name := next(names, "")):
            raise FileNotFoundError("it lacks its tokeniser, tokenizer.json or merges.txt")
        _file_if_any(source, folder, name)
    return folder


def model_file(source: str, name: str) -> Path:
    """A file of a model, from the revision that its weights come from."""
    folder = _snapshot(source)
    return folder / name if Path(source).is_dir() else small_file(_at(source, folder), name)


def read_config(source: str) -> dict[str, Any]:
    """The content of a model's config.json."""
    return json.loads(model_file(source, CONFIG).read_bytes())


def small_file(repository: str, name: str) -> Path:
    """The cached file, or else its download. The hub must answer at the first try, if only to refuse."""
    if cached := cached_file(repository, name):
        return cached
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    shown = 0

    class Megabytes(tqdm):
        def display(self, *_: Any, **__: Any) -> None:
            nonlocal shown
            self.leave = False  # or it would end with an empty line
            if (more := int(self.n) // 10**6 - shown) > 0:  # the client may count the bytes in two bars
                shown += more
                advance(more)

    size = _size(repository, name)
    repository, _, revision = repository.partition("@")
    with progress(f"downloading {repository} (MB)", size // 10**6) as advance:
        return Path(hf_hub_download(repository, name, revision=revision or None, tqdm_class=Megabytes))


def cached_file(repository: str, name: str) -> Path | None:
    """The file, if it has been downloaded."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    path = try_to_load_from_cache(repository, name, revision=revision or None)
    return Path(path) if isinstance(path, str) else None


def cached_checkpoint(repository: str) -> Path | None:
    """The repository's one file of weights, if it has been downloaded."""
    return next(filter(None, (cached_file(repository, name) for name in CHECKPOINTS)), None)


def downloaded_snapshots(repository: str) -> list[Path]:
    """The folders of the repository's revisions whose weights have been downloaded in full."""
    return list(filter(_weight_files, sorted(_cache_folder(repository).glob("snapshots/*"))))


def downloaded_revision(repository: str) -> tuple[str, str] | None:
    """The revision of the main branch, and what identifies its weights and configuration, if all are here.

    The second stays the same when only a repository's README changes.
    """
    try:
        revision = (_cache_folder(repository) / "refs/main").read_text().strip()
    except (OSError, ValueError):
        return None
    folder = _cache_folder(repository) / "snapshots" / revision
    if not (weights := _weight_files(folder)):
        return None
    # A file there links to a blob that is named for its content.
    files = filter(Path.exists, [*weights, folder / CONFIG])
    return revision, " ".join(file.resolve().name if file.is_symlink() else revision for file in files)


def _snapshot(source: str) -> Path:
    """The folder that a model's files are in or will come to. It holds the configuration at least.

    A download by commit does not say whether that is the main branch. If the hub cannot be asked, the only
    revision at hand is taken for it.
    """
    if Path(source).is_dir():
        return Path(source)
    config = cached_file(source, CONFIG)
    others = [] if "@" in source else downloaded_snapshots(source)
    if len(others) == 1 and not (config and config.parent in others):
        try:
            _size(source, CONFIG)
        except Exception:  # each version of the client has its own errors for a failed connection
            say(f"  huggingface.co does not answer, so {source} is its downloaded revision {others[0].name}")
            with suppress(OSError):  # the cache may be read-only
                (_cache_folder(source) / "refs").mkdir(exist_ok=True)
                with atomic_path(_cache_folder(source) / "refs/main") as temporary:
                    temporary.write_text(others[0].name)
            return others[0]
    return (config or small_file(source, CONFIG)).parent


def _file_if_any(source: str, folder: Path, name: str) -> Path | None:
    """A file of the model in that snapshot, or None if it has no such file."""
    from huggingface_hub.errors import HfHubHTTPError

    if Path(source).is_dir():
        return folder / name if (folder / name).is_file() else None
    try:
        return small_file(_at(source, folder), name)
    except OSError as error:
        # A mirror's 404 lacks the hub's error code, and the client then reports it as a failed connection.
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(answer, HfHubHTTPError) and answer.response.status_code == 404:
            return None
        raise


def _at(source: str, snapshot: Path) -> str:
    return f"{source.partition('@')[0]}@{snapshot.name}"


def _weight_files(folder: Path) -> list[Path]:
    """A snapshot's checkpoints, or else its shards. There are none until all shards have arrived."""
    if single := [folder / name for name in CHECKPOINTS if (folder / name).exists()]:
        return single
    indexes = filter(Path.exists, (folder / (name + INDEX) for name in CHECKPOINTS))
    return next((shards for shards in map(_shards, indexes) if all(map(Path.exists, shards))), [])


def _shards(path: Path) -> list[Path]:
    """The files that an index lists. Any other file has none."""
    names = json.loads(path.read_bytes())["weight_map"].values() if path.name.endswith(INDEX) else ()
    return [path.parent / name for name in sorted(set(names))]


def _cache_folder(repository: str) -> Path:
    """The repository's place in the cache's documented layout. The hub's client is slow to import."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))


def _size(repository: str, name: str) -> int:
    """A file's bytes, from one request. It is 0 after a refusal, which the download retries or reports."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    repository, _, revision = repository.partition("@")
    try:
        return get_hf_file_metadata(hf_hub_url(repository, name, revision=revision or None)).size or 0
    except HfHubHTTPError:
        return 0
