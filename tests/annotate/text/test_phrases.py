import pytest

from capsteer.annotate.text.fluency import words_that_would_loop
from capsteer.annotate.text.phrases import has_phrase


@pytest.mark.parametrize(
    ("one", "several"),
    [
        ("dog", "dogs"),
        ("bus", "buses"),
        ("puppy", "puppies"),
        ("knife", "knives"),
        ("man", "men"),
        ("woman", "women"),
        ("child", "children"),
        ("person", "people"),
        ("person", "persons"),
        ("mouse", "mice"),
        ("goose", "geese"),
        ("cow", "cows"),
        ("leaf", "leaves"),
        ("tomato", "tomatoes"),
        ("tennis ball", "Tennis Balls"),
        ("cup of tea", "cups of tea"),
    ],
)
def test_a_phrase_is_found_in_either_number(one, several):
    assert has_phrase(f"Some {several}, there.", one)
    assert has_phrase(f"A {one}.", several)


@pytest.mark.parametrize(
    ("text", "phrase", "is_there"),
    [
        ("The DOG's bed.", "dog", True),
        ("A red t-shirt.", "shirt", True),
        ("A red t-shirt.", "T shirt", True),
        ("A cafe\u0301.", "CAFÉ", True),
        ("A dog catches it.", "cat", False),
        ("A woman.", "man", False),
        ("A skateboard.", "skate", False),
        ("A tennis racket and a ball.", "tennis ball", False),
        ("A dog.", "as", False),
        ("Its bed.", "it", False),
        ("A new car.", "news", False),
    ],
)
def test_only_whole_words_match(text, phrase, is_there):
    assert has_phrase(text, phrase) == is_there


@pytest.mark.parametrize(
    ("written", "looping"),
    [
        ("", ""),
        ("in a fedora", "fedora"),
        ("in a fedora a", "a fedora"),
        ("in a fedora and", "and fedora"),
        ("in a fedora and a", "a fedora"),
        ("in a fedora and the", "the"),
        ("side by", "by"),
    ],
)
def test_the_words_that_would_loop(written, looping):
    assert set(words_that_would_loop(written.split())) == set(looping.split())
