import io
import sys
from collections import defaultdict
from random import Random

import pytest

from loglin_core import _native
from loglin_core.cli import main
from tests import real_data


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")


def pytest_collection_modifyitems(config, items):
    """Thin out the parametrised tests, for builds on which they are slow. The choice is fixed."""
    if most := config.getoption("cases"):
        cases = defaultdict(list)
        for item in items:
            cases[item.nodeid.partition("[")[0]].append(item)
        random = Random(0)
        kept = {k for each in cases.values() for k in random.sample(each, min(most, len(each)))}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"CPU variant in use: {_native.ISA}; this machine runs: {', '.join(_native.VARIANTS)}"
    )


@pytest.fixture(scope="session")
def data():
    return real_data.folder()


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, exactly as given."""

    def write(content, name="file.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder; return its output, or its error if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        code, printed = main([str(word) for word in arguments]), capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return run
