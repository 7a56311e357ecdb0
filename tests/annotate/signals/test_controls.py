import pytest

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals import controls as controls_module
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.taggers import load_tagger
from capsteer.common.errors import UserError

SETTINGS = AnnotateSettings(tagger="textblob", length_edges=[3])


class StartsWithAnArticle:
    """A user's signal, which does not say whether it reads tags."""

    name = "article"
    levels = ("no", "yes")

    def level(self, tokens, tags):
        return int(tags[0] == "DT")


@pytest.fixture
def tagged(monkeypatch):
    """Every caption that reaches the tagger."""
    seen = []

    def load_and_watch(name):
        def tag(captions):
            seen.extend(" ".join(tokens) for tokens in captions)
            return load_tagger(name)(captions)

        return tag

    monkeypatch.setattr(controls_module, "load_tagger", load_and_watch)
    return seen


@pytest.mark.parametrize(("names", "levels"), [(["length"], [[0], [1]]), ([], [[], []])])
def test_labelling_loads_no_tagger_when_no_signal_reads_tags(monkeypatch, names, levels):
    monkeypatch.setattr(controls_module, "load_tagger", lambda name: pytest.fail(f"{name} was loaded"))
    controls = Controls.from_settings(SETTINGS, names)
    assert controls.label([["a", "dog"], ["a", "dog", "is", "running"]]).tolist() == levels
    assert not controls.reads_tags


def test_tense_and_a_signal_that_does_not_say_read_tags():
    assert Controls.from_settings(SETTINGS, ["length", "tense"]).reads_tags
    controls = Controls([Length([3]), StartsWithAnArticle()], "textblob")
    assert controls.reads_tags
    assert controls.label([["a", "dog"], ["dogs"]]).tolist() == [[0, 1], [0, 0]]


def test_inspection_gives_levels_and_endings_and_tags_each_distinct_caption_once(tagged):
    captions = ["a dog is running", "a big", "a dog is running", "", "a big", "a cat"]
    levels, bad_endings = Controls.from_settings(SETTINGS).inspect([text.split() for text in captions])
    assert levels.tolist() == [[1, 1], [0, 0], [1, 1], [0, 0], [0, 0], [0, 0]]
    assert bad_endings.tolist() == [False, True, False, True, True, False]
    assert tagged == ["a dog is running", "a big", "", "a cat"]


def test_inspection_keeps_its_shapes_without_signals_or_without_captions():
    levels, bad_endings = Controls.from_settings(SETTINGS, []).inspect([["a", "big"]])
    assert (levels.shape, bad_endings.tolist()) == ((1, 0), [True])
    levels, bad_endings = Controls.from_settings(SETTINGS).inspect([])
    assert (levels.shape, bad_endings.shape, bad_endings.dtype) == ((0, 2), (0,), bool)


def test_requests_become_levels():
    controls = Controls.from_settings(AnnotateSettings())
    assert controls.parse({"length": 10, "tense": "ed"}, [0, 0]) == [2, 4]
    assert controls.parse({"tense": "be"}, [3, 0]) == [3, 1]
    with pytest.raises(UserError, match="none, be, ing, verb, ed"):
        controls.parse({"tense": "future"}, [0, 0])
    with pytest.raises(UserError, match="not by colour"):
        controls.parse({"colour": "red"}, [0, 0])
