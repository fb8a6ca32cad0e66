"""Each kernel on one thread, beside the least time that this machine could take for it."""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import VARIANTS, running_on, timed
from loglin_core.structures.chart_batch import ChartBatch
from tests.helpers import CRFSUITE_MODEL

FLAGS = {"baseline": "", "avx2": "-mavx2 -mfma", "avx512": "-mfma -mavx512f -mavx512dq -mavx512vl"}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Return a function of a variant: its multiply-adds on doubles a second, and the bytes."""
    here, built = Path(__file__).parent, tmp_path_factory.mktemp("machine")
    for variant in VARIANTS:
        flags = f"-std=c++17 -O3 -ffp-contract=fast {FLAGS[variant]}".split()
        sources = here / "machine.cpp", here.parent / "src" / "support" / "system.cpp"
        files = ["-I", here.parent / "src", *sources, "-o", built / variant]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, *files], check=True)
    return lambda variant: np.array(subprocess.check_output([built / variant]).split(), float)


# Each returns a call, the multiply-adds that it needs, and the bytes that it must read or write.
# An operation on 32 bits counts as half.


def sparse_dot():
    X = jobs.newsgroups()[0][0]
    W = np.random.default_rng(0).normal(size=(X.shape[1], 20))
    return partial(ll.kernels.sparse_dot, X, W), 20 * X.nnz, 12 * X.nnz + 160 * sum(X.shape)


def logsumexp():
    a = np.random.default_rng(0).normal(0, 5, (20_000, 1000))
    return partial(ll.kernels.logsumexp, a), 15 * a.size, a.nbytes  # an exponential takes 15


def forward_backward(length):
    random = np.random.default_rng(0)
    scores, transitions = random.normal(size=(19_200, 64)), random.normal(size=(64, 64))
    lengths = [length] * (len(scores) // length)
    products = 3 * (len(scores) - len(lengths)) * 64**2
    return ll.Chain(scores, transitions, lengths).transition_counts, products, scores.nbytes


def crf_pass():
    """Two products to score and to count each weight of each occurrence are left out."""
    X, y = jobs.chunking()
    crf, n = ll.CRF("chunking", **CRFSUITE_MODEL).fit(X, y), sum(map(len, y))
    call = partial(crf.objective(X, y).value_and_gradient, crf.weights_, "single")
    return call, 3 * n * 22**2 / 2, 4 * 3_808_439 + 2 * crf.weights_.nbytes


def inside_outside():
    """Rules with a tag are summed over it once a word, and the others once for each span."""
    model, X, _ = jobs.dense_grammar(64)
    n, phrases, tags = 20, 30, 60
    spans = {width: n - width + 1 for width in range(2, n + 1)}
    by_tag = n * phrases * tags * (tags + 2 * phrases)
    joins = spans[2] * phrases * tags + sum(2 * phrases**2 * spans[w] for w in range(3, n + 1))
    pairs = sum(spans[w] * phrases**2 * (w - 3 + phrases) for w in range(4, n + 1))
    rules = phrases * (phrases + tags) ** 2
    return (
        lambda: ChartBatch(model.state_.weighted, X, 1).counts(np.ones(64)),
        3 * 64 * (by_tag + joins + pairs),
        16 * rules,
    )


def gibbs():
    """An update adds four neighbours, and spends eight operations on a random number."""
    return partial(jobs.ising().gibbs, 300, 32, None, 0), 300 * 32 * 10_000 * 12 / 2, 32 * 10_000


KERNELS = {
    "Sparse dot, newsgroups by 20 columns": sparse_dot,
    "Log-sum-exp, 20,000 rows of 1,000": logsumexp,
    "Forward-backward, 64 labels, 768 chains of 25": partial(forward_backward, 25),
    "The same, one chain of 19,200": partial(forward_backward, 19_200),
    "A single-precision chunking pass": crf_pass,
    "Inside-outside, dense, 64 sentences": inside_outside,
    "Gibbs, 300 sweeps of the grid, 32 chains": gibbs,
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(row, machine, name):
    cells = {"Kernel": name}
    for variant in VARIANTS:
        with running_on(1, variant):
            call, operations, size = KERNELS[name]()
            turns = [(timed(call, 7)[0], *machine(variant)) for _ in range(3)]
        seconds, arithmetic, memory = np.median(turns, axis=0)
        least = max(operations / arithmetic, size / memory)
        assert least < seconds
        if variant == VARIANTS[0]:
            cells |= {"Multiply-adds": f"{operations / 1e6:,.0f} M", "Bytes": f"{size / 1e6:.1f} M"}
            cells["Peak rates"] = f"{arithmetic / 1e9:.1f} G/s; {memory / 1e9:.0f} GB/s"
            cells |= {"Limit": f"{1e3 * least:.1f} ms", "Ours": f"{1e3 * seconds:.1f} ms"}
        cells["Share" if variant == VARIANTS[0] else "With AVX2"] = f"{least / seconds:.0%}"
    row("Limits", cells)
