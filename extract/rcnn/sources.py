"""Finding a Faster R-CNN's checkpoint, configuration and class names. Nothing here imports PyTorch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from capsteer.common.errors import UserError, some_of
from capsteer.common.progress import say
from capsteer.common.text import numbered_lines, read_text
from capsteer.extract.hub import loading
from capsteer.extract.regions import ClassNames
from capsteer.extract.settings import FeatureSettings

CHECKPOINT_SUFFIXES = (".bin", ".pkl", ".pth", ".pt", ".safetensors")
HUB_CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
VOCABULARY_FILES = {
    "objects": ("objects_vocab.txt", "objects.txt"),
    "attributes": ("attributes_vocab.txt", "attributes.txt"),
}
BACKGROUND_NAMES = ("__background__", "__no_attribute__")


def find_checkpoint(weights: str) -> Path:
    """A local checkpoint, or one downloaded from the hub, with any vocabulary files beside it."""
    if Path(weights).exists():
        return local_checkpoint(Path(weights))
    if weights.endswith(CHECKPOINT_SUFFIXES) or weights.startswith(("/", ".", "~")):
        raise UserError(f"features.weights: {weights} does not exist. Check the path.")

    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with loading("features.weights", weights):
        try:
            path = hf_hub_download(weights, HUB_CHECKPOINTS[0])
        except EntryNotFoundError:
            path = hf_hub_download(weights, HUB_CHECKPOINTS[1])
        for name in (name for names in VOCABULARY_FILES.values() for name in names):
            with suppress(EntryNotFoundError):
                hf_hub_download(weights, name)
    return Path(path)


def local_checkpoint(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = sorted(file for file in path.glob("[!.]*") if file.suffix in CHECKPOINT_SUFFIXES)
    standard = [path / name for name in HUB_CHECKPOINTS if path / name in found]
    if not standard and len(found) != 1:
        held = some_of(file.name for file in found) or "no checkpoint"
        raise UserError(f"features.weights: {path} holds {held}. Name one checkpoint file.")
    return (standard or found)[0]


def read_configs(path: Path) -> dict[Path, dict[str, Any]]:
    """A detectron2 configuration, then those that it builds on. detectron2's own reader would run code."""
    import yaml

    path, documents = path.resolve(), {}
    while True:
        try:
            document = documents[path] = yaml.safe_load(read_text(path))
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path} is not plain YAML: {cause}. Correct it there.") from None
        if not isinstance(document, dict):
            raise UserError(f"{path} holds no settings. Give a detectron2 YAML configuration.")
        if "_BASE_" not in document:
            return documents
        base = (path.parent / Path(str(document.pop("_BASE_"))).expanduser()).resolve()
        if base in documents or not base.is_file():
            raise UserError(f"{path}: its _BASE_, {base}, is missing or leads in a circle. Correct it.")
        path = base


def vocabulary_files(checkpoint: Path) -> dict[str, Path]:
    """The files of class names beside a checkpoint, by kind."""
    return {
        kind: path
        for kind, names in VOCABULARY_FILES.items()
        for name in reversed(names)
        if (path := checkpoint.with_name(name)).is_file()
    }


def local_vocabulary_files(settings: FeatureSettings) -> dict[str, Path]:
    weights = Path(settings.weights)
    local = (
        settings.detector in ("faster-rcnn-vg", "detectron2") and weights.is_absolute() and weights.exists()
    )
    return vocabulary_files(local_checkpoint(weights)) if local else {}


def with_vocabulary(names: ClassNames, files: dict[str, Path]) -> ClassNames:
    """`names`, replaced by the first synonym on each line of the files."""
    lists = {"objects": names.objects, "attributes": names.attributes}
    for kind, path in files.items():
        read = [
            line.split(",")[0].strip() for _, line in numbered_lines(path) if line not in BACKGROUND_NAMES
        ]
        if len(read) == len(lists[kind]):
            lists[kind] = read
        elif lists[kind]:
            say(f"warning: {path} has {len(read):,} names for {len(lists[kind]):,} {kind}, and is not used.")
    return ClassNames(**lists)
