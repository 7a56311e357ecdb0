"""The cache of `caption`. The command's own tests show what it spares."""

import os
import time

import numpy as np
import pytest

from capsteer.extract.detectors import hub
from capsteer.extract.photo_cache import PhotoCache, _remove_unused
from capsteer.extract.regions import Labels, Regions
from capsteer.extract.settings import FeatureSettings

A, B, C = (letter * 64 for letter in "abc")


@pytest.fixture
def regions():
    features = np.arange(6, dtype=np.float16).reshape(3, 2).T  # not contiguous
    objects = Labels(np.array([4, 7]), np.float32([0.5, 0.25]))
    return Regions((30, 20), np.float32([[0, 1, 2, 3], [4, 5, 6, 7]]), features, objects, Labels.none(2))


def test_regions_come_back_whole_and_only_for_the_same_weights(regions, monkeypatch):
    monkeypatch.setattr(hub, "downloaded_revision", lambda _: ("1", "blob"))
    PhotoCache(FeatureSettings()).put(A, regions)
    assert repr(PhotoCache(FeatureSettings()).get(A)) == repr(regions)
    assert PhotoCache(FeatureSettings(grid=3)).get(A) is None
    monkeypatch.setattr(hub, "downloaded_revision", lambda _: ("2", "another blob"))
    assert PhotoCache(FeatureSettings()).get(A) is None


def test_only_its_own_files_go_and_only_after_30_days_without_use(regions, photo_cache):
    cache = PhotoCache(FeatureSettings())
    for digest in (A, B):
        cache.put(digest, regions)
    [folder] = photo_cache.iterdir()
    (folder / "mine.regions").touch()
    for path in folder.iterdir():
        os.utime(path, (time.time() - 31 * 24 * 3600,) * 2)
    assert cache.get(A)
    _remove_unused.cache_clear()  # as in the next command
    cache.put(C, regions)
    assert sorted(path.stem for path in folder.iterdir()) == [A, C, "mine"]
