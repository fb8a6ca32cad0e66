"""HTML for notebooks. Every value is escaped, so users' text stays text."""

from collections.abc import Iterable
from html import escape

from loglin_core.support.text import printable

MOST_ROWS = 200


def html_text(value: object) -> str:
    """Write a value on one line. A notebook would take text between dollar signs for a formula."""
    text = f"{value:.4g}" if isinstance(value, float) else printable(value)
    return escape(text).replace("$", "<span>$</span>")


def html_table(
    header: Iterable[object], rows: Iterable[Iterable[object]], caption: object = None
) -> str:
    """Write a table. Of a long one, only the first rows are shown."""
    rows = list(rows)
    lines = ["".join(f"<th>{html_text(cell)}</th>" for cell in header)]
    lines += ["".join(f"<td>{html_text(cell)}</td>" for cell in row) for row in rows[:MOST_ROWS]]
    title = "" if caption is None else f"<caption>{html_text(caption)}</caption>"
    body = "".join(f"<tr>{line}</tr>" for line in lines if line)
    return f"<table>{title}{body}</table>{rest_of(len(rows))}"


def rest_of(n_rows: int) -> str:
    """Say how many rows are not shown."""
    return f"<p>and {n_rows - MOST_ROWS:,} more</p>" if n_rows > MOST_ROWS else ""
