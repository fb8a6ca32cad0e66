"""`loglin bench`: time the five kernels on this machine, beside numpy or scipy."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli.data_files import write
from loglin_core.cli.file_formats import json_flag
from loglin_core.structures.chart_batch import ChartBatch
from loglin_core.support.arrays import Floats

Call = Callable[[], Floats | float]


class Job(NamedTuple):
    """A kernel's work: `prepare` takes a number of threads, and `plain` has the same result."""

    data: str
    prepare: Callable[[int], Call]
    peer: str | None = None
    plain: Call | None = None


def _sparse_dot(random: "np.random.Generator") -> Job:
    from scipy.sparse import csr_array

    n, width = 20_000, 50
    columns = np.sort(random.integers(100_000, size=(n, width), dtype=np.int32)).ravel()
    starts = width * np.arange(n + 1, dtype=np.int32)
    X = csr_array((random.random(n * width), columns, starts), (n, 100_000))
    X.sum_duplicates()
    W = random.normal(size=(100_000, 20))
    return Job(
        "20,000 rows of 50 values, by 20 columns",
        lambda n_threads: partial(ll.kernels.sparse_dot, X, W, n_threads),
        "scipy",
        lambda: np.asarray(X @ W),
    )


def _logsumexp(random: "np.random.Generator") -> Job:
    scores = random.normal(0, 5, (20_000, 100))

    def plain() -> Floats:
        top = scores.max(axis=1)
        return np.asarray(top + np.log(np.exp(scores - top[:, None]).sum(axis=1)))

    return Job(
        "20,000 rows of 100",
        lambda n_threads: partial(ll.kernels.logsumexp, scores, -1, n_threads),
        "numpy",
        plain,
    )


def _forward_backward(random: "np.random.Generator") -> Job:
    scores, transitions = random.normal(size=(2000, 25, 24)), random.normal(size=(24, 24))

    def plain() -> Floats:
        """Run the scaled recursions, with one matrix product for all chains at each position."""
        states, steps = np.exp(scores.swapaxes(0, 1), order="C"), np.exp(transitions)
        alpha, beta = states.copy(), np.ones(states.shape[1:])
        for t in range(1, len(states)):
            alpha[t] *= alpha[t - 1] @ steps
            alpha[t] /= alpha[t].sum(axis=1, keepdims=True)
        for t in range(len(states) - 2, -1, -1):
            beta = (beta * states[t + 1]) @ steps.T
            beta /= (alpha[t] * beta).sum(axis=1, keepdims=True)
            alpha[t] *= beta
        return alpha.swapaxes(0, 1)

    def prepare(n_threads: int) -> Call:
        return lambda: ll.Chain(scores, transitions, n_threads=n_threads).marginals()

    return Job("2,000 chains of 25, with 24 labels", prepare, "numpy", plain)


def _inside_outside(random: "np.random.Generator") -> Job:
    words = [f"w{k}" for k in range(100)]
    grammar = ll.PCFG.random(30, words, 60).state_.weighted
    sentences = random.choice(words, (64, 20)).tolist()

    def prepare(n_threads: int) -> Call:
        return lambda: ChartBatch(grammar, sentences, n_threads).counts(np.ones(64))[1]

    return Job("64 sentences of 20, with 90 symbols", prepare)


def _gibbs(random: "np.random.Generator") -> Job:
    from scipy.sparse import coo_array

    sites = np.arange(2500).reshape(50, 50)
    ends = np.tile(sites.ravel(), 2), np.append(np.roll(sites, 1, 0), np.roll(sites, 1, 1))
    couplings = coo_array((random.uniform(0, 0.4, 5000), ends))
    grid = ll.MarkovNetwork.from_ising(np.zeros(2500), couplings + couplings.T)
    return Job(
        "100 sweeps of a 50 x 50 grid, 256 chains",
        lambda n_threads: partial(grid.set_params(n_threads=n_threads).gibbs, 100, 256, None, 0),
    )


_KERNELS = {
    "sparse dot": _sparse_dot,
    "log-sum-exp": _logsumexp,
    "forward-backward": _forward_backward,
    "inside-outside": _inside_outside,
    "Gibbs": _gibbs,
}


def _timed(call: Call, seconds: float) -> tuple[float, Floats | float]:
    """Repeat a call for about so long. Return its median seconds, and its result."""
    end, times = time.perf_counter() + seconds, []
    while True:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
        if time.perf_counter() >= end:
            return statistics.median(times), result


def _measure(
    name: str, job: Job, n_threads: int, seconds: float
) -> tuple[float, float, float | None]:
    """Return the seconds on one thread, on all, and of the plain code on one."""
    from threadpoolctl import threadpool_limits

    one, result = _timed(job.prepare(1), seconds)
    many, other = _timed(job.prepare(n_threads), seconds) if n_threads > 1 else (one, result)
    with threadpool_limits(1):
        plain, expected = _timed(job.plain, seconds) if job.plain else (None, result)
    if not all(np.allclose(found, expected, 1e-9, 1e-12) for found in (result, other)):
        source = job.peer or "one thread"
        raise click.ClickException(f"{name} disagrees with {source}; please report this as a bug")
    return one, many, plain


@click.command()
@click.option(
    "--seconds", default=0.5, type=float, show_default=True, help="How long to repeat each call."
)
@json_flag
def bench(seconds: float, as_json: bool) -> None:
    """Time the five kernels on this machine, beside numpy or scipy."""
    if not 0 <= seconds <= 60:
        raise ValueError(f"--seconds must be between 0 and 60, found {seconds}")
    info, rows = ll.info(), []
    n_threads, line = int(info["threads"]), "{:<17}{:>11}{:>12}{:>17}{:>8}  {}\n"
    if not as_json:
        write(f"loglin {ll.__version__}, CPU variant {info['isa']}\n\n")
        threads = f"all ({n_threads})"
        write(line.format("kernel", "one thread", threads, "peer, one thread", "ratio", "data"))
    for name, make in _KERNELS.items():
        job = make(np.random.default_rng(0))
        one, many, plain = _measure(name, job, n_threads, seconds)
        times = {"one_thread": one, "all_threads": many, "peer": job.peer, "peer_seconds": plain}
        rows.append({"kernel": name, "data": job.data} | times)
        if not as_json:
            ours = (f"{1000 * took:.1f} ms" for took in (one, many))
            peer = (f"{job.peer} {1000 * plain:.1f} ms", f"{plain / one:.1f}") if plain else "--"
            write(line.format(name, *ours, *peer, job.data))
    if as_json:
        write(json.dumps({"version": ll.__version__, **info, "kernels": rows}) + "\n")
