import sys
from pathlib import Path

import pytest
from PIL import Image

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.common.errors import UserError
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.inference.captioner import PhotoCaptioner
from capsteer.train.inference.request import CaptionRequest
from capsteer.train.model_config import ModelConfig
from capsteer.train.settings import ModelSettings, PointerSettings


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


def untrained(folder, model, annotate=None, **fields):
    config = ModelConfig(
        model=model,
        feature_size=4,
        features=FeatureSettings(),
        annotate=annotate or AnnotateSettings(),
        commonest_levels=[0] * len(model.controls),
        words=[*SPECIAL_WORDS, "dog"],
        **fields,
    )
    checkpoint = Checkpoint.untrained(config)
    checkpoint.save(folder, checkpoint.model.state_dict())
    return PhotoCaptioner(folder, "cpu")


def test_a_columns_level_that_was_never_trained_is_not_met(tmp_path, detector):
    model = ModelSettings(width=8, heads=2, refiner_layers=0, max_words=6, controls=["style"])
    annotate = AnnotateSettings(column_levels={"style": ["formal", "plain"]})
    captioner = untrained(tmp_path, model, annotate, untrained_levels=["style=formal"])
    Image.new("RGB", (9, 9)).save(photo := tmp_path / "a.png")
    with pytest.raises(UserError, match="no training caption had the style formal"):
        captioner.caption(photo, {"style": "formal"})
    assert captioner.caption(photo, {"style": "formal"}, strict=False).missed == ["style"]
    assert captioner.caption(photo, {"style": "plain"}).missed == []


def test_a_photo_that_is_too_small_for_the_box_fails_alone(tmp_path, detector):
    captioner = untrained(tmp_path, PointerSettings(width=8, max_words=6))
    photos = [tmp_path / f"{side}.png" for side in (50, 10, 60)]
    for photo in photos:
        Image.new("RGB", (int(photo.stem),) * 2).save(photo)
    first, small, last = captioner.caption_many(photos, regions=[[(20, 20, 40, 40)]])
    assert "lies outside its 10x10 pixels" in small.reason
    assert "dog" in first.caption and "dog" in last.caption


def test_a_result_says_what_it_has_met_and_missed_of_its_request(tmp_path, detector):
    model = ModelSettings(width=8, heads=2, refiner_layers=0, max_words=6)
    captioner = untrained(tmp_path, model, AnnotateSettings(tagger="textblob", length_edges=[2, 3]))
    Image.new("RGB", (9, 9)).save(photo := tmp_path / "a.png")
    request = CaptionRequest({"tense": "ed"}, words=3, no_repeats=False)  # it knows only one word
    result = captioner.attempt(photo, request)
    assert (result.caption, result.request) == ("dog dog dog", request)
    assert (result.met, result.missed) == (["size"], ["tense"])
    assert [miss.problem for miss in result.misses] == ["the tense came out as none, not ed."]
    assert list(captioner.caption_all([photo], request)) == [(str(photo), str(result.error))]
    assert captioner.caption(photo, {"tense": "none"}, max_chars=8, no_repeats=False).met == ["tense", "size"]

    levels = [{"tense": "none"}, {"tense": "ed"}]
    varied = captioner.attempt_variations(
        photo, levels, CaptionRequest(words=(2, 6), max_chars=8, no_repeats=False)
    )
    assert [(each.caption, each.met) for each in varied] == [
        ("dog dog", ["tense", "size"]),
        ("dog dog", ["size"]),
    ]
