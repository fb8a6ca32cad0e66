"""The API reference, against the listing of public names."""

import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
LINES = Path(__file__).with_name("signatures.txt").read_text().splitlines()
NAMES = [re.match(r"[\w.]+", line)[0] for line in LINES if line.startswith("ll.")]
COMMANDS = [line for line in LINES if line.startswith("loglin")]


def test_a_page_asks_for_each_name():
    text = "\n".join(page.read_text(encoding="utf-8") for page in DOCS.glob("reference/*.md"))
    asked = set(re.findall(r"(?m)^::: loglin_core\.(\w+)$", text))
    assert asked == {name.split(".")[1] for name in NAMES} | {"cli"}


@pytest.fixture(scope="module")
def package():
    """Return the entries that mkdocstrings is given."""
    for library in ("griffe", "matplotlib", "torch"):
        pytest.importorskip(library)
    extension = runpy.run_path(str(DOCS / "site" / "public_api.py"))
    return extension["module_entry"](extension["ll"])


def has_entry(package, name):
    """A member may have its own entry, a link to that of `Model`, or a line in its class's."""
    *path, last = name.split(".")[1:]
    owner = package[path] if path else package
    if last in owner.members:
        # A special method such as __len__ means what it always does, so it needs no docstring.
        return not owner[last].is_function or owner[last].has_docstring or last.startswith("__")
    if not owner.is_class:
        return False
    is_linked = f"[loglin_core.Model.{last}]" in str(owner.docstring.parsed[-1].value)
    return (is_linked and last in package["Model"].members) or last in owner.parameters


def test_each_name_has_an_entry(package):
    assert [name for name in NAMES if not has_entry(package, name)] == []
    assert not has_entry(package, "ll.CRF.predict_proba")


def test_shared_methods_and_written_constructors_have_their_signatures(package):
    assert [p.name for p in package["CRF.predict_top_k"].parameters][:2] == ["X", "k"]
    assert package["CRF"].parameters["l2"].default == "1.0"
    listed = package["CRF.compress"].docstring.parsed[1].value
    assert [(p.name, p.annotation) for p in listed][-1] == ("bits", "{8, 16, 32}")


def test_each_command_and_option_has_an_entry(package):
    helps = dict(
        re.findall(r"(?s)# (loglin[\w -]*)\n\n```(.*?)```", package["cli"].docstring.value)
    )
    missing = []
    for line in COMMANDS:
        command, option = re.match(r"(loglin(?: [a-z][\w-]*)*)(?: (-[\w-]+))?", line).groups("")
        if command not in helps or option not in helps[command]:
            missing.append(line)
    assert missing == []
