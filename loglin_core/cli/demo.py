"""`loglin demo`: learn to highlight Python from the standard library's source."""

import io
import keyword
import random
import re
import sysconfig
import time
import tokenize
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path

import click

import loglin_core as ll

Example = tuple[list[str], list[str]]
_PIECE = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
_COLOURS = {
    "keyword": "magenta",
    "name": "reset",
    "string": "green",
    "comment": "bright_black",
    "number": "cyan",
    "operator": "yellow",
}
_MARKS = {"space": " ", "number": "0"}  # other labels show as their initial
_TEMPLATES = [
    "bias",
    *(f"piece[{i}]" for i in range(-2, 3)),
    *(f"piece[{i}].shape" for i in range(-1, 2)),
    *(f"piece[{i}].shape piece[{i + 1}].shape" for i in (-1, 0)),
    "piece[-2].shape piece[-1].shape piece[0].shape",
    "piece[0].shape piece[1].shape piece[2].shape",
    "piece[-3] piece[-2] piece[-1]",
]
_SNIPPET = """\
def greet(names, limit=3):
    # Say hello if there is anyone in the room
    for name in names[:limit]:
        print("welcome, and thanks for coming", name)
    return len(names) > 0
"""


def _kind(token: tokenize.TokenInfo) -> str | None:
    name = tokenize.tok_name[token.type]
    if name == "NAME":
        return "keyword" if keyword.iskeyword(token.string) else "name"
    if "STRING" in name:
        return "string"
    return {"COMMENT": "comment", "NUMBER": "number", "OP": "operator"}.get(name)


def _statements(source: str) -> Iterator[Example]:
    """Cut source into words, spaces and single marks, labelled by `tokenize`."""
    starts = [0, *accumulate(map(len, io.StringIO(source)))]
    kinds, begin = ["space"] * len(source), 0
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string and token.end[0] < len(starts):
            first, end = (starts[row - 1] + column for row, column in (token.start, token.end))
            kinds[first:end] = [_kind(token) or "space"] * (end - first)
            if token.type == tokenize.NEWLINE:
                pieces = list(_PIECE.finditer(source, begin, end))
                yield [piece[0] for piece in pieces], [kinds[piece.start()] for piece in pieces]
                begin = end


def _take(paths: Iterator[Path], n_pieces: int) -> tuple[list[list[str]], list[list[str]]]:
    """Read whole modules until there are enough pieces."""
    X, y = [], []
    for path in paths:
        with tokenize.open(path) as file:
            for pieces, kinds in _statements(file.read()):
                X.append(pieces)
                y.append(kinds)
                n_pieces -= len(pieces)
        if n_pieces <= 0:
            return X, y
    raise OSError("the demo needs the source files of Python's standard library")


@click.command()
def demo() -> None:
    """Train a CRF on the standard library, to highlight Python."""
    folder = Path(sysconfig.get_path("stdlib"))
    modules = sorted(path for path in folder.glob("[a-z]*.py") if path.stat().st_size < 50_000)
    random.Random(0).shuffle(modules)
    paths = iter(modules)
    click.echo("Labelling the standard library with tokenize ...", err=True)
    (X_test, y_test), (X, y) = _take(paths, 100_000), _take(paths, 400_000)
    click.echo("Training a CRF ...", err=True)
    began = time.perf_counter()
    crf = ll.CRF(ll.Templates(_TEMPLATES, ["piece"]), tol=1e-2).fit(X, y)
    trained = time.perf_counter()
    predicted = crf.predict(X_test)
    rate = sum(map(len, X_test)) / (time.perf_counter() - trained)

    report, info = ll.metrics.label_report(y_test, predicted), ll.info()
    click.echo(f"\n{report}\n")
    click.echo(f"Held-out accuracy: {report.micro['f1']:.2%}, on modules that training never saw")
    click.echo(
        f"Training: {sum(map(len, X)):,} pieces, {len(crf.weights_):,} weights, "
        f"{crf.n_iter_} iterations, {trained - began:.1f} s"
    )
    click.echo(f"Tagging: {rate:,.0f} pieces a second ({info['isa']}, {info['threads']} threads)\n")
    lines = [_PIECE.findall(line) for line in _SNIPPET.splitlines(keepends=True)]
    for pieces, kinds in zip(lines, crf.predict(lines), strict=True):
        _show(pieces[:-1], list(map(str, kinds[:-1])))
    click.echo(
        "\n" + "  ".join(click.style(f"{_MARKS.get(k, k[0])}={k}", c) for k, c in _COLOURS.items())
    )


def _show(pieces: list[str], kinds: list[str]) -> None:
    """Print a line in colour, with a mark for each label below for those who see none."""
    runs = [
        (kind, "".join(piece for piece, _ in run))
        for kind, run in groupby(zip(pieces, kinds, strict=True), lambda pair: pair[1])
    ]
    click.echo("  " + "".join(click.style(text, _COLOURS.get(kind)) for kind, text in runs))
    marks = (_MARKS.get(kind, kind[0]) * len(text) for kind, text in runs)
    click.echo("  " + click.style("".join(marks).rstrip(), dim=True))
