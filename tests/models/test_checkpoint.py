"""Checkpoints, resuming, and Ctrl-C."""

import errno
import os
import signal
import warnings

import numpy as np
import pytest

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.solvers.monitor import Monitor
from tests import helpers
from tests.models import examples

ITERATIVE = examples.ALL | {
    "hmm": lambda: (ll.HMM(2), examples.words()[0]),
    "gaussian-hmm": lambda: (ll.GaussianHMM(), examples.levels()[0]),
    "poisson-hmm": lambda: (ll.PoissonHMM(), examples.levels()[0]),
    "pcfg": lambda: (ll.PCFG(n_hidden=2), examples.trees()[0]),
    # With ten variables or fewer, the search is exact and takes one step.
    "bayesian-search": lambda: (ll.BayesianNetwork("search"), np.tile(examples.bits(), 3).tolist()),
    "naive-bayes": lambda: (
        ll.NaiveBayes(kind="bernoulli"),
        (d := examples.items())[0],
        [None, *d[1][1:]],
    ),
}
ITERATIVE = {
    name: make
    for name, make in ITERATIVE.items()
    if name not in ("ngram", "word-clusters", "hopfield")
}


@pytest.mark.parametrize("name", ITERATIVE)
def test_ctrl_c_saves_a_model_that_can_go_on(name, tmp_path):
    model, X, *y = ITERATIVE[name]()
    path, seen = tmp_path / "model", []

    def interrupt(record):
        seen.append(record)
        if len(seen) == (150 if name == "aligner-gibbs" else 2):
            raise KeyboardInterrupt

    checkpoint = ll.Checkpoint(path, np.inf, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, *y, callback=checkpoint)
    assert not model.__sklearn_is_fitted__()
    saved = examples.load(path, model)
    assert saved.objective_ == checkpoint.saved["objective"]
    assert not saved.converged_
    assert np.isfinite(examples.outputs(saved, X[:2])["numbers"]).all()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ll.ConvergenceWarning)
        resumed, whole = saved.set_params(warm_start=True).fit(X, *y), model.fit(X, *y)
    if whole.converged_:
        assert resumed.objective_ == pytest.approx(whole.objective_, rel=0.02)


def test_the_saved_weights_are_those_of_the_best_record(tmp_path):
    (X, y), held_out = helpers.sentences(20), helpers.sentences(40)
    checkpoint = ll.Checkpoint(tmp_path / "model", 0)
    crf = ll.CRF("words", solver="lbfgs").fit(X, y, validation=held_out, callback=checkpoint)
    saved = ll.load(tmp_path / "model")
    assert saved.score(*held_out) == max(record["validation"] for record in crf.history_)
    value, _ = saved.objective(X, y).value_and_gradient(saved.weights_)
    assert value == pytest.approx(saved.objective_)


def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path):
    with pytest.raises(OSError, match="cannot save"):
        ll.CRF().fit(*helpers.sequences(8), callback=ll.Checkpoint(tmp_path / "no" / "model"))


def test_training_goes_on_when_a_save_fails(tmp_path, monkeypatch):
    (X, y), fsync, calls = helpers.sentences(20), os.fsync, []

    def full_at_first(descriptor):
        calls.append(descriptor)
        if len(calls) < 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full_at_first)
    with pytest.warns(UserWarning, match="checkpoint .* not saved: .*No space") as warned:
        crf = ll.CRF("words").fit(X, y, callback=ll.Checkpoint(tmp_path / "model", 0))
    assert (len(warned), crf.converged_, os.listdir(tmp_path)) == (1, True, ["model"])
    assert ll.load(tmp_path / "model").objective_ == pytest.approx(crf.objective_)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_saves_when_stopped_and_resumes(
    write, tmp_path, monkeypatch, capsys, request, number
):
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    X, y = helpers.sentences(20)
    text = "".join("".join(map("{} {}\n".format, *pair)) + "\n" for pair in zip(X, y, strict=True))
    path, record = str(tmp_path / "model"), Monitor.record
    command = ["train", "crf", str(write(text)), "-o", path]

    def interrupted(self, *arguments):
        if len(self.history) == 2:
            assert signal.getsignal(number) != signal.SIG_DFL  # which would end the tests
            signal.raise_signal(number)
        record(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "record", interrupted)
        assert main([*command, "--l2", "0.5"]) == 130
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert "saved the best model so far" in capsys.readouterr().err
    assert main(["predict", path, command[2]]) == 0
    assert main([*command, "--resume", path, "--checkpoint", "0"]) == 0
    whole = ll.CRF("words", l2=0.5).fit(X, y)
    assert ll.load(path).objective_ == pytest.approx(whole.objective_, rel=1e-4)
    assert main(["train", "hmm", *command[2:], "--resume", path]) == 2
