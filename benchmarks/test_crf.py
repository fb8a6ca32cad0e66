from collections import Counter
from functools import cache, partial

import numpy as np
import pycrfsuite
import pytest

import loglin_core as ll
from benchmarks import jobs, peers
from benchmarks.jobs import CRF, attribute_lists
from benchmarks.measuring import (
    first_calls,
    iteration_seconds,
    measured,
    on_fresh,
    peak_megabytes,
    running_on,
    timed,
)
from loglin_core.metrics import span_f1
from tests.helpers import hide
from tests.real_data import folder


def crfsuite(X, y, **parameters):
    """Append and train; return the log."""
    trainer = pycrfsuite.Trainer(verbose=False, params=parameters)
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train("")
    return trainer.logparser


def an_iteration(X, y, n, **parameters):
    """Return CRFsuite's Run with the seconds of one. Those that evaluate twice are left out."""
    run = measured(partial(crfsuite, X, y, max_iterations=n, **parameters))
    times = [
        record["time"] for record in run.result.iterations[1:] if record["linesearch_trials"] == 1
    ]
    return run._replace(seconds=np.median(times))


def as_close_as(log):
    def judge(crf):
        theirs = log.last_iteration["loss"]
        assert len(crf.weights_) == log.featgen_num_features
        assert crf.objective_ <= theirs * (1 + 1e-5)
        return f"objective {theirs:.2f}; {crf.objective_:.2f}"

    return judge


@pytest.mark.parametrize(
    ("solver", "target", "rounds"), [("auto", 30, 3), ("lbfgs", 12, 1)], ids=["auto", "lbfgs"]
)
def test_training(race, solver, target, rounds):
    def prepare():
        return on_fresh(CRF(solver=solver).fit, *attribute_lists())

    run = peers.crfsuite_lbfgs()[1]
    job, judge = f"Chunking, `{solver}`", as_close_as(run.result)
    crf = race(job, ("CRFsuite", run), prepare, target, judge, rounds=rounds).result
    assert crf.objective_ <= 13139.41


def test_training_with_l1(race):
    def prepare():
        return on_fresh(CRF(l1=0.1, l2=0.1, tol=3e-4).fit, *attribute_lists())

    theirs = partial(crfsuite, c1=0.1, c2=0.1, max_iterations=400)
    run = measured(on_fresh(theirs, *attribute_lists()))
    race("Chunking with `l1`", ("CRFsuite", run), prepare, 20, as_close_as(run.result))


def many_labels():
    """Return 1,500 sentences with the commonest pairs of a chunk and a part of speech as labels."""
    X, y = jobs.chunking()
    pairs = [[f"{a} {b[1]}" for a, b in zip(*both, strict=True)] for both in zip(y, X, strict=True)]
    common = dict(Counter(label for labels in pairs[:1500] for label in labels).most_common(199))
    y = [[label if label in common else "other" for label in labels] for labels in pairs[:1500]]
    assert len({label for labels in y for label in labels}) == 200
    return attribute_lists()[0][:1500], y


@pytest.mark.parametrize("precision", ["single", "double"])
@pytest.mark.parametrize(("data", "target", "n"), [(attribute_lists, 18, 16), (many_labels, 10, 4)])
def test_one_pass(race, data, target, n, precision):
    X, y = data()
    crf = CRF().fit(X, y)

    def judge(result):
        error = abs(result[0] / crf.objective_ - 1)
        assert error < (1e-6 if precision == "single" else 1e-12)
        return f"value within {error:.0e}" if precision == "single" else ""

    race(
        f"A {precision}-precision pass, {len(crf.classes_)} labels",
        ("A CRFsuite iteration", an_iteration(X, y, n)),
        lambda: partial(CRF().objective(X, y).value_and_gradient, crf.weights_, precision),
        target,
        judge,
        cores=1,
        rounds=4 * n + 1,
        again=False,
    )


@pytest.mark.parametrize("precision", ["single", "double"])
def test_a_pass_on_two_threads(note, precision):
    """Passes follow each other as in training, since a core that has slept is slow to wake."""
    w = CRF().fit(*attribute_lists()).weights_
    objectives = [CRF(n_threads=n).objective(*attribute_lists()) for n in (1, 2)]
    calls = [partial(objective.value_and_gradient, w, precision) for objective in objectives]
    assert calls[0]()[0] == pytest.approx(calls[1]()[0], 1e-9)
    one, two = np.median([[timed(call, 15)[0] for call in calls] for _ in range(9)], axis=0)
    job, gain = f"A {precision}-precision pass, two threads against one", one / two
    note(job, f"{gain:.2f} times as fast", gain, at_least=1.7)


