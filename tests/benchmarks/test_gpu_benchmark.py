"""benchmarks/gpu.py, on the CPU and at tiny sizes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.gpu_meter import Meter

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# As on a bare GPU host: these packages are missing, and no connection can be made.
ON_A_BARE_HOST = """
import runpy, socket, sys
sys.modules.update(dict.fromkeys(["detectron2", "spacy", "dask", "distributed", "pycocoevalcap"]))
socket.socket.connect = lambda _, address: sys.exit(f"it connected to {address}")
runpy.run_path("gpu.py", run_name="__main__")
"""


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif("not torch.cuda.is_available()")]),
    ],
)
def test_it_checks_and_times_everything_on_a_bare_host(device):
    command = [sys.executable, "-c", ON_A_BARE_HOST, "--device", device, "--quick"]
    result = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "34 checks passed and 0 failed" in result.stdout
    extracted = re.findall(r"^([\w-]+), JPEG to store, [46] photos", result.stdout, re.MULTILINE)
    assert extracted == ["faster-rcnn-vg", "faster-rcnn-coco", "detr", "smolvlm", "owlvit", "siglip"]
    timed = re.findall(
        r"^([\w-]+), ([\w -]+): [\d.]+ ms.*TFLOP/s.*\n +[\d.]+ ms in", result.stdout, re.MULTILINE
    )
    models = ("aoanet", "updown", "transformer", "pointer", "pretrained", "pretrained-pointer")
    steps = ("cross-entropy", "SAT", "beam 2")
    assert timed == [(model, step) for model in models for step in steps]
    assert re.search(r"^checker, .* texts/s", result.stdout, re.MULTILINE)
    assert re.findall(r"JPEG to caption, (\d) candidates.* photos/s", result.stdout) == ["0", "8"]


def test_a_value_out_of_bounds_or_not_a_number_fails():
    meter = Meter(torch.device("cpu"), quick=True)
    for value in (0.5, 2, float("nan")):
        meter.check("error", value, most=1)
    assert (meter.passed, meter.failed) == (1, 2)
