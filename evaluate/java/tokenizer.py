"""The official tokeniser of the COCO caption metrics: CoreNLP 3.4.1's, in Java."""

from collections.abc import Sequence

from capsteer.evaluate.java.jvm import package_file, running

REMOVED = frozenset(("''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"))


def java_tokens(texts: Sequence[str], timeout: float) -> list[list[str]]:
    """Each text's tokens, in lower case and without punctuation."""
    jar = package_file("tokenizer/stanford-corenlp-3.4.1.jar")
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    with running("The Java tokeniser", arguments, timeout) as jvm:
        # It breaks lines at \r, \f, \v and U+2028 too, which would move later captions onto other photos.
        lines = jvm.finish("".join(" ".join(text.split()) + "\n" for text in texts)).split("\n")
        if len(lines) != len(texts) + 1:
            raise jvm.failure(f"{len(lines) - 1:,} lines for {len(texts):,} captions")
    return [[token for token in line.split() if token not in REMOVED] for line in lines[:-1]]
