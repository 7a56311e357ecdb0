import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from capsteer.train.models.base import build_captioner
from capsteer.train.models.pointer import RegionPointer
from capsteer.train.models.registry import CAPTIONERS, CaptionerEntry
from capsteer.train.models.updown import UpDown
from capsteer.train.settings import ModelSettings, PointerSettings


@pytest.fixture(autouse=True)
def restored_registry(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    entries = dict(CAPTIONERS)
    yield
    CAPTIONERS.clear()
    CAPTIONERS.update(entries)


def request_of(cli, *options):
    return json.loads((Path(cli("predict", *options).out.strip()) / "request.json").read_text())


def test_a_new_captioner_is_one_file_and_one_line(cli, project):
    options = [*project.options, "--set=model.architecture=toy"]
    assert (
        "Choose from: aoanet, updown, transformer, pretrained, pretrained-regions."
        in cli("train-xe", *options, code=2).err
    )

    CAPTIONERS["toy"] = CaptionerEntry("toy_captioner:Toy")
    assert "CIDEr-D" in cli("evaluate", *options).out
    folder = Path(cli("path", "train-sat", *options).out.strip())
    assert "recur.weight" in load_file(folder / "model.safetensors")
    assert "points" not in request_of(cli, *options)
    caption = ["caption", project.data / "images/0.png", "--model", folder, "--length", 9, "--strict"]
    assert len(cli(*caption).out.split()) == 9

    del CAPTIONERS["toy"]
    assert "the architecture 'toy', which this capsteer lacks" in cli(*caption, code=2).err


def test_a_new_captioner_that_points_is_given_regions(cli, tmp_path, detector):
    CAPTIONERS["toy"] = CaptionerEntry("toy_captioner:Toy", PointerSettings, points=True)
    small = ["scenes.count=30", "pointer.width=16", "train-pointer.epochs=1", "predict.model=train-pointer"]
    options = ["--work", tmp_path, *(f"--set={setting}" for setting in small)]
    assert "points" not in request_of(cli, *options)  # the paper's model keeps the bytes of its request

    options.append("--set=pointer.architecture=toy")
    assert request_of(cli, *options)["points"] is True
    photo = next(tmp_path.glob("scenes/*/images/*.jpg"))
    [result] = json.loads(cli("caption", photo, "--box=1,2,30,40", "--json", *options).out)
    assert result["chunks"][0]["boxes"] == [[1, 2, 30, 40]]


def test_reading_the_registry_imports_no_torch():
    program = (
        "import sys; from capsteer.train.settings import PointerSettings; "
        "assert PointerSettings().entry.points; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_settings_follow_their_entry():
    assert (ModelSettings().points, PointerSettings().points) == (False, True)
    assert ModelSettings(architecture="updown", width=10).heads == 8
    with pytest.raises(ValueError, match="multiple of heads"):
        ModelSettings(architecture="transformer", width=10)
    with pytest.raises(ValueError, match=r"No architecture of \[model\]"):
        ModelSettings(architecture="pointer")


def test_an_entry_may_hold_its_class_and_has_only_the_capabilities_that_it_names():
    CAPTIONERS["mine"] = CaptionerEntry(UpDown, slow_to_search=True)
    settings = ModelSettings(architecture="mine", width=8)
    assert type(build_captioner(settings, 4, 8, [])) is UpDown
    assert [name for name, value in vars(settings.entry).items() if value is True] == ["slow_to_search"]


def test_pointing_decides_the_section_that_can_choose_a_captioner():
    CAPTIONERS["mine"] = CaptionerEntry(RegionPointer, points=True)
    assert PointerSettings(architecture="mine").points
    with pytest.raises(ValueError, match=r"No architecture of \[model\]"):
        ModelSettings(architecture="mine")
