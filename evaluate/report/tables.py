"""The report's tables of scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, compress
from typing import Any, NamedTuple

from capsteer.evaluate.artifacts import SHUFFLED
from capsteer.evaluate.caveats import PairedTest, mean_and_margin, mean_interval
from capsteer.evaluate.metrics.registry import (
    BASELINE_METRICS,
    MAIN_METRIC,
    METRICS,
    heading,
    keys_in,
    keys_with_intervals,
)
from capsteer.evaluate.report.formats import Table
from capsteer.evaluate.report.papers import PaperRows, paper_rows
from capsteer.evaluate.report.runs import ReportRow, score_at

INTERVAL = "95 % interval"
ONE, ALL = "one reference", "all references"
SHUFFLED_GROUP = "regions shuffled"  # a test of the model, in which no score is better than another
WITHOUT_RIVALS = ("baseline", "paired", "truth_paired")  # tables whose rows are already comparisons


class Column(NamedTuple):
    """A column of scores."""

    path: tuple[str, ...]  # of keys in metrics.json
    heading: str
    group: str = ""  # the heading above it and its neighbours


def score_tables(
    models: Sequence[ReportRow], statistics: Mapping[str, Any], table_3_rewards: bool
) -> list[Table]:
    """Every table of scores that these models fill, with the papers' rows where they can be compared."""

    def papers_beside(rows: Sequence[ReportRow], rewards: bool = table_3_rewards) -> PaperRows:
        if any(row.references != models[0].references for row in rows):
            return {}  # the statistics are those of the first row's corpus
        if any(row.first.model_labelled or row.first.request.get("any_order") for row in rows):
            return {}  # the paper's regions were drawn by people, and given in order
        beside = (paper_rows(row.first, statistics, rewards) for row in rows)
        return {name: scores for of_row in beside for name, scores in of_row.items()}

    plain = [model for model in models if not model.first.points]
    pointing = [model for model in models if model.first.points]
    papers = papers_beside(plain)
    of_truth = [key for key in keys_with_intervals() if key in keys_in("truth")]
    others = [key for key in keys_with_intervals() if key not in of_truth]
    tables = [
        _references(plain, papers, table_3_withheld=papers != papers_beside(plain, rewards=True)),
        *_region_sequences(pointing, papers_beside(pointing)),
        _truth(models),
        _baselines(models),
        _intervals(models, "intervals", "Intervals", others),
        _intervals(models, "truth_intervals", "Intervals, against the photos", of_truth),
        _paired(models, "paired", "Paired tests", others),
        _paired(models, "truth_paired", "Paired tests, against the photos", of_truth),
        _control(models),
        _fixed_levels(models, papers),
    ]
    return [_with_footnotes(with_best(table, models), models) for table in tables if table.rows]


def _references(models: Sequence[ReportRow], papers: PaperRows, table_3_withheld: bool) -> Table:
    """The main scores, in the layout of Table 3 of Zhu et al."""
    note = (
        "Each reference asks for one caption at its own levels, which is scored against that reference alone "
        "and against all of the photo's."
    )
    if table_3_withheld:
        note += " The SAT paper's Table 3 is not shown: its rewards are those of the recipe coco-ablation."
    columns = [
        *_columns(keys_in("quality"), ONE, within=["one_reference"]),
        *_columns(keys_in("quality"), ALL),
        *_columns(keys_in("control")),
    ]
    return _by_model("scores", "Against the references", models, papers, columns, note)


def _region_sequences(models: Sequence[ReportRow], papers: PaperRows) -> Iterator[Table]:
    """The pointer models' scores, in two tables."""
    columns = _columns(keys_in("quality", "control"))
    note = "Each caption is scored against the references that share its region sequence."
    yield _by_model("region_sequences", "Region sequences", models, papers, columns, note)

    columns = _columns(keys_in("pointing", "diversity"))
    columns += _columns([MAIN_METRIC, "adherence"], SHUFFLED_GROUP, within=[SHUFFLED])
    note = "Adherence is the share of regions whose chunk names a head noun that a reference gives it."
    yield _by_model("pointing", "Pointing and diversity", models, papers, columns, note)


