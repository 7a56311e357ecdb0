"""Finding a Faster R-CNN's checkpoint, configuration and class names. Nothing here imports PyTorch."""

from pathlib import Path
from typing import Any

from capsteer.common.console import say
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.text import numbered_lines, read_text
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.rcnn.weights import downloads
from capsteer.extract.detectors.rcnn.weights.downloads import VOCABULARY_FILES
from capsteer.extract.regions import ClassNames
from capsteer.extract.settings import FeatureSettings, is_address

CHECKPOINT_SUFFIXES = (".bin", ".pkl", ".pth", ".pt", ".safetensors")
HUB_CHECKPOINTS = hub.CHECKPOINTS
BACKGROUND_NAMES = ("__background__", "__no_attribute__")


def find_checkpoint(weights: str) -> Path:
    """The checkpoint at a path, at an address or in a repository of the hub, downloaded if need be."""
    if is_address(weights):
        return downloads.from_address(weights)
    if Path(weights).exists():
        return local_checkpoint(Path(weights))
    if weights.endswith(CHECKPOINT_SUFFIXES) or weights.startswith(("/", ".", "~")):
        raise UserError(f"features.weights: {weights} does not exist. Check the path.")
    return downloads.default_weights() if weights == downloads.REPOSITORY else downloads.from_hub(weights)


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


def name_classes(settings: FeatureSettings, names: ClassNames, files: dict[str, Path]) -> ClassNames:
    """`names`, replaced by those in the files. Visual Genome's own fill in for classes that are still ids."""
    names = with_vocabulary(names, files)
    numbered = [kind for kind, of_kind in vars(names).items() if of_kind and all(map(str.isdigit, of_kind))]
    if settings.detector != "faster-rcnn-vg" or not numbered:
        return names
    return with_vocabulary(names, downloads.published_vocabulary(numbered))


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
