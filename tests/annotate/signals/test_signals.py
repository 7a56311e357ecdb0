import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.signals.length import Length
from capsteer.annotate.text import taggers
from capsteer.annotate.text.tokenizers import words
from capsteer.common.errors import UserError

# From Table 5 of the paper, and one case for each clause of the rule in docs/control.md.
TENSE_EXAMPLES = {
    "a young boy on a court with a tennis racket": "none",
    "a red train is parked at a train station": "be",
    "a red train pulling into a train station": "ing",
    "a man wearing a hat rides a bike": "ing",
    "a man wearing a hat is on a bike": "be",
    "there's a dog": "be",
    "a man's dog": "none",
    "a plate topped with food": "ed",
    "a kitchen has a sink": "verb",
    "a man rides a horse": "verb",
    "two dogs play in the snow": "verb",
    "a bathroom with a sink": "none",
    "a parked car by a dining table": "none",
    "a blonde haired girl near a tall building": "none",
    "a red double decker bus on a street": "none",
    # One for each kind of mistake that the taggers make.
    "two teddy bears laying on a bed": "ing",
    "a lamp on a night stand next to a bed": "none",
    "a kitchen with a stove sink and refrigerator": "none",
    "two dogs run through the grass": "verb",
    "a bride and groom cut their cake": "verb",
    "a skier races down a mountain": "verb",
    "a brown dog retrieves a stick": "verb",
    "a lady in white poses for the camera": "verb",
    "the blond haired and blue eyed child holds a toy": "verb",
    "a sheep dog and a black cat": "none",
    "a few sheep graze in a field": "verb",
    "a discouraged looking football coach": "none",
}


@pytest.fixture(params=["textblob", "spacy"])
def tenses(request):
    if request.param == "spacy" and not find_spec("en_core_web_sm"):
        pytest.skip("spaCy's English model is not installed")
    controls = Controls.from_settings(AnnotateSettings(tagger=request.param), ["tense"])
    return lambda captions: [
        controls.describe(row)["tense"] for row in controls.label([words(caption) for caption in captions])
    ]


def test_tense_examples(tenses):
    assert dict(zip(TENSE_EXAMPLES, tenses(TENSE_EXAMPLES), strict=True)) == TENSE_EXAMPLES


def test_an_empty_sample_has_no_verb(tenses):
    assert tenses(["", "dogs"]) == ["none", "none"]


def test_tense_agrees_with_the_model_labelled_captions(tenses, real_data):
    rows = [line.split("\t") for line in (real_data / "tense/dev.tsv").read_text().splitlines()[1:]]
    labels, captions = zip(*rows, strict=True)
    agreed = sum(ours == label for ours, label in zip(tenses(captions), labels, strict=True))
    print(f"{agreed} of {len(rows)} agree")
    assert agreed / len(rows) >= 0.97


def test_tense_holds_on_captions_that_the_rules_were_not_developed_on(tenses, real_data, coco_captions):
    coco = json.loads((coco_captions / "captions_val2014.json").read_text())["annotations"]
    flickr = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    texts = {str(entry["id"]): entry["caption"] for entry in coco} | dict(line.split("\t") for line in flickr)
    lines = Path(__file__).with_name("held_out_tenses.tsv").read_text().splitlines()
    labels = dict(line.split("\t") for line in lines if not line.startswith("#"))
    agreed = sum(map(str.__eq__, tenses([texts[name] for name in labels]), labels.values()))
    print(f"{agreed} of {len(labels)} agree")
    assert agreed / len(labels) >= 0.97


def test_taggers_give_their_libraries_own_tags():
    pytest.importorskip("en_core_web_sm")
    from spacy.tokens import Doc
    from textblob.en.taggers import PatternTagger

    captions = [words(caption) for caption in [*TENSE_EXAMPLES, "", "3 zorbly blargs"]] * 10
    nlp = taggers.load_spacy()
    by_spacy = [[token.tag_ for token in nlp(Doc(nlp.vocab, words=tokens))] for tokens in captions]
    assert taggers.load_tagger("spacy")(captions) == by_spacy
    by_textblob = [
        [tag for _, tag in PatternTagger().tag(" ".join(c), tokenize=False) if c] for c in captions
    ]
    assert taggers.load_tagger("textblob")(captions) == by_textblob


def test_length_levels_of_tables_2_and_7():
    table_2, table_7 = Length([8, 9, 10, 11]), Length([9, 14, 19])
    assert [table_2.level_of_count(n) for n in (1, 8, 9, 10, 11, 12, 40)] == [0, 0, 1, 2, 3, 4, 4]
    assert [table_7.level_of_count(n) for n in (9, 10, 14, 15, 19, 20)] == [0, 1, 1, 2, 2, 3]
    assert table_7.levels == ["1-9", "10-14", "15-19", "20+"]


def test_a_missing_tagger_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(UserError, match="pip install spacy"):
        taggers.load_tagger.__wrapped__("spacy")
