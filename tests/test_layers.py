"""Imports and includes point one way, and modules use only one another's public names."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in (ROOT / "loglin_core").rglob("*.py")
}
MOST_LINES_WITH_ANY = 250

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
    "kernels features ngrams memory",
    "refinement_records",
    "alignment_records grammar_records graph_records series_records",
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
    for module, text in MODULES.items():
        for name in imports(text, module.rpartition(".")[0]):
            package, _, inside = name.partition(".")
            if package == "loglin_core":
                yield module.partition(".")[2], inside or "__init__"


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
        assert parts, f"add {name} to the layers"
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


def is_private(name):
    of_named_tuples = ("_asdict", "_fields", "_make", "_replace")
    return name.startswith("_") and not name.endswith("__") and name not in of_named_tuples


def is_self(node):
    match node:
        case ast.Name("self" | "cls") | ast.Call(ast.Name("super")):
            return True
    return False


def members_defined(tree):
    """Yield the names of the methods, fields and attributes that a module's classes define."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value, name, ast.Store()) if is_self(value):
                yield name
            case ast.ClassDef(body=members):
                for member in members:
                    match member:
                        case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                            yield name
                        case ast.Assign(targets):
                            yield from map(ast.unparse, targets)


def attributes_reached(tree):
    """Yield the names of the attributes that a module uses on other objects than `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value, name) if not is_self(value):
                yield name
            case ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr" | "delattr"),
                [value, ast.Constant(name), *_],
            ) if not is_self(value):
                yield name


def foreign_private_names(text, package):
    """Return the private names that a module uses but does not define."""
    tree = ast.parse(text)
    names = set(attributes_reached(tree)) - set(members_defined(tree))
    for name in imports(text, package):
        top, *parts = name.split(".")
        # The stand-ins mirror the private modules of their originals, and share those.
        if all(each.startswith("loglin_core.compat") for each in (name, package)):
            parts = parts[-1:]
        if top == "loglin_core":
            names |= set(parts) - {"_native"}  # the compiled modules are private to users only
    return set(filter(is_private, names))


def test_no_module_uses_the_private_names_of_another():
    found = {
        f"{module} uses {name}"
        for module, text in MODULES.items()
        for name in foreign_private_names(text, module.rpartition(".")[0])
    }
    assert "loglin_core.models.base" in MODULES and not found


@pytest.mark.parametrize(
    "text",
    [
        "model._x",
        "model._x = 1",
        "self.model._x()",
        "getattr(model, '_x', None)",
        "setattr(model, '_x', 1)",
        "def _x(): return model._x",
        "class A:\n def f(self):\n  _x = 1\n  return self.other._x",
        "from loglin_core.models.base import _x",
        "from .base import _x as x",
        "from loglin_core.compat.pycrfsuite._x import Name",
        "import loglin_core.solvers._x",
    ],
)
def test_a_foreign_private_name_is_seen(text):
    assert foreign_private_names(text, "loglin_core.models") == {"_x"}


@pytest.mark.parametrize(
    "text",
    [
        "self._x, cls._x, super()._x, getattr(self, '_x')",
        "class A:\n _x: int\ndef f(a): return a._x",
        "class A:\n def f(self, other): self._x = other._x",
        "record._replace(a=1).__class__",
        "from loglin_core._native import engine",
    ],
)
def test_a_module_may_use_the_private_names_that_it_defines_or_inherits(text):
    assert not foreign_private_names(text, "loglin_core.models")


def lines_with(pattern):
    paths = [path for end in ("py", "pyi") for path in (ROOT / "loglin_core").rglob(f"*.{end}")]
    lines = (line for path in paths for line in path.read_text(encoding="utf-8").splitlines())
    return [line for line in lines if re.search(pattern, line)]


def test_few_lines_go_without_types():
    assert 0 < len(lines_with(r"\bAny\b")) <= MOST_LINES_WITH_ANY


def test_no_function_passes_on_its_locals():
    assert not lines_with(r"\b(locals|vars)\(\)")
