"""SPICE, through pycocoevalcap's jar and the user's copy of CoreNLP 3.6.0."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from capsteer.annotate.text.taggers import Tokens
from capsteer.common.io.files import expand_home, user_cache
from capsteer.evaluate.java.jvm import UnavailableError, package_file, running
from capsteer.evaluate.settings import EvaluateSettings

ARCHIVE = "stanford-corenlp-full-2015-12-09"
JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
SECONDS_AN_EXAMPLE = 1  # it parses every caption before it answers
SYSTEM_RHINO = Path("/usr/share/java/js.jar")  # of Debian and Ubuntu
# The cache's serialiser reads private fields, which Java 16 closed. The first option lets Java 8 skip these.
OPENED = ("lang", "math", "net", "text", "util", "util.concurrent")
JAVA_OPTIONS = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED),
    "--add-opens=java.sql/java.sql=ALL-UNNAMED",
    "-Xmx8G",
]
NO_JAVASCRIPT = (
    "It prints its scores with JavaScript, which Java 15 and later lack. Install Rhino (`apt install "
    "librhino-java`, or put its jars beside CoreNLP's), or name an older `java` in evaluate.spice_java "
    "(--spice-java with `score`)."
)


def corenlp_jars(named: str) -> list[Path]:
    """CoreNLP's two jars, in the named folder or else in the user's cache folder."""
    folder = expand_home(named).absolute() if named else user_cache()
    for place in (folder, folder / ARCHIVE):
        if all((place / jar).is_file() for jar in JARS):
            return [place / jar for jar in JARS]
    raise UnavailableError(
        f"It needs CoreNLP 3.6.0. Unpack http://nlp.stanford.edu/software/{ARCHIVE}.zip in {folder}, or name "
        "its folder in evaluate.corenlp (--corenlp with `score`)."
    )


class Spice(ExitStack):
    """SPICE inside a `with` block, during which each distinct caption is parsed once.

    The jar keeps its parses in a cache folder, but parses again the repeats within one input. So new captions
    are first sent alone, each once.
    """

    def __init__(self, settings: EvaluateSettings) -> None:
        super().__init__()
        self._settings = settings
        corenlp = corenlp_jars(settings.corenlp)
        self._jars = [package_file("spice/spice-1.0.jar"), *corenlp]
        self._jars += [*sorted(package_file("spice/lib").glob("*.jar")), *_rhino_jars(corenlp[0].parent)]
        self._scratch = Path(self.enter_context(TemporaryDirectory()))
        (self._scratch / "parses").mkdir()
        self._parsed: set[str] = set()

    def score(self, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
        """Each example's F-score."""
        examples = [
            (" ".join(candidate), [" ".join(tokens) for tokens in group])
            for candidate, group in zip(candidates, references, strict=True)
        ]
        captions = dict.fromkeys(caption for test, group in examples for caption in (test, *group))
        if not self._parsed:  # a Java on which it cannot finish must not first parse for an hour
            self._parse(list(captions)[:1])
        self._parse([caption for caption in captions if caption not in self._parsed])
        scored = self._run(examples)
        try:
            scores = {row["image_id"]: row["scores"]["All"]["f"] for row in json.loads(scored.read_bytes())}
            return np.array([float(scores[number]) for number in range(len(examples))])
        except (OSError, ValueError, KeyError, TypeError):
            raise UnavailableError("It wrote no scores. Check Java and the free disk space.") from None

    def _parse(self, captions: Sequence[str]) -> None:
        """Put distinct captions into the cache. The jar has stored its references before it reads a test."""
        if captions:
            self._run([(caption, [caption]) for caption in captions])
            self._parsed.update(captions)

    def _run(self, examples: Sequence[tuple[str, list[str]]]) -> Path:
        """Run the jar on pairs of a candidate and its references, and return the file of its scores."""
        given, scored = self._scratch / "captions.json", self._scratch / "scores.json"
        rows = [{"image_id": i, "test": test, "refs": group} for i, (test, group) in enumerate(examples)]
        given.write_text(json.dumps(rows))
        scored.unlink(missing_ok=True)
        program = [*JAVA_OPTIONS, "-cp", os.pathsep.join(map(str, self._jars)), "edu.anu.spice.SpiceScorer"]
        files: list[str | Path] = [given, "-out", scored, "-cache", self._scratch / "parses"]
        timeout = self._settings.java_timeout + SECONDS_AN_EXAMPLE * len(examples)
        with running("SPICE", [*program, *files, "-silent"], timeout, self._settings.spice_java) as jvm:
            try:
                jvm.finish()
            except UnavailableError:
                if "ScriptEngine" in jvm.errors.read_text(errors="replace"):
                    raise UnavailableError(NO_JAVASCRIPT) from None
                raise
        return scored


def spice(
    settings: EvaluateSettings, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> np.ndarray:
    """Each example's F-score, for one set of captions."""
    with Spice(settings) as scorer:
        return scorer.score(candidates, references)


def _rhino_jars(corenlp: Path) -> list[Path]:
    """The jars of Rhino, a JavaScript engine: those beside CoreNLP, or else the system's."""
    return sorted(corenlp.glob("rhino*.jar")) or [jar for jar in [SYSTEM_RHINO] if jar.is_file()]
