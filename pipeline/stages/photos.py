"""A job's photos: where they are, their digests, and what is worth saying about them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsteer.annotate.corpus import leaks
from capsteer.annotate.corpus.photo_lookup import FoundPhotos, find_photos, photo_files
from capsteer.annotate.corpus.sources import find_sources
from capsteer.annotate.readers.registry import format_of, reader_for
from capsteer.annotate.records import IMAGES, PACKED
from capsteer.annotate.settings import DEFAULT_FORMAT
from capsteer.annotate.tables.caption_file import CaptionFile, corpus_encoding
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import value_digest
from capsteer.common.packed_photos import PackedPhoto, Photo
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.job import Job

if TYPE_CHECKING:
    from capsteer.evaluate.report.gallery import Gallery


def photo_paths(job: Job, inputs: Folders) -> dict[str, Photo]:
    """The corpus's photos, by id and in the order of the ids."""
    return _by_id(_find(job, inputs))


def digests(job: Job, photos: Mapping[str, Photo]) -> dict[str, str]:
    """The digests of those photos that exist, by id. The corpus stage has taken those of packed ones."""
    files = {image_id: photo for image_id, photo in photos.items() if isinstance(photo, Path)}
    found = job.photo_digests.of_files(files, "checking photos") if files else {}
    found |= {image_id: photo.digest for image_id, photo in photos.items() if isinstance(photo, PackedPhoto)}
    return {image_id: found[image_id] for image_id in photos if image_id in found}


def digest_of_all(job: Job, inputs: Folders) -> str:
    """One digest of all the photos' ids and bytes, which is the same however they are stored."""
    found = _find(job, inputs)

    def compute() -> str:
        photos = _by_id(found)
        return value_digest([list(photos), digests(job, photos)])

    places = dict(found.places)
    if (packed := inputs["corpus"] / PACKED).exists():
        places[""] = str(packed)  # it says which of a shard's bytes are the photos
    return job.digests.of_set(places, compute)


def remarks(job: Job, inputs: Folders, features: Path) -> list[str]:
    """How the photos of a feature store were found, and any that are in two splits."""
    if not _photos_digest(features):  # the features are imported
        return []
    found, groups = _findings(job, inputs, features)
    twins = [" = ".join(f"{photo} ({split})" for photo, split in group.items()) for group in groups]
    if twins:
        found.append(f"These photos have the same bytes in several splits: {some_of(twins, 10)}.")
    return found


def caveats(job: Job, inputs: Folders) -> list[str]:
    """What goes with any score on these photos: the copies that were left out, and those that stay."""
    copies = len(leaks.left_out(inputs["corpus"]))
    staying = leaks.leak_caveats(_findings(job, inputs, inputs["features"])[1])
    return [f"{copies:,} {leaks.COPIES} were left out.", *staying] if copies else staying


def imgids(job: Job, inputs: Folders) -> dict[str, str]:
    """The photos' numbers by id, if the corpus is one of Karpathy's files."""
    settings = job.recipe.corpus
    if settings.format != DEFAULT_FORMAT and not reader_for(settings.format).has_imgids:
        return {}
    path = find_sources(settings, job.data_folder(inputs)).captions[0]
    file = CaptionFile(path, corpus_encoding(settings.encoding), fields=settings.fields)
    reader = reader_for(format_of(file))
    return {c.image_id: c.imgid for c in reader.read(file) if c.imgid} if reader.has_imgids else {}


def peer_imgids(job: Job, inputs: Folders) -> dict[str, str]:
    """The imgids if ImageCaptioning.pytorch would open the photos by them, as it does without COCO's ids."""
    numbers = imgids(job, inputs)
    files = photo_files(inputs["corpus"])
    are_used = all(image_id == file and image_id in numbers for image_id, file in files.items())
    return numbers if are_used and len(set(numbers.values())) == len(numbers) else {}


def gallery(job: Job, inputs: Folders, audited: Path | None = None) -> "Gallery":
    """The gallery of a job's photos and captions."""
    from capsteer.evaluate.report.gallery import Gallery
    from capsteer.extract.decode import open_photo

    paths = photo_paths(job, inputs)

    def photo(image_id: str) -> Any:
        with suppress(UserError, OSError):  # imported features need no photos
            return open_photo(paths[image_id])

    corpus = inputs["corpus"]
    return Gallery(corpus, inputs.get("annotate", corpus), photo, inputs.get("ground"), audited)


def _find(job: Job, inputs: Folders) -> FoundPhotos:
    return find_photos(job.recipe.corpus, job.data_folder(inputs), inputs["corpus"])


def _by_id(found: FoundPhotos) -> dict[str, Photo]:
    return dict(sorted(found.photos().items()))


def _photos_digest(features: Path) -> str:
    return (store.read_manifest(features) or {}).get("inputs", {}).get("photos", "")


def _findings(job: Job, inputs: Folders, features: Path) -> tuple[list[str], list[leaks.Twins]]:
    """The remarks on finding a feature store's photos, and the equal photos in several splits."""
    settings = job.recipe.corpus
    corpus = inputs["corpus"]

    def compute() -> str:
        found = leaks.photos_to_compare(settings, job.data_folder(inputs), corpus)
        return json.dumps([found.remarks, leaks.find_twins(found, corpus, job.photo_digests.of)])

    stamp = value_digest([job.digests.of(corpus / IMAGES), settings.photo_folders, settings.photo_names])
    name = f"findings on the photos {_photos_digest(features) or features.name}"
    found, groups = json.loads(job.digests.remember(name, stamp, compute))
    return found, groups
