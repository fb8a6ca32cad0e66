"""The manual's links, and the files and functions that it names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
# A source file, or anything in one of the repository's folders.
PATH = re.compile(
    r"(?<![\w./-])(?:(?:src|tests|benchmarks|loglin_core|\.ci|\.github)/[\w./-]*[\w/]"
    r"|[\w/]+\.(?:py|pyx|pxi|pxd|[ch]pp)\b)"
)


def test_the_model_that_the_architecture_page_adds(tmp_path):
    # In a separate process, because it registers new kinds.
    code = re.search(r"(?s)```python\n(.*?)```", ARCHITECTURE)[1]
    subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=tmp_path, check=True)


def places(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8").lower())
    return ["", *(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)]


def test_links_lead_somewhere():
    broken = set()
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in places(target)):
                broken.add(f"{name}#{anchor}")
    assert not broken


def located(name):
    """Return the file that a page means, or None. Python's paths may start within the package."""
    paths = (ROOT / name, ROOT / "loglin_core" / name)
    return next((path for path in paths if path.exists()), None)


@pytest.mark.skipif(not (ROOT / ".ci").exists(), reason="this is a copy of part of the repository")
def test_named_files_exist():
    prose = re.sub(r"(?s)```.*?```", "", "\n".join(p.read_text(encoding="utf-8") for p in PAGES))
    names = {name for code in re.findall(r"`([^`]+)`", prose) for name in PATH.findall(code)}
    assert {"src/engine.hpp", "models/base.py", ".ci/run"} <= names
    assert not {name for name in names if not located(name)}


def test_the_map_of_layers_names_what_exists():
    layers = re.search(r"(?s)## Layers.*?```\n(.*?)```", ARCHITECTURE)[1]
    for listing in layers.split("\n\n"):
        folder, *words = listing.replace(",", " ").split()
        names = [word for word in words if word.endswith(("/", ".py", ".hpp", ".*"))]
        assert len(names) > 10
        assert not [name for name in names if not any((ROOT / folder).rglob(name.rstrip("/")))]


def test_the_traced_functions_are_in_their_files():
    steps = re.findall(r"(?m)^\|[^|]+\| (`[^|]+`) \| `([\w/]+\.\w+)` \|$", ARCHITECTURE)
    assert len(steps) > 30
    missing = [
        (name, path)
        for names, path in steps
        for name in re.findall(r"\w+", names)
        if not re.search(rf"\b{name}\b", located(path).read_text(encoding="utf-8"))
    ]
    assert not missing
