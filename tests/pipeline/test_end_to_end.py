"""The sample recipe with the real detector, through Make, and the package as users install it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

ROOT = Path(__file__).parents[2]
FOLDERS = ("annotate", "common", "evaluate", "extract", "pipeline", "train")


def make(*arguments):
    """Runs the Makefile on this interpreter's environment, without rebuilding it."""
    command = ["make", "--no-print-directory", f"VENV={sys.prefix}", "READY=", *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def test_the_demo_learns_to_steer(cli, tmp_path):
    work = tmp_path / "it's $HOME; here"
    settings = ["scenes.count=120", "train-xe.epochs=15", "train-xe.decay_every=4", "train-sat.epochs=1"]
    arguments = ("demo", f"WORK={work}", f"SET={' '.join(settings)}")
    first = make(*arguments)
    assert "Captions for 10001.jpg" in first.stdout
    assert "CIDEr-D" in first.stdout

    options = ("--work", work, *(part for setting in settings for part in ("--set", setting)))
    metrics = json.loads((Path(cli("path", "evaluate", *options).out.strip()) / "metrics.json").read_text())
    assert metrics["control_precision"] >= 90  # chance is 4

    again = make(*arguments)
    assert again.stdout == first.stdout
    assert {line.split(": ")[1] for line in again.stderr.splitlines()} == {"cached"}

    Image.fromarray(data.chelsea()).save(tmp_path / "photo.jpg")
    caption = cli("caption", tmp_path / "photo.jpg", "--tense", "be", *options).out.split()
    assert {"cat", "is"} <= set(caption)


def test_the_wheel_holds_every_module_and_recipe(tmp_path):
    pytest.importorskip("setuptools", minversion="70.1")
    source = tmp_path / "source"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"capsteer/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = ["-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "-w", tmp_path, source]
    subprocess.run([sys.executable, *build], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("capsteer/")} == expected
