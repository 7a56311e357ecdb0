"""Figure 2 of Lindh et al.: the tags of the words that end chunks."""

import csv
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.text.columns import lengths
from capsteer.common.io.files import atomic_path

TABLE = "chunk_end_tags.csv"
PLOT = "chunk_end_tags.png"
PAPER_PLURAL_NOUNS = 81.6  # the paper's predictive value of NNS, in %
COMMONEST = 3  # the tags in the paper's left panel
MOST_PREDICTIVE = 5  # the tags in its right panel
FEWEST_PLOTTED = 10  # a rarer tag's predictive value is noise


class EndTag(TypedDict):
    """How often a tag ends a chunk. Its predictive value is the share of its occurrences that do."""

    tag: str
    ends: int
    occurrences: int
    predictive_value: float  # in %


def count_end_tags(captions: pa.Table) -> list[EndTag]:
    """The figures of each tag, by falling number of ends. Words after the last NEXT end no chunk."""
    tags, ends = (captions[name].combine_chunks() for name in ("pos", "chunk_ends"))
    words = lengths(captions["pos"])
    positions = ends.flatten().to_numpy()
    first_words = words.cumsum() - words  # of each caption, among the words of all
    last_words = first_words[pc.list_parent_indices(ends).to_numpy()] + positions - 1
    encoded = tags.flatten().dictionary_encode()
    ids = encoded.indices.to_numpy()
    names = encoded.dictionary.to_pylist()
    at_ends = np.bincount(ids[np.unique(last_words[positions > 0])], minlength=len(names)).tolist()
    rows = [
        EndTag(tag=name, ends=count, occurrences=total, predictive_value=100 * count / total)
        for name, count, total in zip(names, at_ends, np.bincount(ids).tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: (-row["ends"], row["tag"]))


def write_end_tags(rows: list[EndTag], out: Path) -> None:
    """Write the figures into `out`, as a CSV table and as a plot."""
    with atomic_path(out / TABLE) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(EndTag.__annotations__))
        writer.writeheader()
        writer.writerows({**row, "predictive_value": round(row["predictive_value"], 2)} for row in rows)
    with atomic_path(out / PLOT) as temporary:
        _plot(rows, temporary)


def _plot(rows: list[EndTag], path: Path) -> None:
    """Draw the paper's two panels: the commonest tags at chunk ends, and the most predictive ones."""
    from matplotlib.figure import Figure

    figure = Figure((9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    counts = {row["tag"]: row["ends"] for row in rows[:COMMONEST]}
    counts["other"] = sum(row["ends"] for row in rows[COMMONEST:])
    left.bar_label(left.bar(list(counts), list(counts.values())), fmt="{:,.0f}")
    left.set(title="Tags at the ends of chunks", ylabel="chunks", ymargin=0.1)

    frequent = (row for row in rows if row["occurrences"] >= FEWEST_PLOTTED)
    best = sorted(frequent, key=lambda row: -row["predictive_value"])[:MOST_PREDICTIVE]
    right.bar_label(
        right.bar([row["tag"] for row in best], [row["predictive_value"] for row in best]), fmt="%.1f"
    )
    right.set(title="Predictive value for ending a chunk", ylabel="%", ylim=(0, 105))
    figure.savefig(path, format="png", dpi=150)
