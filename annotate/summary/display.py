"""An annotation result's statistics, for reading."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsteer.annotate.annotations import STATISTICS
from capsteer.annotate.chunks.end_tags import PAPER_PLURAL_NOUNS, PLOT
from capsteer.common.console import aligned
from capsteer.common.io.files import read_document

BAR_WIDTH = 30
SPLIT_ROWS = {
    "photos": "{:,}",
    "captions": "{:,}",
    "examples": "{:,}",
    "next_tokens": "{:,}",
    "captions_without_region": "{:,}",
    "mean_length": "{:.2f}",
    "distinct_words": "{:,}",
    "vocabulary_coverage": "{:.2f} %",
    "diversity": "{:.2f} %",
    "novelty": "{:.2f} %",
}


def summarise(annotations: Path) -> str:
    return "\n\n".join(filter(None, _sections(read_document(annotations / STATISTICS))))


def split_rows(statistics: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each figure."""
    splits = statistics["splits"]
    rows = [
        [
            name.replace("_", " ").replace("next", "NEXT"),
            *(form.format(s[name]) if name in s else "" for s in splits.values()),
        ]
        for name, form in SPLIT_ROWS.items()
        if any(name in figures for figures in splits.values())
    ]
    return [["", *splits], *rows]


def _sections(statistics: dict[str, Any]) -> Iterator[str]:
    yield aligned(split_rows(statistics)) + f"\nThe vocabulary has {statistics['vocabulary']:,} words."

    for signal, counts in statistics["levels"].items():
        total, most = sum(counts.values()), max(counts.values())
        bars = [
            [level, f"{count:,}", f"{100 * count / total:.1f} %", "#" * round(BAR_WIDTH * count / most)]
            for level, count in counts.items()
        ]
        yield aligned([[signal, "captions", "", ""], *bars])

    if tags := statistics.get("chunk_end_tags"):
        yield _end_tags(tags)
    yield "\n".join(
        f"POS chunker against the {split} markup: "
        + ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        for split, scores in statistics.get("chunker", {}).items()
    )
    yield "\n".join(
        f"Left out: {count:,} {reason}, such as {', '.join(statistics['examples'][reason][:3])}"
        for reason, count in statistics["skipped"].items()
    )
    yield "\n".join(f"Warning: {warning}" for warning in statistics["warnings"])


def _end_tags(tags: list[dict[str, Any]]) -> str:
    rows = [
        [
            row["tag"],
            f"{row['ends']:,}",
            f"{row['predictive_value']:.1f} %",
            f"(Lindh et al., on Flickr30k Entities: {PAPER_PLURAL_NOUNS} %)" if row["tag"] == "NNS" else "",
        ]
        for row in tags[:5]
    ]
    return aligned([["tag", "ends training chunks", "predictive value", f"see {PLOT}"], *rows])
