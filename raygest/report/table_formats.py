"""A report's table as Markdown, LaTeX or CSV."""

from collections.abc import Callable, Sequence

from raygest.metrics.intervals import Interval
from raygest.report.tables import Cell, Table, shown
from raygest.text import as_csv, latex, markdown


def as_markdown(table: Table) -> str:
    """A table as Markdown, below its caption."""
    header, *rows = _as_text(table, escape=markdown)
    rule = ["---"] * len(header)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
    return "\n".join([markdown(table.caption), "", *lines, ""])


def as_latex(table: Table) -> str:
    """A table as LaTeX, for the package booktabs."""
    header, *rows = [" & ".join(cells) + r" \\" for cells in _as_text(table, escape=latex)]
    columns = range(len(table.header))
    alignment = "".join("r" if _is_numeric(table, column) else "l" for column in columns)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex(table.caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_spreadsheet(table: Table) -> str:
    """A table as CSV. An interval's bounds get columns of their own."""
    with_bounds = [_has_intervals(table, column) for column in range(len(table.header))]
    header = []
    for title, has_bounds in zip(table.header, with_bounds, strict=True):
        header.append(title)
        if has_bounds:
            header += [f"{title} low", f"{title} high"]
    rows = [_spreadsheet_row(row, with_bounds) for row in table.rows]
    if table.is_selection:  # A CSV file has no caption.
        header.append("Note")
        rows = [[*row, "selection score"] for row in rows]
    return as_csv([header, *rows])


def _spreadsheet_row(row: Sequence[Cell], with_bounds: Sequence[bool]) -> list[Cell]:
    """A row with three values in each column that has bounds, and numbers to three decimals."""
    values: list[Cell] = []
    for cell, has_bounds in zip(row, with_bounds, strict=True):
        if isinstance(cell, Interval):
            values += [cell.mean, cell.low, cell.high]
        elif has_bounds:
            values += [cell, None, None]
        else:
            values.append(cell)
    return [round(value, 3) if isinstance(value, float) else value for value in values]


def _as_text(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and then the rows, with every cell as escaped text."""
    lines = [[escape(title) for title in table.header]]
    for row in table.rows:
        lines.append([escape(shown(cell)) for cell in row])
    return lines


def _is_numeric(table: Table, column: int) -> bool:
    return not any(isinstance(row[column], str) for row in table.rows)


def _has_intervals(table: Table, column: int) -> bool:
    return any(isinstance(row[column], Interval) for row in table.rows)


WRITERS: dict[str, Callable[[Table], str]] = {
    ".tex": as_latex,
    ".md": as_markdown,
    ".csv": as_spreadsheet,
}
