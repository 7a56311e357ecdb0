"""Layers in OpenVINO, beside transformers' own."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import SiglipVisionConfig, SiglipVisionModel

from capsteer.common.devices import computing_in
from capsteer.extract.detectors import compiled
from capsteer.extract.detectors.compiled import CompiledLayers, compile_if_faster

CPU = torch.device("cpu")
SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "num_hidden_layers": 2}


def tower(**changes):
    torch.manual_seed(0)
    model = (
        SiglipVisionModel(SiglipVisionConfig(image_size=64, **SIZES | changes)).eval().requires_grad_(False)
    )
    for weight in model.parameters():  # biases and norms start as zeros and ones
        weight += (0.2 if weight.dim() == 1 else 0.03) * torch.randn_like(weight)
    return getattr(model, "vision_model", model)


@pytest.fixture
def suited(monkeypatch):
    """OpenVINO runs on any x86 processor, if no faster."""
    monkeypatch.setattr(compiled, "has_vnni", lambda: True)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_the_outputs_are_those_of_float32_within_a_few_percent_in_any_batch(
    suited, monkeypatch, has_bfloat16
):
    monkeypatch.setattr(compiled, "has_fast_bfloat16", lambda _: has_bfloat16)
    model, pixels = tower(), torch.randn(3, 3, 64, 64)
    exact = model(pixel_values=pixels).last_hidden_state
    compile_if_faster(model, CPU, "auto")
    assert list(map(type, model.encoder.layers)) == [CompiledLayers]
    with computing_in(CPU, torch.bfloat16 if has_bfloat16 else torch.float32):
        together, alone = (model(pixel_values=each).last_hidden_state for each in (pixels, pixels[2:]))
    for found, expected in ((together, exact), (alone, exact[2:])):
        assert 0 < ((found - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.03


@pytest.mark.parametrize(
    ("device", "precision", "changes"),
    [
        ("cpu", "float32", {}),
        ("cuda", "auto", {}),
        ("cpu", "auto", {"hidden_act": "relu"}),
        ("cpu", "auto", {"intermediate_size": 400}),
    ],
)
def test_an_exact_precision_a_gpu_or_another_network_keeps_its_layers(suited, device, precision, changes):
    model = tower(**changes)
    compile_if_faster(model, torch.device(device), precision)
    assert not any(isinstance(layer, CompiledLayers) for layer in model.modules())


def test_openvinos_telemetry_is_never_loaded(tmp_path):
    code = """
import sys
from capsteer.extract.detectors.compiled import import_openvino
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
print(import_openvino().Core().available_devices, [name for name in sys.modules if "_telemetry." in name])
"""
    variables = os.environ | {"HOME": str(tmp_path), "CI": ""}  # it keeps quiet in CI
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert "'CPU'" in done.stdout and done.stdout.endswith("[]\n"), done.stderr
    assert not (tmp_path / "intel").exists()
