"""Results that an earlier release made of misread photos and boxes do not stay cached. All others do."""

import json
from pathlib import Path

import pytest
from PIL import Image, ImageCms

from capsteer.extract import encoding, stage
from capsteer.extract.store import shards
from capsteer.extract.store.index import FeatureStore

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def features(cli, tmp_path, detector, write):
    data = write({"images/plain.png": 5})
    Image.new("RGB", (8, 8), (9, 9, 9)).save(data / "images/tagged.jpg", icc_profile=SRGB)
    Image.new("RGBA", (8, 8), (9, 9, 9, 128)).save(data / "images/glass.png")
    Image.new("I;16", (8, 8), 200 * 257).save(data / "images/deep.png")
    options = ["--recipe=photos", "--data", data, "--work", tmp_path / "work", "--set=features.detector=detr"]
    return lambda *more: cli("features", *options, *more)


@pytest.fixture
def earlier_features(features, detector, monkeypatch):
    """Runs the stage as the release that took a photo's samples as they were, and recorded no decoder."""

    def run():
        with monkeypatch.context() as patch:
            patch.setattr(encoding, "open_photo", lambda path, _: Image.open(path).convert("RGB"))
            patch.setattr(shards, "DECODER", 1)
            folder = Path(features().out.strip())
        manifest = json.loads((folder / "manifest.json").read_text())
        assert manifest.pop("decoder") == str(stage.DECODER)
        (folder / "manifest.json").write_text(json.dumps(manifest))
        detector.seen = 0
        return folder

    return run


def test_a_store_of_photos_that_were_read_right_stays_cached(features, earlier_features, detector):
    folder = earlier_features()
    again = features()
    assert (Path(again.out.strip()), detector.seen) == (folder, 0)
    assert "running" not in again.err


def test_only_the_misread_photo_is_extracted_again_and_only_once(
    features, earlier_features, detector, tmp_path
):
    Image.new("F", (8, 8), 0.8).save(tmp_path / "data/images/float.tif")
    assert FeatureStore(earlier_features())["images/float.tif"][0, 0] == 0
    assert FeatureStore(Path(features().out.strip()))["images/float.tif"][0, 0] == 204
    assert detector.seen == 1
    assert "running" not in features().err
    Image.new("RGB", (8, 8)).save(tmp_path / "data/images/new.png")
    features()
    assert detector.seen == 2


def test_turned_boxes_change_the_key_of_a_store(features, write):
    def inputs(degrees):
        write({"boxes.csv": f"image,x,y,w,h,rotation\nplain.png,2,4,8,2,{degrees}"})
        folder = Path(features("--set=features.boxes=boxes.csv").out.strip())
        return json.loads((folder / "manifest.json").read_text())["inputs"].keys()

    assert inputs(90) - inputs(0) == {"turned boxes"}