def _truth(models: Sequence[ReportRow]) -> Table:
    note = (
        "CHAIR counts objects that a caption names and its photo lacks. Saying less lowers it, but lowers "
        "object recall and self-retrieval too. An image-text model flatters a captioner that it has rewarded."
    )
    return _by_model("truth", "Against the photos", models, {}, _columns(keys_in("truth")), note)


def _baselines(models: Sequence[ReportRow]) -> Table:
    rows = [
        [
            model.name,
            _cell(model.values(MAIN_METRIC)),
            *(_cell(model.baseline.values(key)) for key in BASELINE_METRICS),
            *_gain(model, model.baseline, MAIN_METRIC),
        ]
        for model in models
        if model.baseline
    ]
    main = heading(MAIN_METRIC)
    return _table(
        "baseline",
        "Against the nearest training photo",
        ["model", main, *map(heading, BASELINE_METRICS), "difference", INTERVAL, "p"],
        rows,
        "The baseline copies a caption of the training photo with the most similar features, at the levels "
        "asked for as far as that photo has them.",
        ["", "", *["nearest training photo"] * len(BASELINE_METRICS), *[f"{main} above it"] * 3],
    )


def _intervals(models: Sequence[ReportRow], name: str, title: str, keys: Sequence[str]) -> Table:
    rows = []
    for model in models:
        rows.append([model.name])
        for key in keys:
            if (values := model.example_scores(key)) is None:
                rows[-1] += ["", ""]
            else:
                image_ids = model.first.scores["image_id"].to_pylist()
                interval = mean_interval(values, image_ids, METRICS[key].limits)
                rows[-1] += [f"{values.mean():.1f}", "{:.1f} to {:.1f}".format(*interval)]
    groups = ["", *(heading(key) for key in keys for _ in range(2))]
    header = ["model", *["mean", INTERVAL] * len(keys)]
    return _table(name, title, header, [r for r in rows if any(r[1:])], "How sure each mean is.", groups)


def _paired(models: Sequence[ReportRow], name: str, title: str, keys: Sequence[str]) -> Table:
    rows = []
    for base, model in combinations(models, 2):
        if (base.first.points, base.references) != (model.first.points, model.references):
            continue
        tests = (cell for key in keys for cell in _gain(model, base, key))
        rows.append([model.name, base.name, *tests])
    return _table(
        name,
        title,
        ["model", "against", *["difference", INTERVAL, "p"] * len(keys)],
        [row for row in rows if any(row[2:])],
        "p is from a two-sided permutation test over photos, with no correction for the number of pairs.",
        ["", "", *(heading(key) for key in keys for _ in range(3))],
    )


def _control(models: Sequence[ReportRow]) -> Table:
    columns = []
    for model in models:
        for signal, matrix in model.first.metrics.get("level_matrices", {}).items():
            columns.append(Column(("control_precision_by_signal", signal), "any", signal))
            for level in matrix["levels"]:
                columns.append(Column(("control_precision_by_level", signal, level), level, signal))
    note = "The share of captions that came out at the level asked for."
    return _by_model("control", "Control precision by level", models, {}, list(dict.fromkeys(columns)), note)


def _fixed_levels(models: Sequence[ReportRow], papers: PaperRows) -> Table:
    keys = keys_in("quality", "control")
    levels = dict.fromkeys(level for model in models for level in model.first.metrics.get("fixed_levels", {}))
    rows = [
        [level.replace("=", " ", 1), *row]
        for level in levels
        for row in _rows(models, papers, _columns(keys, within=["fixed_levels", level]))
    ]
    note = "The photos are all asked for the same level, with the other signals at their commonest."
    return _table(
        "fixed_levels", "One level for every photo", ["level", "model", *map(heading, keys)], rows, note
    )


