import io
import sys

import pytest

from loglin_core import _native
from loglin_core.cli import main
from tests import real_data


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
