"""What the metrics that see are told of the photos, in the evaluate stage and for a file of results."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from capsteer.annotate.grounding.settings import CheckSettings
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import named_file, user_cache
from capsteer.common.photo_files import photos_below
from capsteer.common.photo_names import NameRule, PhotoNames
from capsteer.evaluate.metrics.chair import Objects
from capsteer.evaluate.metrics.image_text import ImageText
from capsteer.evaluate.metrics.registry import CLIP, OBJECTS, SIGLIP, Sight
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.extract.settings import FeatureSettings


def judges(settings: EvaluateSettings, check: CheckSettings) -> dict[str, FeatureSettings]:
    """The image-text models that the chosen metrics need."""
    weights = {CLIP: settings.clip, SIGLIP: settings.siglip or check.weights}
    return {
        kind: FeatureSettings(detector=kind, weights=weights[kind], precision=check.precision)
        for kind in settings.sight
        if kind != OBJECTS
    }


def object_files(settings: EvaluateSettings, folder: Path) -> tuple[list[Path], Path | None]:
    """CHAIR's instances files and any table of synonyms, which lie in that folder or in the current one."""
    boxes = [named_file(folder, name, "evaluate.boxes") for name in settings.boxes]
    return boxes, named_file(folder, settings.synonyms, "evaluate.synonyms") if settings.synonyms else None


def sight_of_stores(
    objects: Callable[[], Objects] | None, stores: Mapping[str, tuple[FeatureSettings, Path]], device: str
) -> Sight:
    """The sight of these objects, and of these models, each with its store of the photos' embeddings."""
    loaders: dict[str, Callable[[], object]] = {OBJECTS: objects} if objects else {}
    loaders |= {kind: partial(_image_text, *store, device) for kind, store in stores.items()}
    return {kind: cache(load) for kind, load in loaders.items()}


def sight_of_folder(
    settings: EvaluateSettings,
    folder: Path | None,
    rule: NameRule,
    device: str,
    photos: PhotoNames,
    wanted: Sequence[str],
) -> Sight:
    """The sight of the wanted photos in a folder. Their embeddings are kept in the user's cache."""
    sight: dict[str, Callable[[], object]] = {}
    if OBJECTS in settings.sight:
        sight[OBJECTS] = cache(partial(Objects.read, *object_files(settings, Path()), photos, wanted, rule))
    if models := judges(settings, CheckSettings()):
        if not (folder and folder.is_dir()):
            raise UserError("Those metrics look at the photos. Name their folder with --photos DIR.")
        ids = photos.match(photos_below(folder)[0], folder, rule, "--names ").ids
        found = {image_id: folder / name for name, image_id in ids.items()}
        if missing := [photos.files[image_id] for image_id in wanted if image_id not in found]:
            raise UserError(f"{folder} lacks these photos: {some_of(missing)}. Check --photos.")
        paths = {image_id: found[image_id] for image_id in wanted}
        sight |= {kind: cache(partial(_extracted, model, paths, device)) for kind, model in models.items()}
    return sight


def _extracted(settings: FeatureSettings, paths: Mapping[str, Path], device: str) -> ImageText:
    from capsteer.extract.stage import extract_features

    settings = settings.model_copy(update={"max_failed_share": 0})
    with TemporaryDirectory() as store:
        extract_features(settings, paths, user_cache() / "embeddings", Path(store), device=device)
        return _image_text(settings, Path(store), device)


def _image_text(settings: FeatureSettings, store: Path, device: str) -> ImageText:
    from capsteer.extract.detectors.embedder import TextEmbedder
    from capsteer.extract.store.index import stored_vectors

    return ImageText(stored_vectors(store), TextEmbedder(settings, device))
