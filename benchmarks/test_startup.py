import subprocess
import sys
from functools import partial

import numpy as np

import loglin_core as ll
from benchmarks import jobs
from benchmarks.results import duration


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
    job, ratio = "Import, load a chunker and tag a sentence, against importing numpy", whole / numpy
    note(job, f"{ratio:.2f} times: {duration(whole)} against {duration(numpy)}", ratio, at_most=3)
