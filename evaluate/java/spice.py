"""SPICE, through pycocoevalcap's jar and the user's copy of CoreNLP 3.6.0."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from capsteer.annotate.text.taggers import Tokens
from capsteer.common.io.files import user_cache
from capsteer.evaluate.java.jvm import UnavailableError, find_java, package_file, running
from capsteer.evaluate.settings import EvaluateSettings

ARCHIVE = "stanford-corenlp-full-2015-12-09"
JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
SECONDS_AN_EXAMPLE = 1  # it parses every caption before it answers


def corenlp_jars(named: str) -> list[Path]:
    """CoreNLP's two jars, in the named folder or else in the user's cache folder."""
    folder = Path(named).expanduser().absolute() if named else user_cache()
    for place in (folder, folder / ARCHIVE):
        if all((place / jar).is_file() for jar in JARS):
            return [place / jar for jar in JARS]
    raise UnavailableError(
        f"It needs CoreNLP 3.6.0. Unpack http://nlp.stanford.edu/software/{ARCHIVE}.zip in {folder}, or name "
        "its folder in evaluate.corenlp (--corenlp with `score`)."
    )


def spice(
    settings: EvaluateSettings, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> np.ndarray:
    """Each example's F-score."""
    jars = [package_file("spice/spice-1.0.jar"), *corenlp_jars(settings.corenlp)]
    jars += sorted(package_file("spice/lib").glob("*.jar"))
    _require_java_8(settings)
    examples = [
        {"image_id": number, "test": " ".join(candidate), "refs": [" ".join(tokens) for tokens in group]}
        for number, (candidate, group) in enumerate(zip(candidates, references, strict=True))
    ]
    with TemporaryDirectory() as scratch:
        given, scored = Path(scratch, "captions.json"), Path(scratch, "scores.json")
        given.write_text(json.dumps(examples))
        program = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        timeout = settings.java_timeout + SECONDS_AN_EXAMPLE * len(examples)
        with running(
            "SPICE", [*program, given, "-out", scored, "-silent"], timeout, settings.spice_java
        ) as jvm:
            output = jvm.finish()
            try:
                scores = {
                    row["image_id"]: row["scores"]["All"]["f"] for row in json.loads(scored.read_bytes())
                }
                return np.array([float(scores[number]) for number in range(len(examples))])
            except (OSError, ValueError, KeyError, TypeError):
                raise jvm.failure(output) from None


def _require_java_8(settings: EvaluateSettings) -> None:
    java = find_java(settings.spice_java)
    with running("Java", ["-version"], settings.java_timeout, java) as jvm:
        version = re.search(r'version "([^"]+)"', jvm.finish() + jvm.errors.read_text(errors="replace"))
    if not version or not version[1].startswith("1.8"):
        raise UnavailableError(
            f"It needs Java 8, and {java} is {version[1] if version else 'another'}. "
            "Install one (`conda create -n java8 openjdk=8`), and name its `java` in evaluate.spice_java "
            "(--spice-java with `score`)."
        )