def test_dense_values(race):
    """Each word of the first 1,000 sentences has 300 random values, of both signs."""
    sentences, y = (part[:1000] for part in jobs.chunking())
    vector = cache(lambda word: np.random.default_rng(list(word.encode())).normal(size=300))
    X = [np.array([vector(word) for word, _ in x]) for x in sentences]
    dicts = [[dict(zip(map(str, range(300)), row, strict=True)) for row in x.tolist()] for x in X]
    # CRFsuite drops features whose values sum to less than `minfreq`, but our model keeps them.
    run = an_iteration(dicts, y, 10, **{"feature.minfreq": -1e30})

    def judge(crf):
        assert len(crf.weights_) == run.result.featgen_num_features

    fit, job = partial(CRF(solver="lbfgs").fit, X, y), "An iteration with 300 dense values"
    race(
        job,
        ("CRFsuite", run),
        lambda: fit,
        50,
        judge,
        rounds=1,
        part=lambda r: iteration_seconds(r.result),
    )


def parts_of_speech(part):
    X, _ = jobs.chunking(part)
    return [[word for word, _ in x] for x in X], [[tag for _, tag in x] for x in X]


@pytest.mark.parametrize(
    ("job", "data", "n", "l2"),
    [
        ("Spanish entities", jobs.spanish, None, 1),
        ("English UPOS", jobs.english, None, 1),
        ("Penn tags, 1,000 sentences, `l2=0.01`", parts_of_speech, 1000, 0.01),
        ("Spanish entities, 2,000 sentences, `l2=10`", jobs.spanish, 2000, 10),
        ("English UPOS, 10 sentences", jobs.english, 10, 1),
    ],
)
def test_other_taggers(race, job, data, n, l2):
    words, y = (part[:n] for part in data("train"))
    X, rounds = list(map(jobs.word_attributes, words)), 21 if n == 10 else 1
    theirs = partial(crfsuite, c2=l2, **{"feature.possible_transitions": True})
    run = first_calls(partial(on_fresh, theirs, X, y), rounds)

    def prepare():
        return on_fresh(CRF(l2=l2, transition_pairs="all").fit, X, y)

    race(job, ("CRFsuite", run), prepare, 1, as_close_as(run.result), rounds=rounds)


def test_memory_of_the_command(note, tmp_path):
    path = str(folder() / "conll2000" / "train.txt.gz")
    arguments = ["train", "crf", path, "--templates", "chunking", "-o", str(tmp_path / "model")]
    with running_on(2):
        peak = peak_megabytes(f"from loglin_core.cli import main\nassert not main({arguments})")
    note("`loglin train crf` on chunking, peak memory", f"{peak:.0f} MB", peak, 350, unit="MB")


def test_quality_from_words_alone(note):
    X, y = jobs.spanish("test")
    f1 = span_f1(y, ll.CRF("words").fit(*jobs.spanish()).predict(X))
    accuracy = ll.CRF("words").fit(*jobs.english()).score(*jobs.english("test"))
    note('Spanish entities, span F1 of `CRF("words")`', f"{f1:.4f}", f1, at_least=0.7942)
    note('English UPOS, accuracy of `CRF("words")`', f"{accuracy:.4f}", accuracy, at_least=0.9441)


def test_quality_of_the_chain_family(note):
    (X, y), (X_test, y_test), scores = jobs.chunking(), jobs.chunking("test"), {}
    runs = {
        f"`{kind.__name__}`": (kind, y)
        for kind in (ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM)
    }
    for name, (kind, labels) in (
        runs | {"`CRF` with half the labels hidden": (ll.CRF, hide(y, 0.5))}
    ).items():
        seconds, model = timed(partial(kind("chunking").fit, X, labels))
        scores[name] = span_f1(y_test, model.predict(X_test))
        note(f"Chunking, span F1 of {name}", f"{scores[name]:.4f} in {seconds:.1f} s")
    assert min(scores.values()) > scores["`CRF`"] - 0.015
