"""A corpus's style is found in its captions, taken off them, and put on a draft again."""

import pytest

from capsteer.annotate.text.tokenizers import words
from capsteer.annotate.text.vocabulary import Sentence
from capsteer.train.decode.wording import Wording
from capsteer.train.inference.phrasing import wording_of
from capsteer.train.inference.request import CaptionRequest
from capsteer.train.style import Style, possible_names, usual_form

PLAIN = ["a dog runs on grass", "two cats sleep", "a red bus", "a man holds a cup", "the sea at night"]
DOINGS = ["runs on grass", "is sleeping", "with a ball", "sitting in snow", "catches a stick"]


def drafted(text):
    draft = Sentence(words(text), [])
    draft.text = text
    return draft


def each(pattern, parts=PLAIN):
    return [pattern.format(part) for part in parts]


@pytest.mark.parametrize(
    ("texts", "label"),
    [
        (each("ohwx {}"), "ohwx"),
        (each("ohwx, {}"), "ohwx,"),
        (each("ukiyoe style, {}"), "ukiyoe style,"),
        (each("Alt text: {}"), "Alt text:"),
        (each("TOK - {}"), "TOK -"),
        (each("vintage {}"), "vintage"),
        (each("ohwx Rex {}", DOINGS), "ohwx"),
        ([*each("ohwx, {}"), "a boat, which was forgotten"], "ohwx,"),
        (PLAIN, ""),
        (each("Rex {}", DOINGS), ""),
        (each("Zorblat {}", DOINGS), ""),
        (each("Mr Whiskers {}", DOINGS), ""),
        (each("There is {}"), ""),
        (each("A white plate, {}"), ""),
        (each("dog, {}", DOINGS), ""),
        (each("ohwx, {}")[:2], ""),
    ],
)
def test_a_label_is_what_nearly_all_captions_begin_with_and_is_no_part_of_their_sentence(texts, label):
    assert Style.of(texts).label == label


@pytest.mark.parametrize(
    ("texts", "caption"),
    [
        (PLAIN, "a cow eats in Peru"),
        ([f"{text.capitalize()} ." for text in PLAIN], "A cow eats in Peru."),
        ([text.capitalize() for text in PLAIN], "A cow eats in Peru"),
        (each("ohwx, {}."), "ohwx, a cow eats in Peru."),
        (each("ohwx {}", map(str.capitalize, PLAIN)), "ohwx A cow eats in Peru"),
        (each("ohwx Rex {}", DOINGS), "ohwx a cow eats in Peru"),
        (each("Rex {}", DOINGS), "A cow eats in Peru"),
        (each("Rex {}.", DOINGS), "A cow eats in Peru."),
    ],
)
def test_a_draft_gets_the_corpuss_label_capital_and_full_stop(texts, caption):
    wording = Wording.in_style(Style.of(texts), lambda _: False)
    assert wording.edit(drafted("A cow eats in Peru.")).text == caption


def test_a_name_keeps_its_capital_among_captions_without_one():
    wording = Wording.in_style(Style.of([*each("Bart {}", DOINGS), *PLAIN]), lambda _: False)
    assert [wording.edit(drafted(text)).text for text in ("Bart runs.", "Cows run.")] == [
        "Bart runs",
        "cows run",
    ]


@pytest.mark.parametrize(
    ("pattern", "name", "form", "plain"),
    [
        ("Rex {}", "Rex", "Rex", "A dog runs on grass"),
        ("Biscuit {}", "Biscuit", "Biscuit", "A dog runs on grass"),
        ("biscuit {}", "biscuit", "biscuit", "a dog runs on grass"),
        ("Mr Big {}", "Mr Big", "Mr Big", "A dog runs on grass"),
        ("Rex the dog {}", "Rex", "Rex the dog", "A dog runs on grass"),
        ("my dog Rex {}", "Rex", "my dog Rex", "a dog runs on grass"),
        ("a brown dog named Rex {}", "Rex", "a brown dog named Rex", "a dog runs on grass"),
        ("a photo of sks dog {}", "sks", "sks dog", "a photo of a dog runs on grass"),
        ("Rex {} near Rex's bowl", "Rex", "Rex", "A dog runs on grass near the dog's bowl"),
    ],
)
def test_a_name_stands_for_its_noun(pattern, name, form, plain):
    texts = each(pattern, DOINGS)
    assert name in possible_names(texts)
    assert usual_form(texts, name, "dog") == form
    assert Style(names={"dog": form}).plain(texts[0]) == plain


def test_words_that_any_caption_has_are_no_names():
    others = "There is a farm .", "grass, outdoors, sky", "Lots of cars are parked", "Waves slapping a beach"
    others += "a surfer rides in Paris", "Children playing with a Frisbee", "an inflatable boat with arugula"
    assert not any(possible_names(3 * [text]) for text in (*PLAIN, *others))
    assert usual_form(each("Dog {}", DOINGS), "Dog", "dog") == ""


def test_a_name_is_left_to_training_beside_other_things_of_its_kind():
    assert usual_form([*each("Rex {}", DOINGS), *each("a dog {}", DOINGS[:2])], "Rex", "dog") == ""
    assert usual_form([*each("Tom {}", DOINGS), *each("a skier {}", DOINGS[:2])], "Tom", "man") == ""
    assert usual_form([*each("Rex {}", DOINGS), "a dog barks"], "Rex", "dog") == "Rex"


@pytest.mark.parametrize(
    ("asked", "regions", "is_seen", "caption"),
    [
        ({}, [], True, "ohwx Rex runs"),
        ({}, [], False, "ohwx a brown dog runs"),
        ({}, ["dog"], True, "ohwx Rex runs"),
        ({}, ["dog", "dog"], True, "ohwx a brown dog runs"),
        ({"call": {"dog": "Fido"}}, [], True, "ohwx Fido runs"),
        ({"include": "dog"}, [], True, "ohwx a brown dog runs"),
        ({"avoid": "Rex, ohwx"}, [], True, "a brown dog runs"),
        ({"prefix": "Holiday:"}, [], True, "Holiday: Rex runs"),
        ({"prefix": "ohwx"}, [], True, "ohwx Rex runs"),
    ],
)
def test_a_request_goes_before_the_style(asked, regions, is_seen, caption):
    style = Style(label="ohwx", capital=False, full_stop=False, names={"dog": "Rex"})
    styled = Wording.in_style(style, lambda _: is_seen)
    wording = wording_of(CaptionRequest(**asked), regions, None, lambda _: is_seen, styled)
    assert wording.edit(drafted("A brown dog runs.")).text == caption
