import pytest

from loglin_core import _native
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
