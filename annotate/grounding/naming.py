"""Naming a box from its crop: an image-text model chooses among everyday nouns and a corpus's own.

A plain crop is misnamed for what lies on the thing or around it, as a table is for its pizza. So each quarter
of the box is embedded by itself, which favours what fills them all. Smaller regions inside it are left out,
and what the whole photo suggests is discounted. The constants were chosen on coco_small's validation photos.

`nouns.txt` is a model-written list with a family of nouns on each line, its most general first.

Shapes: G the side of the model's grid of patches, V nouns, D the embeddings' width. Boxes are in pixels.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from torch import Tensor

from capsteer.annotate.grounding.settings import GroundSettings
from capsteer.common.boxes import area, grid_cover
from capsteer.common.console import announce
from capsteer.common.devices import pick_device
from capsteer.common.files import FORMAT_VERSION, atomic_path, user_cache, value_digest
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.registry import DEFAULT_SIGLIP
from capsteer.extract.detectors.siglip import load_siglip
from capsteer.extract.opened import OpenedPhoto

NOUNS = Path(__file__).with_name("nouns.txt")
EMBEDDINGS = NOUNS.with_suffix(".safetensors")  # of those and of the starter's nouns, by the default model
MARGIN = 0.1  # of a crop, as a share of its box's sides
OTHER_REGION = 0.01  # the weight of the patches that a smaller region covers
SCENE_WEIGHT = 0.3  # of a noun's logit on the whole photo, which is taken off
COUNT_WEIGHT = 0.15  # of the logarithm of a family's count in the corpus
CORPUS_HANDICAP = 3.0  # taken off a noun that only the corpus has: many of those are vague, or scenes
SURE = 0.6  # the share of its family's probability from which a special noun is used, and not the general one
KEPT_PICTURES = 32  # whose patches are kept, since a page asks about the same boxes again and again


class BoxNamer:
    """Ranks the nouns for boxes."""

    def __init__(self, settings: GroundSettings, device: str = "auto") -> None:
        announce("Loading the model that names boxes")
        self._source = settings.naming_weights or DEFAULT_SIGLIP
        self._model = load_siglip(
            "ground.naming_weights", self._source, pick_device(device), settings.precision
        )
        self._everyday = [line.split(", ") for line in NOUNS.read_text().splitlines()]
        self._embeddings = load_file(EMBEDDINGS) if self._source == DEFAULT_SIGLIP else {}
        self._patches: LRUCache[tuple[OpenedPhoto, tuple[float, ...]], Tensor] = LRUCache(KEPT_PICTURES)

    def rank(
        self, photo: OpenedPhoto, boxes: np.ndarray, others: np.ndarray, counts: Mapping[str, int]
    ) -> list[list[list[str]]]:
        """For each of the boxes, the families of nouns as `rank_families` gives them.

        `others` are the boxes of all regions, and `counts` the corpus's nouns.
        """
        families = self.families(counts)
        nouns = np.array(self.embed([noun for family in families for noun in family]), np.float32)
        prior = COUNT_WEIGHT * np.log1p([sum(counts.get(noun, 0) for noun in family) for family in families])
        prior[len(self._everyday) :] -= CORPUS_HANDICAP
        whole = np.array([0, 0, *photo.size], float)
        margins = MARGIN * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * [-1, -1, 1, 1]
        crops = (boxes + margins).clip(0, np.tile(photo.size, 2))
        announce("Naming the boxes")
        of_whole, *of_crops = self._patches_of(photo, [whole, *crops])
        [scene] = self._model.embed_parts(of_whole, np.ones((1, len(of_whole))))
        ranked = []
        for box, crop, of_crop in zip(boxes, crops, of_crops, strict=True):
            smaller = others[area(others) < area(box)]
            views = [
                self._embed_box(patches, frame, box, smaller)
                for patches, frame in ((of_crop, crop), (of_whole, whole))
            ]
            logits = self._model.logit_scale * nouns @ (np.mean(views, 0) - SCENE_WEIGHT * scene)
            ranked.append(rank_families(families, logits, prior))
        return ranked

    def families(self, counts: Mapping[str, int]) -> list[list[str]]:
        """The everyday families, and one for each of the corpus's nouns that they lack."""
        known = {word for family in self._everyday for noun in family for word in (noun, noun.split()[-1])}
        return [*self._everyday, *([noun] for noun in counts if noun not in known)]

    def embed(self, nouns: Sequence[str]) -> list[np.ndarray]:
        """The nouns' embeddings (D,). New ones take a tenth of a second each, and so are kept on disk."""
        if missing := [noun for noun in nouns if noun not in self._embeddings]:
            weights = [
                path.stat().st_mtime_ns for path in sorted(hub.model_folder(self._source).glob("*model*"))
            ]
            path = (
                user_cache() / "nouns" / f"{value_digest([self._source, weights, missing])[:16]}.safetensors"
            )
            with suppress(OSError, SafetensorError):
                self._embeddings |= load_file(path)
            if missing[0] not in self._embeddings:
                announce(f"Learning {len(missing)} nouns, once")
                embedded = self._model.embed_texts([f"a photo of a {noun}." for noun in missing])
                self._embeddings |= (new := dict(zip(missing, embedded.astype(np.float16), strict=True)))
                with suppress(OSError):  # the cache may be read-only
                    write_embeddings(path, new)
        return [self._embeddings[noun] for noun in nouns]

    def _patches_of(self, photo: OpenedPhoto, frames: Sequence[np.ndarray]) -> list[Tensor]:
        """The patches of these parts of the photo."""
        keys = [(photo, tuple(frame.tolist())) for frame in frames]
        found = {key: self._patches[key] for key in keys if key in self._patches}
        if new := [key for key in keys if key not in found]:
            image = open_photo(photo.source)
            pictures = [
                image.crop((int(x1), int(y1), math.ceil(x2), math.ceil(y2))) for _, (x1, y1, x2, y2) in new
            ]
            found |= dict(zip(new, self._model.patches(pictures), strict=True))
            self._patches.update(found)
        return [found[key] for key in keys]

    def _embed_box(
        self, patches: Tensor, frame: np.ndarray, box: np.ndarray, smaller: np.ndarray
    ) -> np.ndarray:
        """The mean embedding (D,) of the box's quarters, from the patches of a frame around it."""

        def cover(boxes: np.ndarray) -> np.ndarray:
            return grid_cover(
                (boxes - np.tile(frame[:2], 2)) / np.tile(frame[2:] - frame[:2], 2), self._model.grid
            )

        (x1, y1, x2, y2), (x, y) = box, (box[:2] + box[2:]) / 2
        quarters = np.array([(x1, y1, x, y), (x, y1, x2, y), (x1, y, x, y2), (x, y, x2, y2)])
        free = (1 - cover(smaller)).clip(OTHER_REGION).prod(0)
        return self._model.embed_parts(patches, cover(quarters) * free).mean(0)


def rank_families(
    families: Sequence[Sequence[str]], logits: np.ndarray, prior: np.ndarray
) -> list[list[str]]:
    """The families, the likeliest first, given their nouns' logits (V,) and each one's prior.

    A family's probability is the sum of its nouns'. It begins with its general noun, or a sure one.
    """
    ranked = []
    for family, own, bonus in zip(
        families, np.split(logits, np.cumsum(list(map(len, families)))[:-1]), prior, strict=True
    ):
        total = np.logaddexp.reduce(own)
        first = family[int(own.argmax())] if own.max() - total > math.log(SURE) else family[0]
        ranked.append(
            (total + bonus, list(dict.fromkeys([first, *(family[place] for place in np.argsort(-own))])))
        )
    return [family for _, family in sorted(ranked, reverse=True)]


def write_embeddings(path: Path, embeddings: Mapping[str, np.ndarray]) -> None:
    """Write a file with each noun's embedding under its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(dict(embeddings), {"format_version": str(FORMAT_VERSION)}))
