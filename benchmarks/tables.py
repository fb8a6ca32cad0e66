"""Writes the results of benchmark runs into docs/performance.md and the README.

    python -m benchmarks.tables [RESULTS ...]

By default it reads every run in .benchmarks/, oldest first. A comment above each table, such as
``<!-- Peers: test_crf.py -->``, names the kind of its rows and the files that record them. A result
replaces the row with the same first cell, or is added at the end. Other rows stay as they are.
The page's summary, and the README's table and picture, are then made from those rows.
"""

import json
import re
import shutil
import statistics
import sys
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from string import ascii_uppercase

from benchmarks.results import EARLIER_BUILD, MISSED, markdown, times

_TABLE = re.compile(r"(?m)^(<!-- (\w+):?(.*?) -->\n\n)((?:\|.*\n)+)")


@dataclass
class Table:
    kind: str
    files: list[str]
    headings: list[str]
    rows: list[dict[str, str]]
    section: str  # the title of the part of the page that it stands in


class Page:
    """A Markdown file, with the tables that stand under a comment."""

    def __init__(self, path):
        self.path, self.text, self.tables = path, path.read_text(encoding="utf-8"), []
        for found in _TABLE.finditer(self.text):
            _, kind, files, body = found.groups()
            section = re.findall(r"(?m)^##? (.+)", self.text[: found.start()])[-1]
            headings, _, *lines = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in body.splitlines()
            )
            rows = [dict(zip(headings, line, strict=True)) for line in lines]
            self.tables.append(Table(kind, files.split(), headings, rows, section))

    def rows(self, kind):
        return [row for table in self.tables if table.kind == kind for row in table.rows]

    def table(self, kind, file=None):
        for table in self.tables:
            if table.kind == kind and file in (None, *table.files):
                return table
        comment = f"{kind}: {file}" if file else kind
        raise ValueError(f"{self.path} needs a table under <!-- {comment} -->")

    def save(self):
        texts = (markdown(table.headings, table.rows) for table in self.tables)
        text = _TABLE.sub(lambda found: found[1] + next(texts), self.text)
        self.path.write_text(text, encoding="utf-8")


def label_of(conditions, runs):
    """Return the label of a run, which is added to the table of runs if its conditions are new."""
    for run in runs.rows:
        if conditions.items() <= run.items():
            return run["Run"]
    taken = {run["Run"] for run in runs.rows}
    label = next(name for name in chain(ascii_uppercase, map(str, count(1))) if name not in taken)
    runs.rows.append({"Run": label} | conditions)
    return label


def place(cells, table):
    if unknown := [name for name in cells if name not in table.headings]:
        raise ValueError(f"the {table.kind} table of {table.files[0]} has no column {unknown[0]}")
    if any("|" in cell or "\n" in cell for cell in cells.values()):
        raise ValueError(f"a cell cannot hold a bar or a line break: {cells}")
    key = table.headings[0]
    same = (k for k, row in enumerate(table.rows) if row[key] == cells[key])
    k = next(same, len(table.rows))
    table.rows[k : k + 1] = [cells]


def summary(tables):
    """Return the summary's cells for the tables of one section."""
    rows = [row for table in tables for row in table.rows]
    ratios = sorted(number(row["Ratio"]) for row in rows if row.get("Ratio"))
    spread = (ratios[0], statistics.median(ratios), ratios[-1]) if ratios else ()
    cells = dict.fromkeys(("Lowest", "Median", "Highest"), "")
    cells |= zip(cells, map(times, spread), strict=False)
    is_met = [MISSED not in " ".join(row.values()) for row in rows if row.get("Target")]
    return cells | {"Targets met": f"{sum(is_met)} of {len(is_met)}"}


def number(ratio):
    return float(ratio.removesuffix(MISSED).replace(",", ""))


def headline(row):
    """Return the README's cells for a row of a comparison, with the ratios beside their times."""
    theirs = re.sub("(.+); (.+)", r"\1 on one thread, \2 on two", row["Its time"])
    cells = {"Peer": f"{row['Peer']}: {theirs.removeprefix('- on one thread, ')}"}
    for heading, time, ratio in (("One thread", "One thread", "Ratio"), ("Two", "Two", "With two")):
        gain = row[ratio].removesuffix(MISSED)
        cells[heading] = f"{row[time]}, **{gain}×**" if gain else row[time]
    cells["Result"] = re.sub(r"(\. )?ratio [^a-z]+ with AVX2", "", row["Result"]) or "the same"
    return cells


def headline_jobs(page, readme):
    """Yield each row of the README, with the comparison that a comment in its first cell names."""
    measured = {row["Job"]: row for row in page.rows("Peers")}
    for row in readme.table("Headlines").rows:
        if job := measured.get(re.search("<!-- (.+) -->", row["Job"])[1]):
            yield row, job


def draw_headlines(root):
    """Draw the README's ratios on one thread."""
    from matplotlib.figure import Figure

    pairs = list(headline_jobs(Page(root / "docs" / "performance.md"), Page(root / "README.md")))
    names = [re.sub(r" <!--.*|`", "", row["Job"]) for row, _ in pairs]
    ratios = [number(job["Ratio"]) for _, job in pairs]
    ax = Figure((8, 0.3 * len(pairs) + 0.8), layout="constrained").subplots()
    bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#3b75af")
    ax.bar_label(bars, [f"{times(ratio)}×" for ratio in ratios], padding=3)
    ax.set(
        xscale="log", xlim=(1, 2.5 * max(ratios)), xlabel="Times as fast as the peer, one thread"
    )
    ax.xaxis.set_major_formatter("{x:,.0f}×")
    ax.spines[["top", "right"]].set_visible(False)
    ax.invert_yaxis()
    ax.figure.savefig(root / "docs" / "speed.png", dpi=110)


def write(root, paths):
    """Update the pages under `root`. Return the jobs that failed a check, whose rows stay."""
    page, readme = Page(root / "docs" / "performance.md"), Page(root / "README.md")
    runs, failed, picture = page.table("Runs"), {}, None
    for path in paths:
        results = json.loads(path.read_text(encoding="utf-8"))
        for row in results["rows"]:
            if row["kind"] == EARLIER_BUILD:
                continue
            failed[row["file"], next(iter(row["cells"].values()))] = not row["sound"]
            if row["sound"]:
                cells = row["cells"] | {"Run": label_of(results["conditions"], runs)}
                place(cells, page.table(row["kind"], row["file"]))
                picture = path.with_name("solvers.png") if row["kind"] == "Solvers" else picture
    used = {row.get("Run") for table in page.tables if table is not runs for row in table.rows}
    runs.rows = [run for run in runs.rows if run["Run"] in used]

    for row in page.table("Summary").rows:
        title = re.match(r"\[(.+)\]", row["Section"])[1]
        row.update(summary([table for table in page.tables if table.section == title]))
    for row, job in headline_jobs(page, readme):
        row.update(headline(job))
    page.save()
    readme.save()
    if picture:
        shutil.copyfile(picture, root / "docs" / "solvers.png")
    return [job for (_, job), has_failed in failed.items() if has_failed]


def main(arguments):
    paths = list(map(Path, arguments)) or sorted(Path(".benchmarks").glob("run-*.json"))
    if not paths:
        return "there are no results in .benchmarks/; run `pytest benchmarks` first"
    try:
        failed = write(root := Path(__file__).parents[1], paths)
        draw_headlines(root)
    except (OSError, ValueError) as error:
        return str(error)
    return "\n".join(f"not written, as its benchmark failed a check: {job}" for job in failed) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
