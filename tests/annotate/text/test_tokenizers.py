import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from capsteer.annotate.text.tokenizers import join_words, ptb_tokens, words

HARD_CASES = {
    "A man's T-shirt, size 3.5.": "a man 's t-shirt size 3.5",
    'He cannot read "STOP" (in red)!': "he can not read stop -lrb- in red -rrb-",
    "They don't mix salt & pepper 1/2 way...": "they do n't mix salt & pepper 1/2 way",
    "Main St. at 5:30 o'clock, U.S. flag": "main st. at 5:30 o'clock u.s. flag",
    "The dog’s “toy” — a café ball": "the dog 's toy a café ball",
    "dogs' bowls; black/white": "dogs bowls black/white",
}


def java_tokens(captions):
    if not shutil.which("java"):
        pytest.skip("the reference tokeniser needs Java")
    found = PTBTokenizer().tokenize({i: [{"caption": caption}] for i, caption in enumerate(captions)})
    return [found[i][0] for i in range(len(captions))]


@pytest.mark.parametrize(("caption", "expected"), HARD_CASES.items())
def test_hard_cases(caption, expected):
    assert " ".join(ptb_tokens(caption)) == expected


def test_the_hard_cases_are_what_java_gives():
    assert java_tokens(list(HARD_CASES)) == list(HARD_CASES.values())


def test_agrees_with_java_on_all_coco_captions(coco_captions):
    files = sorted(coco_captions.iterdir())
    captions = [entry["caption"] for path in files for entry in json.loads(path.read_text())["annotations"]]
    assert len(captions) == 616_767
    pairs = zip(captions, java_tokens(captions), strict=True)
    different = sum(" ".join(ptb_tokens(caption)) != expected for caption, expected in pairs)
    print(f"{different} captions differ")
    assert different / len(captions) <= 0.0005


def test_words_leave_out_brackets_and_symbols():
    assert words("A sign (red) = $5 & up") == ["a", "sign", "red", "5", "&", "up"]


def test_accents_and_vowel_signs_stay_in_their_word():
    assert words("Cafe\u0301s, कुत्ता.") == ["cafés", "कुत्ता"]


def test_clitics_are_joined_for_reading():
    assert join_words(["the", "man", "'s", "dog", "does", "n't", "sit"]) == "the man's dog doesn't sit"


@given(st.text())
def test_any_text_gives_tokens_without_spaces(text):
    assert all(token and not re.search(r"\s", token) for token in ptb_tokens(text))


@given(st.lists(st.sampled_from(["a", "Dog", "t-shirt", "3.5"])), st.sampled_from(" \t\n\r\f\v\u2028\xa0"))
def test_every_kind_of_space_separates(tokens, space):
    assert ptb_tokens(space.join(tokens)) == [token.lower() for token in tokens]


@given(
    st.lists(st.sampled_from(["A", "no", "b", "5", ".", ". ", " ", "'s", "(", "&amp;", "The"]), max_size=9)
)
def test_words_are_the_tokens_that_hold_a_letter_or_digit(pieces):
    text = "".join(pieces)
    wanted = [
        token for token in ptb_tokens(text) if token == "&" or (token != "-lrb-" and re.search(r"\w", token))
    ]
    assert words(text) == wanted
