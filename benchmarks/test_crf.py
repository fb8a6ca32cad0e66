import time
from functools import cache, partial

import numpy as np
import pycrfsuite
import pytest

import loglin_core as ll
from benchmarks import jobs
from loglin_core.metrics import span_f1
from tests.helpers import CRFSUITE_MODEL, hide
from tests.real_data import folder

CRF = partial(ll.CRF, **CRFSUITE_MODEL, n_threads=2)


@cache
def attribute_lists(part="train"):
    X, y = jobs.chunking(part)
    return [jobs.chunking_attributes(x) for x in X], y


def crfsuite(X, y, path="", trainer=None, **parameters):
    """Append and train; give the log."""
    trainer = trainer or pycrfsuite.Trainer(verbose=False)
    trainer.set_params(parameters)
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train(path)
    return trainer.logparser


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    path, tagger = str(tmp_path_factory.mktemp("peer") / "model"), pycrfsuite.Tagger()
    seconds, log = jobs.timed(partial(crfsuite, *attribute_lists(), path))
    tagger.open(path)
    return seconds, log, tagger


@pytest.mark.parametrize(("solver", "target"), [("lbfgs", 8), ("auto", 30)])
def test_training(race, note, peer, solver, target):
    seconds, log, _ = peer
    crf = race(
        f"chunking, {solver}", seconds, partial(CRF(solver=solver).fit, *attribute_lists()), target
    )
    X, y = attribute_lists("test")
    f1, theirs = span_f1(y, crf.predict(X)), log.last_iteration["loss"]
    note(
        "  result",
        f"objective {crf.objective_:.3f} (peer {theirs:.3f}), {crf.n_iter_} steps, F1 {f1:.4f}",
    )
    assert len(crf.weights_) == log.featgen_num_features == 452_755
    assert crf.objective_ <= 13139.41


@pytest.mark.parametrize("raw", [False, True], ids=["attribute lists", "raw tokens"])
def test_tagging(race, peer, raw):
    train, (X, _) = (
        jobs.chunking(part) if raw else attribute_lists(part) for part in ("train", "test")
    )
    crf, prepare = (
        CRF("chunking" if raw else None).fit(*train),
        jobs.chunking_attributes if raw else list,
    )
    seconds, theirs = jobs.timed(lambda: [peer[2].tag(prepare(x)) for x in X], 3)
    job = "tagging from " + ("raw tokens" if raw else "attribute lists")
    ours = race(job, seconds, partial(crf.predict, X), 40 if raw else 6, 21)
    assert ll.metrics.label_report(theirs, ours).micro["f1"] > 0.999


def seconds_side_by_side(X, y, calls, n_iterations, **parameters):
    """Give the median seconds of a CRFsuite iteration and of each call.

    The calls run between its iterations, so that both sides meet the same load on the machine.
    Iterations that evaluate the objective more than once are left out.
    """
    rounds, resumed = [], None

    class Pausing(pycrfsuite.Trainer):
        def message(self, text):
            nonlocal resumed
            if self.logparser.feed(text) == "iteration":
                if resumed and self.logparser.last_iteration["linesearch_trials"] == 1:
                    theirs = time.perf_counter() - resumed
                    rounds.append([theirs, *(jobs.timed(call, 3)[0] for call in calls)])
                resumed = time.perf_counter()

    crfsuite(X, y, trainer=Pausing(verbose=False), max_iterations=n_iterations, **parameters)
    return np.median(rounds, axis=0)


def test_one_pass(note):
    objectives = [CRF(n_threads=n).objective(*attribute_lists()) for n in (1, 2)]
    w = CRF().fit(*attribute_lists()).weights_
    calls = [partial(each.value_and_gradient, w) for each in objectives]
    assert calls[0]()[0] == pytest.approx(calls[1]()[0], 1e-12)
    theirs, one = seconds_side_by_side(*attribute_lists(), calls[:1], 40)
    note("one pass, one thread", jobs.ratio(theirs, one, 10))
    # Passes follow each other as in training, since a core that has slept is slow to wake.
    one, two = np.median([[jobs.timed(call, 15)[0] for call in calls] for _ in range(9)], axis=0)
    note("one pass, two threads against one", jobs.ratio(one, two, 1.7))


def test_training_with_l1(race, note):
    seconds, log = jobs.timed(
        partial(crfsuite, *attribute_lists(), c1=0.1, c2=0.1, max_iterations=400)
    )
    crf = race(
        "chunking, l1", seconds, partial(CRF(l1=0.1, l2=0.1, tol=3e-4).fit, *attribute_lists()), 20
    )
    X, y = attribute_lists("test")
    note(
        "  result",
        f"objective {crf.objective_:.2f} (peer {log.last_iteration['loss']:.2f}), "
        f"{np.count_nonzero(crf.weights_)} weights not zero, F1 {span_f1(y, crf.predict(X)):.4f}",
    )
    assert crf.objective_ <= 6503


def test_dense_values(note):
    """Each word of the first 1,000 sentences has 300 random values, of both signs."""
    sentences, y = (each[:1000] for each in jobs.chunking())
    vector = cache(lambda word: np.random.default_rng(list(word.encode())).normal(size=300))
    X = [np.array([vector(word) for word, _ in x]) for x in sentences]
    dicts = [[dict(zip(map(str, range(300)), row, strict=True)) for row in x.tolist()] for x in X]
    # CRFsuite drops features whose values sum to less than `minfreq`, so this gives it our model.
    (theirs,) = seconds_side_by_side(dicts, y, [], 10, **{"feature.minfreq": -1e30})
    crf = CRF(solver="lbfgs").fit(X, y)
    ours = jobs.iteration_seconds(crf)
    note("300 dense values, an iteration", jobs.ratio(theirs, ours, 50))
    assert len(crf.state_weights_) == 300 * len(crf.classes_)


def test_memory_of_the_command(note, tmp_path):
    path = str(folder() / "conll2000" / "train.txt.gz")
    arguments = ["train", "crf", path, "--templates", "chunking", "-o", str(tmp_path / "model")]
    peak = jobs.peak_megabytes(f"from loglin_core.cli import main\nassert not main({arguments})")
    note("loglin train crf", f"peak {peak:.0f} MB (target 350 MB)")


def test_quality_from_words_alone(note):
    X, y = jobs.spanish("testb")
    f1 = span_f1(y, ll.CRF("words").fit(*jobs.spanish("train")).predict(X))
    accuracy = ll.CRF("words").fit(*jobs.english()).score(*jobs.english("test"))
    note("CRF('words')", f"Spanish entities F1 {f1:.4f}, English UPOS {accuracy:.4f}")
    assert f1 >= 0.7942
    assert accuracy >= 0.9441


def test_quality_of_the_chain_family(note):
    (X, y), (X_test, y_test), scores = jobs.chunking(), jobs.chunking("test"), {}
    runs = {
        kind.__name__: (kind, y)
        for kind in (ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM)
    }
    for name, (kind, labels) in (
        runs | {"CRF, half the labels hidden": (ll.CRF, hide(y, 0.5))}
    ).items():
        seconds, model = jobs.timed(partial(kind("chunking").fit, X, labels))
        scores[name] = span_f1(y_test, model.predict(X_test))
        note(f"chunking, {name}", f"F1 {scores[name]:.4f} in {seconds:.1f} s")
    assert min(scores.values()) > scores["CRF"] - 0.015
