import subprocess
import sys
from functools import partial

import numpy as np

import loglin_core as ll
from benchmarks import jobs


def test_import_load_and_a_first_prediction(note, tmp_path):
    (X, y), path = jobs.chunking(), str(tmp_path / "model")
    ll.CRF("chunking").fit(X, y).save(path)

    def seconds(code):
        timed = f"import time\nt = time.perf_counter()\n{code}\nprint(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", timed]))

    ours = (
        f"import loglin_core as ll\nassert ll.load({path!r}).predict({X[:1]})[0][0] == {y[0][0]!r}"
    )
    calls = [partial(seconds, code) for code in ("import numpy", ours)]
    numpy, whole = np.median([[call() for call in calls] for _ in range(15)], axis=0)
    note("start-up", f"{whole:.3f} s, {whole / numpy:.2f}x numpy's import (target at most 3x)")
