"""Every model under Ctrl-C, fork, a failing disk and long use.

With LOGLIN_SOAK=1, every model makes 100,000 predictions instead of 1,000, and meets a full disk.
"""

import errno
import gc
import os
import pickle
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import loglin_core as ll
from loglin_core.cli.compare import _draw
from loglin_core.models.linear import Linear
from tests.models.examples import ALL, outputs, words
from tests.watching import assert_kernel_is_interruptible, ctrl_c_after, repeated, unsanitized

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SOAK = bool(os.environ.get("LOGLIN_SOAK"))
every_model = pytest.mark.parametrize("name", ALL)


@cache
def pickled(name):
    model, X, *y = ALL[name]()
    return pickle.dumps(model.fit(X, *y)), X, y


def cold(name):
    """Return a fitted model that has cached nothing, with its data."""
    model, X, y = pickled(name)
    return pickle.loads(model), X, y


def in_child(job):
    """Run a job in a forked process. Return 0, 1 if it raised, or minus a fatal signal."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        job()
        os._exit(0)
    finally:
        os._exit(1)


MANY_LABELS = [np.ones((8000, 1))], [np.arange(8000) % 1000]
# A model, its parameters, and data on which one pass spends several seconds in one kernel.
LONG_FITS = {
    "evaluation": ("crf", {"templates": None, "solver": "lbfgs"}, MANY_LABELS),
    "sdca": ("crf", {"templates": None, "solver": "dual"}, MANY_LABELS),
    # While the weights are 0, Viterbi's bounds make a sequence cheap. So this one has several.
    "perceptron": ("structured-perceptron", {}, [part * 6 for part in MANY_LABELS]),
    "baum-welch": ("hmm", {"n_hidden": 1000}, [[[0, 1] * 4000]]),
    "inside-outside": ("pcfg", {"n_hidden": 40}, [[["a"] * 250] * 4]),
}


@pytest.mark.parametrize("case", LONG_FITS)
@unsanitized
def test_ctrl_c_stops_a_fit_within_one_long_pass(case):
    name, parameters, data = LONG_FITS[case]
    model, X, _ = cold(name)
    before = outputs(model, X[:4]), model.history_
    seconds = 1.0 if case == "perceptron" else 0.3
    assert_kernel_is_interruptible(partial(model.set_params(**parameters).fit, *data), seconds)
    assert_equal((outputs(model, X[:4]), model.history_), before)


@unsanitized
def test_ctrl_c_stops_the_hmm_aligner_within_one_long_pass():
    """A warm start skips Model 1, whose passes over such data would come first."""
    model = ll.Aligner(warm_start=True).fit([["a"]], [["b"]])
    before = dict(model.probabilities_), model.history_
    assert_kernel_is_interruptible(
        partial(model.fit, [["a"] * 900] * 150, [["b"] * 900] * 150), 0.4
    )
    assert (dict(model.probabilities_), model.history_) == before


@pytest.mark.parametrize("name", ["pcfg", "tree-crf"])
@unsanitized
def test_ctrl_c_stops_the_prediction_for_one_long_sentence(name):
    model, X, _ = cold(name)
    assert_kernel_is_interruptible(partial(model.predict, [X[0] * 400]))
    assert_equal(outputs(model, X[:4]), outputs(cold(name)[0], X[:4]))


@every_model
@unsanitized
def test_an_interrupted_fit_leaves_the_earlier_one_whole(name):
    model, X, y = cold(name)
    before = outputs(model, X[:4]), model.history_
    data = [repeated(part, 100_000 if name == "ngram" else 20_000) for part in (X, *y)]
    for seconds in (0.001, 0.005):
        with ctrl_c_after(seconds):
            model.fit(*data)
        assert_equal((outputs(model, X[:4]), model.history_), before)


@every_model
@unsanitized
def test_interrupted_predictions_leave_the_model_whole(name):
    model, X, y = cold(name)
    data = [repeated(part, 1000) for part in (X, *y)]
    method = getattr(model, "predict", None) or model.log_probability
    with ctrl_c_after(0.002):
        while True:
            method(*data[: 1 + isinstance(model, ll.Aligner)])
    assert_equal(outputs(model, X[:4]), outputs(cold(name)[0], X[:4]))


@every_model
def test_fork_while_another_thread_uses_the_model(name):
    model, X, _ = cold(name)
    expected, done = outputs(model, X[:4]), threading.Event()

    def use():
        for copy in (model, cold(name)[0]):
            assert_equal(outputs(copy, X[:4]), expected)

    def keep_using():
        while not done.is_set():
            use()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_using)
        status = in_child(use)
        done.set()
        busy.result()
    assert status == 0


def test_fork_while_another_thread_fills_a_cache(monkeypatch):
    parent, inside, forked = os.getpid(), threading.Event(), threading.Event()

    def slowly(fill, state):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return fill(state)

    model, X, _ = cold("crf")
    for member in vars(Linear).values():
        if isinstance(member, cached_property):
            monkeypatch.setattr(member, "func", partial(slowly, member.func))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, X)
        assert inside.wait(20)
        status = in_child(lambda: model.predict(X))
        forked.set()
    assert status == 0


def writer(name, method):
    if method == "plot":
        pytest.importorskip("matplotlib.pyplot")
        return lambda path: _draw(str(path), "accuracy", [1, 2], {"maxent": [0.5, 0.6]})
    if method == "to_crfsuite":
        return ll.CRF("words", boundaries=False).fit(*words()).to_crfsuite
    return getattr(cold(name)[0], method)


@pytest.mark.parametrize(
    ("name", "method", "file"),
    [
        *((name, "save", "model.loglin") for name in (ALL if SOAK else ["crf"])),
        ("ngram", "to_arpa", "model.arpa"),
        ("ngram", "to_arpa", "model.arpa.gz"),
        ("crf", "to_crfsuite", "model.crfsuite"),
        ("bayesian-network", "to_bif", "model.bif"),
        ("markov-network", "to_uai", "model.uai"),
        ("compare", "plot", "curves.svg"),
    ],
)
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(name, method, file, write):
    save, path = writer(name, method), write("old", file)

    def overflow(reaction):
        sys.dont_write_bytecode = True  # an import would leave a cut file of bytecode behind
        signal.signal(signal.SIGXFSZ, reaction)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
        with pytest.raises(OSError, match=file) as caught:
            save(path)
        assert caught.value.errno == errno.EFBIG

    assert in_child(lambda: overflow(signal.SIG_IGN)) == 0
    assert os.listdir(path.parent) == [file]
    killed = in_child(lambda: overflow(lambda *_: os.kill(os.getpid(), signal.SIGKILL)))
    assert killed == -signal.SIGKILL
    assert path.read_text() == "old"


def memory():
    """Return the number of Python's blocks, and the bytes that the process holds."""
    # The interpreter keeps some thousands of the attribute names that it has looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([sys.getallocatedblocks(), pages * resource.getpagesize()])


@pytest.fixture(scope="module")
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@every_model
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("quick_collections")
@unsanitized
def test_predictions_bring_no_growth_in_memory(name):
    model, X, y = cold(name)
    method = getattr(model, "predict", None) or model.log_probability
    data = pickle.dumps([part[:10] for part in (X, *y)][: 1 + isinstance(model, ll.Aligner)])
    calls = 10_000 if SOAK else 100

    def grown(calls):
        before = memory()
        for _ in range(calls):
            method(*pickle.loads(data))  # fresh objects, so that holding on to input shows too
        return memory() - before

    grown(20)
    # Free lists and allocators fill up once; a leak shows in every interval.
    blocks, size = np.min([grown(calls // 2) for _ in range(2)], axis=0)
    assert blocks < calls // 2
    assert size < 2**18
