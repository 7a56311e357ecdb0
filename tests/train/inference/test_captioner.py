import sys
from pathlib import Path

import pytest

from capsteer.train.inference.captioner import PhotoCaptioner


@pytest.fixture
def without_taggers(monkeypatch):
    """After a call, loading a tagger is an error in every module that can."""

    def refuse(name):
        raise ImportError(f"no tagger {name}")

    def remove():
        for name, module in list(sys.modules.items()):
            if name.startswith("capsteer.") and "load_tagger" in vars(module):
                monkeypatch.setattr(module, "load_tagger", refuse)

    return remove


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("controls", "levels"), [("length", {"length": 10}), ("[]", {})])
def test_a_model_whose_signals_read_no_tags_captions_without_a_tagger(
    cli, project, without_taggers, controls, levels, strict
):
    folder = cli("train-xe", *project.options, f"--set=model.controls={controls}").out.strip()
    without_taggers()
    result = PhotoCaptioner(Path(folder), "cpu").caption(project.data / "images/0.png", levels, strict=strict)
    assert result.caption
    if strict:
        assert result.produced == result.asked
        assert result.caption.split()[-1] not in ("a", "the", "in", "is")


def test_a_model_with_a_tense_still_needs_its_tagger(cli, project, without_taggers):
    folder = cli("train-xe", *project.options).out.strip()
    without_taggers()
    with pytest.raises(ImportError, match="no tagger"):
        PhotoCaptioner(Path(folder), "cpu").caption(project.data / "images/0.png")
