"""Which scores of a table are the best, to be set in bold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from capsteer.evaluate.report.formats import Table
from capsteer.evaluate.report.papers import STANDARD_METRICS
from capsteer.evaluate.report.runs import ReportRow

SHUFFLED_GROUP = "regions shuffled"  # a test of the model, in which no score is better than another
HIGHER = (
    *STANDARD_METRICS,
    "control precision",
    "NEXT precision",
    "NEXT recall",
    "adherence",
    "diversity",
    "novelty",
)
LOWER = ("bad endings", "repeated trigrams")
WITHOUT_RIVALS = ("baseline", "paired")  # tables whose rows are already comparisons


def with_best(table: Table, models: Sequence[ReportRow]) -> Table:
    """The table with each column's best marked, among the rows that were given the same task.

    Scores count as they are printed. Where all are equal, none is the best.
    """
    if table.name in WITHOUT_RIVALS:
        return table
    named = table.header.index("model")  # the columns before it say what was asked for
    tasks = {model.name: (model.references, model.first.points) for model in models}
    rivals = defaultdict(list)
    for place, row in enumerate(table.rows):
        # A paper's row stands only beside models that share its task.
        rivals[*row[:named], tasks.get(row[named]) or tasks[table.rows[0][named]]].append(place)
    best = set()
    for column in range(named + 1, len(table.header)):
        if sign := _sign(table, column):
            for places in rivals.values():
                cells = {place: table.rows[place][column] for place in places}
                values = {place: sign * float(cell.split()[0]) for place, cell in cells.items() if cell}
                if len(set(values.values())) > 1:
                    best |= {(place, column) for place in values if values[place] == max(values.values())}
    return replace(table, best=frozenset(best))


def _sign(table: Table, column: int) -> int:
    """1 if a higher score is better, -1 if a lower one is, and otherwise 0."""
    name = table.header[column]
    if table.name == "control":  # its columns are levels, which a user may have named anything
        return 1
    if table.groups and table.groups[column] == SHUFFLED_GROUP:
        return 0
    return 1 if name in (*HIGHER, "mean") else -1 if name in LOWER else 0
