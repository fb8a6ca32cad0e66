import os
from pathlib import Path

import pytest


def folder():
    path = Path(os.environ.get("LOGLIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not path.is_dir():
        pytest.skip("real data is not here; set LOGLIN_DATA")
    return path