def _columns(keys: Sequence[str], group: str = "", within: Sequence[str] = ()) -> list[Column]:
    """The columns of these metrics, whose scores lie under the keys `within`."""
    return [Column((*within, key), heading(key), group) for key in keys]


def _by_model(
    name: str, title: str, models: Sequence[ReportRow], papers: PaperRows, columns: list[Column], note: str
) -> Table:
    """A table with a row for each model, and then the papers' rows."""
    header = ["model", *(column.heading for column in columns)]
    groups = ["", *(column.group for column in columns)]
    return _table(name, title, header, _rows(models, papers, columns), note, groups if any(groups) else ())


def _table(
    name: str, title: str, header: list[str], rows: list[list[str]], note: str, groups: Sequence[str] = ()
) -> Table:
    """A table without the columns that no row fills."""
    filled = [any(row[i] for row in rows) for i in range(len(header))]
    rows = [list(compress(row, filled)) for row in rows]
    return Table(name, title, list(compress(header, filled)), rows, note, list(compress(groups, filled)))


def _rows(models: Sequence[ReportRow], papers: PaperRows, columns: Sequence[Column]) -> list[list[str]]:
    """A row for each model and each of the papers', if it has a score in one of the columns."""
    ours = [[model.name, *(_cell(model.values(*column.path)) for column in columns)] for model in models]
    theirs = [
        [name, *(f"{value:g}" if (value := score_at(scores, column.path)) else "" for column in columns)]
        for name, scores in papers.items()
    ]
    return [row for row in ours + theirs if any(row[1:])]


def _cell(values: Sequence[float]) -> str:
    """One score, from its value under each seed."""
    if not values:
        return ""
    if len(values) > 1:
        return "{:.1f} ± {:.1f}".format(*mean_and_margin(values))
    return str(values[0]) if isinstance(values[0], int) else f"{values[0]:.1f}"


def _gain(model: ReportRow, base: ReportRow, key: str) -> list[str]:
    """The cells of a paired test: the mean difference, its interval and p."""
    ours, theirs = model.example_scores(key), base.example_scores(key)
    if ours is None or theirs is None:
        return ["", "", ""]
    return PairedTest.of(ours - theirs, model.first.scores["image_id"].to_pylist()).cells()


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
        if direction := _direction(table, column):
            for places in rivals.values():
                cells = {place: table.rows[place][column] for place in places}
                values = {place: direction * float(cell.split()[0]) for place, cell in cells.items() if cell}
                if len(set(values.values())) > 1:
                    best |= {(place, column) for place in values if values[place] == max(values.values())}
    return replace(table, best=frozenset(best))


def _direction(table: Table, column: int) -> int:
    """1 if a higher score is better in this column, -1 if a lower one is, and otherwise 0."""
    name, group = table.header[column], table.groups[column] if table.groups else ""
    if table.name == "control":  # its columns are levels, which a user may have named anything
        return 1
    if group == SHUFFLED_GROUP:
        return 0
    directions = {heading(key): metric.direction for key, metric in METRICS.items()}
    return directions.get(group if name == "mean" else name, 0)


def _with_footnotes(table: Table, models: Sequence[ReportRow]) -> Table:
    """The table with a sentence on each kind of interval in it, which says what varies."""
    seeds = len(models[0].runs)
    footnotes = []
    if seeds > 1 and any(" ± " in cell for row in table.rows for cell in row):
        footnotes.append(
            f"A mean ± Student's 95 % interval is over {seeds} training seeds, on the same photos."
        )
    if INTERVAL in table.header:
        fixed = "the seeds' scores averaged and held fixed" if seeds > 1 else "the trained models held fixed"
        footnotes.append(f"The {INTERVAL} columns are over photos, with {fixed}.")
    return replace(table, footnotes=footnotes)
