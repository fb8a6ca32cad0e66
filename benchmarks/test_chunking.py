"""The chunking fit from raw tokens, beside each peer's ways to the same model or quality."""

import os
import re
import statistics
from functools import cache, partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs, peers
from benchmarks.jobs import CRF
from benchmarks.measuring import (
    Run,
    in_turns,
    iteration_seconds,
    measured,
    measured_on,
    median_run,
    on_fresh,
)
from benchmarks.peers import GOOD_F1
from benchmarks.results import duration
from loglin_core.metrics import span_f1
from tests.peers import last_columns, write_columns
from tests.peers import run as run_program


@cache
def fits(**parameters):
    """Return our Runs on one thread and on two, which take turns."""

    def fit(n_cores):
        return measured_on(n_cores, on_fresh(CRF("chunking", **parameters).fit, *jobs.chunking()))

    return in_turns([partial(fit, 1), partial(fit, 2)], 5)


def f1_of(crf):
    X, y = jobs.chunking("test")
    return span_f1(y, crf.predict(X))


def test_two_threads_against_one(note):
    for runs in fits():
        assert all(np.array_equal(run.result.weights_, runs[0].result.weights_) for run in runs)
    one, two = map(median_run, fits())
    assert two.result.objective_ == pytest.approx(one.result.objective_, 1e-5)
    gain = one.seconds / two.seconds
    note(
        "The chunking fit, two threads against one",
        f"{gain:.2f} times as fast: {duration(two.seconds)} against {duration(one.seconds)}, "
        f"in {two.result.n_iter_} epochs against {one.result.n_iter_}; the same bits each time",
        gain,
        at_least=1.6,
    )
    parts = {
        "Its serial share": lambda run: run.seconds,
        "The serial share of an epoch": lambda run: iteration_seconds(run.result),
        "The serial share of features and set-up": lambda run: (
            run.seconds - run.result.history_[-1]["seconds"]
        ),
    }
    for job, part in parts.items():
        alone, shared = (statistics.median(map(part, runs)) for runs in fits())
        serial = np.clip(2 * shared / alone - 1, 0, 1)  # Amdahl's law, solved for the share
        predicted = 1 / (serial + (1 - serial) / 32)
        text = f"{serial:.0%} of {duration(alone)}, which predicts {predicted:.1f} times"
        note(job, f"{text} as fast on 32 cores")


def test_to_the_optimum(compare):
    ours, theirs = list(map(median_run, fits())), peers.crfsuite_lbfgs()[0]
    objective = theirs.result.last_iteration["loss"]
    for run in ours:
        assert len(run.result.weights_) == theirs.result.featgen_num_features
        assert run.result.objective_ <= objective
        assert f1_of(run.result) >= GOOD_F1
    quality = f"objective {objective:.2f}; {ours[1].result.objective_:.2f}"
    compare(
        "Chunking, to the optimum", ("Python and CRFsuite's L-BFGS", theirs), ours, 100, quality
    )


def test_crfsuites_online_algorithms(note):
    for algorithm, run in peers.crfsuite_online().items():
        passes, f1 = run.result
        text = f"span F1 {f1:.4f} after {passes} passes and {duration(run.seconds)}"
        note(f"Python and CRFsuite's `{algorithm}`", text)
        assert f1 > 0.9  # or it has been run wrongly


@pytest.mark.parametrize(
    ("job", "parameters", "target"),
    [("", {}, 15), (", with `tol=1e-2`", {"tol": 1e-2}, 25)],
    ids=["default", "loose"],
)
def test_to_a_good_f1(compare, job, parameters, target):
    good = {name: run for name, run in peers.crfsuite_online().items() if run.result[1] >= GOOD_F1}
    name, theirs = min(good.items(), key=lambda item: item[1].seconds)
    ours = list(map(median_run, fits(**parameters)))
    scores = [f1_of(run.result) for run in ours]
    assert min(scores) >= GOOD_F1
    peer = f"Python and CRFsuite's quickest, {theirs.result[0]} passes of `{name}`", theirs
    quality = f"span F1 {theirs.result[1]:.4f}; {min(scores):.4f}"
    compare(f"Chunking, to span F1 {GOOD_F1}{job}", peer, ours, target, quality)


@pytest.fixture
def wapiti(tmp_path):
    """Return a function that trains on the preset's templates, and returns the log."""
    X, y = jobs.chunking()
    cells = ("/".join(f"%x[{i},{column}]" for column, i in each) for each in jobs.CHUNKING)
    (tmp_path / "templates").write_text(
        "".join(f"u{k}:{text}\n" for k, text in enumerate(cells)) + "b\n"
    )
    # A short development set keeps its tagging after each iteration out of the time.
    files = ["--devel", write_columns(tmp_path / "devel", X[:1], y[:1]), "--stopwin", 0]
    files += ["--pattern", tmp_path / "templates", write_columns(tmp_path / "train", X, y)]
    return lambda model, *options: run_program("wapiti", "train", *options, *files, model)[1]


def test_beside_wapitis_sgd(race, wapiti, tmp_path):
    """Both sides read the same file and write a model. Its SGD has one thread."""
    model, (X, y) = tmp_path / "model", jobs.chunking("test")
    run = measured(partial(wapiti, model, "--algo", "sgd-l1", "--maxiter", 5))
    answers = run_program("wapiti", "label", "--model", model, write_columns(tmp_path / "test", X))
    theirs = span_f1(y, [[label for (label,) in rows] for rows in last_columns(answers[0], 1)])

    def ours():
        crf = CRF("chunking", tol=1e-2).fit(*ll.formats.read_conll(tmp_path / "train"))
        crf.save(tmp_path / "ours")
        return crf

    def judge(crf):
        assert f1_of(crf) >= theirs
        return f"span F1 {theirs:.4f}; {f1_of(crf):.4f}"

    peer = "Wapiti, 5 passes of `sgd-l1`", run._replace(megabytes=np.nan)
    race("Chunking from file to file, with `tol=1e-2`", peer, lambda: ours, 1, judge, cores=1)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_beside_wapitis_lbfgs(race, wapiti, tmp_path):
    """Its rho2 is twice our l2. Each side's first iteration, which has set-up, is left out."""
    model, (X, y) = tmp_path / "model", jobs.chunking()
    logs = [
        wapiti(path, "--nthread", n, "--rho1", 0, "--rho2", 2, "--maxiter", 4)
        for n, path in ((1, model), (2, os.devnull))
    ]
    seconds = [map(float, re.findall(r"time=([\d.]+)s", log)[1:]) for log in logs]
    imported = ll.CRF.from_wapiti(model)
    objective = imported.weights_ @ imported.weights_ - imported.log_probability(X, y).sum()
    assert objective == pytest.approx(float(re.findall(r"obj=(\S+)", logs[0])[-1]), 1e-6, 0.01)
    templates = ll.Templates.from_wapiti(tmp_path / "templates")
    crf = partial(ll.CRF, templates, pairs="all", boundaries=False, solver="owlqn", max_iter=12)

    def judge(ours):
        assert len(ours.weights_) == int(re.search(r"nb features: +(\d+)", logs[0])[1])
        return f"the same objective function, of {len(ours.weights_):,} weights"

    race(
        "Chunking with all pairs, an L-BFGS iteration",
        ("Wapiti", *(Run(statistics.median(each), np.nan, None) for each in seconds)),
        lambda: on_fresh(crf().fit, X, y),
        1,
        judge,
        cores=1,
        rounds=1,
        part=lambda run: iteration_seconds(run.result),
    )
