import h5py
import numpy as np
import pytest
from PIL import Image

from capsteer.common.errors import UserError
from capsteer.common.tables import read_table
from capsteer.extract import features
from capsteer.extract.settings import FeatureSettings, fingerprint
from capsteer.extract.store import FeatureStore


@pytest.fixture
def photos(tmp_path):
    paths = {str(number): tmp_path / f"{number}.png" for number in range(30)}
    for number, path in enumerate(paths.values()):
        Image.new("RGB", (20, 10), (number, 2, 3)).save(path)
    return paths


@pytest.fixture
def extract(tmp_path, tmp_path_factory, detector):
    def run(photos, force=False, **settings):
        out = tmp_path_factory.mktemp("store")
        cache = tmp_path / "cache"
        return out, features.extract_features(FeatureSettings(**settings), photos, cache, out, force=force)

    return run


def test_the_store_returns_what_was_detected(extract, photos, monkeypatch):
    monkeypatch.setattr(features, "PHOTOS_PER_SHARD", 8)
    out, _ = extract(photos)
    store = FeatureStore(out)
    assert store["28"].tolist() == [[28, 2, 3, 0], [28, 2, 3, 1]]
    assert [store[image_id][0, 0] for image_id in photos] == list(range(30))
    assert len(list(out.glob("*.h5"))) == 4

    row = read_table(out / "index.parquet").to_pylist()[28]
    with h5py.File(out / row["shard"]) as file:
        assert (file["features"].dtype, file["features"].chunks) == (np.float16, None)
        assert file["features"][row["offset"]].tolist() == [28, 2, 3, 0]
    assert (row["count"], row["width"], row["height"]) == (2, 20, 10)
    assert read_table(out / "regions.parquet")["boxes"][28].as_py() == [[0, 0, 20, 10]] * 2


def test_ten_new_photos_cost_ten_extractions(extract, photos, detector):
    extract(dict(list(photos.items())[:20]))
    out, outcome = extract(photos | {"copy": photos["3"]})
    assert (detector.seen, outcome.counts["extracted"]) == (30, 10)
    assert FeatureStore(out)["copy"].tolist() == [[3, 2, 3, 0]]


@pytest.mark.parametrize("change", [{"image_size": 100}, {"force": True}])
def test_other_settings_or_force_extract_again(extract, photos, detector, change):
    extract(photos)
    extract(photos, **change)
    assert detector.seen == 60


def test_an_interrupted_run_keeps_its_photos(extract, photos, detector, monkeypatch):
    detect = detector.detect

    def detect_two_batches(batch):
        if detector.seen >= 16:
            raise KeyboardInterrupt
        return detect(batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(detector, "detect", detect_two_batches)
        extract(photos)
    assert extract(photos)[1].counts["extracted"] == 14


def test_only_a_damaged_shard_is_extracted_again(extract, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "PHOTOS_PER_SHARD", 8)
    out, _ = extract(photos)
    shard = out / read_table(out / "index.parquet")["shard"][0].as_py()
    shard.write_bytes(shard.read_bytes()[:-10])
    out, outcome = extract(photos)
    assert outcome.counts["extracted"] == 8
    assert FeatureStore(out)["7"].tolist() == [[7, 2, 3, 0], [7, 2, 3, 1]]


def test_bad_photos_are_named_and_can_be_skipped(extract, photos, detector):
    photos["4"].write_text("not a photo")
    with pytest.raises(UserError, match=r"(?s)skip_bad_photos.*4\.png"):
        extract(photos)
    photos["5"].unlink()
    with pytest.raises(UserError, match=r"1 of 30 photos are missing: .*5\.png"):
        extract(photos)
    out, outcome = extract(photos, skip_bad_photos=True)
    assert outcome.skipped == {"missing photos": 1, "unreadable photos": 1}
    assert (len(FeatureStore(out)), detector.seen) == (28, 29)


def test_local_weights_are_known_by_content(tmp_path):
    for name, content in (("a", "same"), ("b", "same"), ("c", "other")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(content)
    a, b, c = (fingerprint(FeatureSettings(weights=str(tmp_path / name))) for name in "abc")
    assert a == b != c
