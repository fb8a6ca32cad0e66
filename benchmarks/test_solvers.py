"""Every solver on three jobs. Draws solvers.png in .benchmarks/."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import loglin_core as ll
from benchmarks import jobs
from loglin_core.solvers import minimize
from loglin_core.solvers.solve import SOLVERS
from tests.helpers import CRFSUITE_MODEL

# Each job's objective, and the seconds that a solver is given.
JOBS = {
    "ppattach": (lambda: ll.MaxEnt().objective(*jobs.ppattach()), 3),
    "newsgroups": (lambda: ll.MaxEnt(l2=0.05).objective(*jobs.newsgroups()[0]), 8),
    "chunking": (lambda: ll.CRF("chunking", **CRFSUITE_MODEL).objective(*jobs.chunking()), 12),
}


def run(objective, solver, optimum, budget):
    """Return the seconds and the relative distance after each iteration."""

    def done(record):
        return record["seconds"] > budget or record["objective"] < optimum * (1 + 1e-5)

    history = minimize(objective, solver=solver, tol=0, callback=done, max_iter=10**6).history
    return np.array([(step["seconds"], step["objective"] / optimum - 1) for step in history]).T


def reached(seconds, distance, within):
    close = np.flatnonzero(distance <= within)
    return f"{close[0] + 1}, {seconds[close[0]]:.2g} s" if len(close) else "-"


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_solver_comparison(row):
    figure, cells = Figure((12, 4), layout="constrained"), {solver: [] for solver in SOLVERS}
    for axes, (job, (make, budget)) in zip(
        figure.subplots(1, 3, sharey=True), JOBS.items(), strict=True
    ):
        objective = make()
        optimum = minimize(objective, tol=1e-8).objective
        # Imports scipy and sets up what the batch solvers share, so that none of them pays for it.
        minimize(objective, solver="lbfgs", max_iter=1)
        for solver, (seconds, distance) in zip(
            SOLVERS,
            map(partial(run, objective, optimum=optimum, budget=budget), SOLVERS),
            strict=True,
        ):
            assert distance.min() > -1e-7
            cells[solver] += [reached(seconds, distance, within) for within in (1e-2, 1e-4)]
            axes.loglog(seconds, distance, "--" if solver in ("iis", "dual") else "-", label=solver)
        axes.set(title=job, xlabel="seconds", ylim=(1e-5, 30))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("objective / optimum - 1")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    head = ["Solver", *(f"{job} {within}" for job in JOBS for within in ("1%", "0.01%"))]
    for solver, figures in cells.items():
        row(
            "Solvers",
            dict(zip(head, [f"`{solver}`", *figures], strict=True)),
        )
    Path(".benchmarks").mkdir(exist_ok=True)
    figure.savefig(".benchmarks/solvers.png", dpi=80)
