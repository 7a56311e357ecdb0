import os

import pytest
import torch
from torch.nn import functional

from capsteer.common import devices
from capsteer.common.errors import UserError

LISTING = "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-0)"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Makes a stand-in for nvidia-smi print something, beside a PyTorch that sees no GPU."""

    def answer(text):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    devices._warn_of_missed_gpu.cache_clear()
    return answer


@pytest.mark.parametrize(
    ("built_for", "visible", "cause"),
    [
        (None, None, "built without CUDA"),
        ("13.0", None, "built for CUDA 13.0"),
        ("13.0", "", "DEVICES is ''"),
    ],
)
def test_a_missed_gpu_is_named_once_with_its_cause(driver, monkeypatch, capsys, built_for, visible, cause):
    driver(LISTING)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.pick_device() == devices.pick_device() == torch.device("cpu")
    [warning] = capsys.readouterr().err.splitlines()
    assert "a GPU (NVIDIA H100 80GB HBM3)" in warning and cause in warning
    with pytest.raises(UserError, match=cause):
        devices.pick_device("cuda")


@pytest.mark.parametrize(("listing", "device"), [("No devices found.", "auto"), (LISTING, "cpu")])
def test_nothing_is_said_if_no_gpu_is_there_or_wanted(driver, capsys, listing, device):
    driver(listing)
    devices.pick_device(device)
    assert capsys.readouterr().err == ""


def test_the_doctor_names_a_missed_gpu(driver, cli):
    driver(LISTING)
    assert "The driver sees a GPU" in cli("doctor").out


def test_a_workers_warning_reaches_the_user_once(driver, cli, tmp_path):
    driver(LISTING)
    small = ["--set=scenes.count=20", "--set=features.image_size=64"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        said = cli("features", "--work", tmp_path / "work", "--workers=1", *small).err
    assert said.count("The driver sees a GPU") == 1


def test_under_bfloat16_attention_alone_runs_in_float32():
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 1, 2, 5, 4).bfloat16()
    bias = torch.randn(5, 5).bfloat16()
    with devices.computing_in(torch.device("cpu"), torch.bfloat16):
        found = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
        product = queries.float() @ keys.float().mT
    expected = (queries.float() @ keys.float().mT / 2 + bias).softmax(-1) @ values.float()
    torch.testing.assert_close(found, expected)
    assert product.dtype == torch.bfloat16


@pytest.mark.parametrize(("gigabytes", "size"), [(0.1, 1), (6, 1), (15, 4), (79, 16), (999, 64)])
def test_a_gpus_batch_fits_into_a_quarter_of_what_is_free(monkeypatch, gigabytes, size):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gigabytes * 1e9, 999e9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 4e9)  # of which 1 GB is unused
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 3e9)
    assert devices.batch_size(torch.device("cuda"), on_cpu=3, megabytes=1000) == size
    assert devices.batch_size(torch.device("cpu"), on_cpu=3, megabytes=1000) == 3
