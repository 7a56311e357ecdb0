import pytest

from capsteer.annotate.text.endings import ends_badly
from capsteer.annotate.text.taggers import load_tagger

BAD = [
    "",
    "a dog with a",
    "a dog runs in",
    "a man in a red",
    "a man in a black and white",
    "a girl on a large",
]
WHOLE = [
    "a dog",
    "a man in red",
    "a boy looks on",
    "the sky is blue",
    "a girl eats an orange",
    "one chases the other",
]


@pytest.mark.parametrize("caption", BAD + WHOLE)
def test_endings(caption):
    [tags] = load_tagger("textblob")([caption.split()])
    assert ends_badly(caption.split(), tags) == (caption in BAD)
