import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import timed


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


@pytest.mark.parametrize("after", ["fit", "load"])
def test_the_first_prediction_against_the_second(note, tmp_path, after):
    X, ratios = jobs.chunking("test")[0], []
    for _ in range(5):
        crf = ll.CRF("chunking").fit(*jobs.chunking())
        if after == "load":
            crf.save(tmp_path / "model")
            crf = ll.load(tmp_path / "model")
        first, second = (timed(partial(crf.predict, X))[0] for _ in range(2))
        ratios.append(first / second)
    ratio = np.median(ratios)
    note(f"first `predict` after `{after}`", f"{ratio:.2f}x the second (target at most 1.5x)")
