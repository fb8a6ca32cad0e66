"""Imports and includes point one way."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Highest first. A part may use itself and the lines below it, but not the rest of its own line.
PYTHON = [
    "__main__",
    "cli",
    "compat integrations",
    "__init__",
    "models",
    "solvers structures metrics kernels",
    "sharding formats problems",
    "trees",
    "features",
    "support",
    "_native",
]
COMPILED = [
    "bindings building",
    "engine",
    "solvers",
    "problems alignment",
    "kernels features ngrams",
    "alignment_records grammar_records graph_records",
    "records",
    "support",
]


def imports(text, package):
    """Yield the dotted name of all that a module imports, in functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def python_uses():
    for path in (ROOT / "loglin_core").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for name in imports(path.read_text(encoding="utf-8"), ".".join(parts[:-1])):
            package, _, inside = name.partition(".")
            if package == "loglin_core":
                yield ".".join(parts[1:]), inside or "__init__"


def compiled_uses():
    source = ROOT / "src"
    for path in source.rglob("*.[ch]pp"):
        for name in re.findall(r'#\s*include\s*"(.+?)"', path.read_text(encoding="utf-8")):
            found = path.parent / name if (path.parent / name).exists() else source / name
            pair = (each.resolve().relative_to(source.resolve()) for each in (path, found))
            yield tuple(".".join(each.parts) for each in pair)


def wrong_way(uses, layers):
    depth = {part: k for k, line in enumerate(layers) for part in line.split()}

    def part_of(name):
        parts = [part for part in depth if f"{name}.".startswith(f"{part}.")]
        assert parts, f"give {name} a place among the layers"
        return max(parts, key=len)

    return {
        (user, used)
        for user, used in uses
        if part_of(user) != part_of(used) and depth[part_of(user)] >= depth[part_of(used)]
    }


def test_imports_point_down():
    # The package offers these two by name, and imports them only when they are asked for.
    offered = {("__init__", "compat"), ("__init__", "integrations")}
    assert wrong_way(python_uses(), PYTHON) == offered


def test_includes_point_down():
    uses = set(compiled_uses())
    assert ("kernels.lockstep.hpp", "kernels.chain.hpp") in uses
    assert not wrong_way(uses, COMPILED)


def test_only_bindings_see_python():
    sources = (ROOT / "src").rglob("*.[ch]pp")
    users = {path.parent.name for path in sources if b"Python.h" in path.read_bytes()}
    assert users == {"bindings"}


@pytest.mark.parametrize(
    "text",
    [
        "def f():\n import loglin_core.models",
        "from ..models import base",
        "from .. import sharding",
    ],
)
def test_a_wrong_import_is_seen(text):
    names = imports(text, "loglin_core.formats")
    assert wrong_way([("formats.conll", name.partition(".")[2]) for name in names], PYTHON)
