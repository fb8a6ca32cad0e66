import subprocess
import sys
from pathlib import Path

from tests.formats.fuzz import PARSERS


def test_a_few_damaged_files_for_each_parser(tmp_path):
    command = [sys.executable, "-m", "tests.formats.fuzz", "--files=100", f"--folder={tmp_path}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    assert done.stdout.count(": 100 files") == len(PARSERS)
    assert ", 0 accepted" not in done.stdout  # or the damage would never get past the first check
