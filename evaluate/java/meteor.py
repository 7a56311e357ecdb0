"""METEOR 1.5, through pycocoevalcap's jar."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from capsteer.annotate.text.taggers import Tokens
from capsteer.evaluate.java.jvm import Jvm, package_file, running

SEPARATOR = " ||| "


@contextmanager
def meteor_process(timeout: float) -> Iterator[Jvm]:
    """A running METEOR. It takes seconds to load its paraphrases, so one process serves many calls."""
    options = ["-", "-", "-stdio", "-l", "en", "-norm"]
    with running(
        "METEOR", ["-Xmx2G", "-jar", package_file("meteor/meteor-1.5.jar"), *options], timeout
    ) as jvm:
        yield jvm


def meteor(
    jvm: Jvm,
    candidates: Sequence[Tokens],
    references: Sequence[Sequence[Tokens]],
    counted: np.ndarray | None = None,
) -> tuple[float, np.ndarray]:
    """The corpus's score, and each example's. The first is not the mean of the others.

    `counted` lists the examples that make up the corpus, if some are in it more than once.
    """
    statistics = [
        jvm.ask(SEPARATOR.join(["SCORE", *map(_one_field, group), _one_field(candidate)]))[0]
        for candidate, group in zip(candidates, references, strict=True)
    ]
    if counted is not None:
        statistics = [statistics[example] for example in counted]
    replies = jvm.ask(SEPARATOR.join(["EVAL", *statistics]), len(statistics) + 1)
    try:
        scores = np.array(replies, float)
    except ValueError:
        raise jvm.failure("\n".join(replies)) from None
    return float(scores[-1]), scores[:-1]


def _one_field(tokens: Tokens) -> str:
    """The tokens as one field of a request. A line break or a separator would shift every later answer."""
    return " ".join(" ".join(tokens).replace("|||", " ").split())
