"""The features of photos that belong to no corpus, kept in the user's cache by the photos' content.

Each photo has a file of its own. So a lookup needs no index, however many there are, and any number of
commands and workers share the folder without a lock. Nothing here is needed: what cannot be read is encoded
again, and what cannot be written is not kept.
"""

import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from capsteer.common.files import FORMAT_VERSION, atomic_path, user_cache, value_digest
from capsteer.extract.detectors import hub
from capsteer.extract.regions import Labels, Regions
from capsteer.extract.settings import FeatureSettings, fingerprint
from capsteer.extract.store.shards import DECODER

FOLDER_VARIABLE = "CAPSTEER_FEATURE_CACHE"
SUFFIX = ".regions"  # of a safetensors file
LABELS = ("objects", "attributes")
KEPT_DAYS = 30  # after a file's last use
SPARED_BYTES = 2 * 10**9  # of the disk, which the captions themselves may need


class PhotoCache:
    """One extractor's regions of photos, by the digests of those."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._root = Path(os.environ.get(FOLDER_VARIABLE) or user_cache() / "features").expanduser()
        self._settings = settings
        self._fingerprint = fingerprint(settings)
        self.find_folder()

    def find_folder(self) -> None:
        """Choose the folder by the weights that the hub's names stand for now, which a download changes."""
        settings = self._settings
        names = [settings.weights_or_default, *[settings.backbone] * ("backbone" in settings.deciding())]
        weights = [found[1] if (found := hub.downloaded_revision(name)) else "" for name in names]
        self._folder = self._root / value_digest([FORMAT_VERSION, DECODER, self._fingerprint, weights])[:16]

    def get(self, digest: str) -> Regions | None:
        path = self._folder / (digest + SUFFIX)
        try:
            stored = load(path.read_bytes())
        except (OSError, SafetensorError):
            return None
        with suppress(OSError):
            os.utime(path)
        objects, attributes = (Labels(stored[kind], stored[f"{kind} scores"]) for kind in LABELS)
        return Regions(
            tuple(stored["size"].tolist()), stored["boxes"], stored["features"], objects, attributes
        )

    def put(self, digest: str, regions: Regions) -> None:
        arrays = {"size": np.array(regions.size), "boxes": regions.boxes, "features": regions.features}
        for kind, labels in zip(LABELS, (regions.objects, regions.attributes), strict=True):
            arrays |= {kind: labels.ids, f"{kind} scores": labels.scores}
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        with suppress(OSError):
            self._root.mkdir(0o700, parents=True, exist_ok=True)  # features say what the photos show
            self._folder.mkdir(exist_ok=True)
            _remove_unused(self._root)
            if shutil.disk_usage(self._folder).free > SPARED_BYTES:
                with atomic_path(self._folder / (digest + SUFFIX)) as temporary:
                    temporary.write_bytes(save(contiguous, {"format_version": str(FORMAT_VERSION)}))


@cache
def _remove_unused(root: Path) -> None:
    """Remove the files that have not been used for long, once in a process."""
    for path in root.glob(f"{'[0-9a-f]' * 16}/{'[0-9a-f]' * 64}{SUFFIX}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                path.unlink()
