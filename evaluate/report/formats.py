"""A table as Markdown, CSV and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from capsteer.common.io.delimited import as_text_cell

NUMBER = re.compile(r"[-+]?\d[\d.,]*( ± [\d.]+| to [-+]?[\d.]+)?")
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"},
}


@dataclass(frozen=True)
class Table:
    """One table of the report, with every cell as text."""

    name: str  # of its files
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    groups: Sequence[str] = field(default=())  # a heading above each column, or none at all

    def flat_header(self) -> list[str]:
        """The header with each column's group in brackets, for formats that have one row of headings."""
        groups = self.groups or [""] * len(self.header)
        return [
            f"{name} ({group})" if group else name for name, group in zip(self.header, groups, strict=True)
        ]

    def numeric(self) -> list[bool]:
        """Which columns hold only numbers."""
        return [all(NUMBER.fullmatch(row[i]) for row in self.rows if row[i]) for i in range(len(self.header))]


def to_markdown(table: Table) -> str:
    """The table in GitHub's Markdown, with numbers aligned to the right."""

    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    rule = "|" + "".join("---:|" if numeric else "---|" for numeric in table.numeric()) + "\n"
    return line(table.flat_header()) + rule + "".join(map(line, table.rows))


def to_csv(table: Table) -> str:
    """The table as CSV that is safe to open in a spreadsheet."""
    out = io.StringIO()
    csv.writer(out).writerows(map(as_text_cell, row) for row in (table.flat_header(), *table.rows))
    return out.getvalue()


def to_latex(table: Table) -> str:
    """The table as a LaTeX tabular that needs no package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(_one_line(cell).translate(str.maketrans(LATEX)) for cell in cells) + " \\\\\n"

    columns = "".join("r" if numeric else "l" for numeric in table.numeric())
    body = f"\\hline\n{line(table.flat_header())}\\hline\n{''.join(map(line, table.rows))}\\hline\n"
    return f"\\begin{{tabular}}{{{columns}}}\n{body}\\end{{tabular}}\n"


def _one_line(cell: str) -> str:
    return " ".join(cell.split())


FORMATS = {"md": to_markdown, "csv": to_csv, "tex": to_latex}
