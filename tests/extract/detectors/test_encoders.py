"""features.backbone, on tiny networks with random weights."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from skimage import data

from capsteer.common.errors import UserError
from capsteer.common.io.files import file_digest, value_digest
from capsteer.extract.detectors.registry import detect_one, load_detector
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.stage.fingerprint import fingerprint
from capsteer.pipeline import api

HALVES = {"mean": [0.5] * 3, "std": [0.5] * 3}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
SWIN = "swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": [1] * 4, "num_heads": [1] * 4}
RESNET = "resnet10t", {"channels": [8] * 4}
VIT = "vit_tiny_patch16_224", {"depth": 1}


def save_backbone(folder, architecture, arguments, statistics):
    torch.manual_seed(0)
    network = timm.create_model(architecture, **arguments).eval()
    for name, weight in network.named_parameters():
        if "bn" in name and name.endswith("weight"):  # timm starts some at 0
            weight.data.fill_(1)
    folder.mkdir(exist_ok=True)
    own = {"input_size": [3, 224, 224], **statistics}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), folder / "model.safetensors")
    return network, FeatureSettings(backbone=str(folder), image_size=224, precision="float32")


@pytest.mark.parametrize(("kind", "statistics"), [(RESNET, HALVES), (SWIN, IMAGENET), (SWIN, HALVES)])
def test_the_whole_photo_has_the_features_that_timm_pools(tmp_path, kind, statistics):
    network, settings = save_backbone(tmp_path, *kind, statistics)
    photo = Image.fromarray(data.astronaut()).resize((224, 224))
    transform = timm.data.create_transform(224, crop_pct=1, **statistics)
    with torch.no_grad():
        expected = network.forward_head(network.forward_features(transform(photo)[None]), pre_logits=True)
    ours = detect_one(load_detector(settings, "cpu"), photo).features[:1]
    np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "side", "message"), [(VIT, 224, "gives no feature map"), (SWIN, 320, "features.image_size=224")]
)
def test_a_backbone_that_cannot_be_pooled_is_refused_by_name(tmp_path, kind, side, message):
    _, settings = save_backbone(tmp_path, *kind, IMAGENET)
    with pytest.raises(UserError, match=f"features.backbone '{tmp_path}'.*{message}"):
        load_detector(settings.model_copy(update={"image_size": side}), "cpu")


@pytest.mark.parametrize(
    ("kind", "statistics", "read_with", "was_right"),
    [
        (RESNET, IMAGENET, "backbone", True),
        (RESNET, HALVES, "backbone", False),
        (RESNET, HALVES, "imagenet", True),
        (SWIN, IMAGENET, "imagenet", False),
    ],
)
def test_only_misread_features_are_extracted_again(tmp_path, kind, statistics, read_with, was_right):
    _, settings = save_backbone(tmp_path, *kind, statistics)
    content = value_digest([file_digest(path) for path in sorted(tmp_path.iterdir())])
    released = value_digest([1, {"backbone": content, "image_size": 224, "precision": "float32"}])
    assert (fingerprint(settings.model_copy(update={"pixel_statistics": read_with})) == released) == was_right


def test_a_model_reads_new_photos_as_it_read_its_training_photos(project, tmp_path):
    save_backbone(tmp_path / "backbone", *RESNET, HALVES)
    for read_with in ("imagenet", "backbone"):
        settings = {"features.backbone": tmp_path / "backbone", "features.pixel_statistics": read_with}
        model = api.run("train-xe", project.recipe, data=project.data, work=project.work, settings=settings)
        assert api.load_captioner(model).features.pixel_statistics == read_with
    assert project.detector.seen == 24

    card = json.loads((model / "model.json").read_text())
    del card["features"]["pixel_statistics"]  # as release 19bd732 wrote it
    (model / "model.json").write_text(json.dumps(card))
    assert api.load_captioner(model).features.pixel_statistics == "imagenet"
