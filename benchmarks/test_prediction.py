"""Prediction in a batch, and one short call at a time, as a service makes it.

In each round both sides get a model that has just been opened, and new strings.
"""

import pickle
from functools import cache, partial

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import loglin_core as ll
from benchmarks import jobs, peers, test_hmm
from benchmarks.jobs import CRF, attribute_lists
from benchmarks.measuring import first_calls, on_fresh, running_on, timed
from benchmarks.results import duration
from loglin_core.metrics import label_report


@cache
def chunker(templates):
    path, data = (
        peers.scratch() / f"{templates}.loglin",
        jobs.chunking if templates else attribute_lists,
    )
    CRF(templates).fit(*data()).save(path)
    return path


@cache
def crfsuite_tags(raw):
    """It takes one sentence a call in any case."""
    peers.crfsuite_lbfgs()

    def tag(tagger, X):
        return [tagger.tag(jobs.chunking_attributes(x) if raw else x) for x in X]

    X = (jobs.chunking if raw else attribute_lists)("test")[0]
    return first_calls(lambda: on_fresh(tag, peers.crfsuite_tagger(), X), 5)


def one_at_a_time(model, X):
    return [model.predict([x])[0] for x in X]


def agrees_with(run, least=0.999):
    def judge(labels):
        agreed = label_report(run.result, labels).micro["f1"]
        assert agreed > least
        return f"{agreed:.2%} of labels agree"

    return judge


@pytest.mark.parametrize(
    ("job", "templates", "predict", "target", "cores"),
    [
        ("Tagging raw tokens", "chunking", ll.CRF.predict, 150, 2),
        ("Tagging raw tokens, one sentence a call", "chunking", one_at_a_time, 30, 1),
        ("Tagging attribute lists", None, ll.CRF.predict, 6, 2),
    ],
    ids=["raw tokens", "one sentence", "attribute lists"],
)
def test_tagging(race, job, templates, predict, target, cores):
    X = (jobs.chunking if templates else attribute_lists)("test")[0]
    run, path = crfsuite_tags(bool(templates)), chunker(templates)
    peer = "Python and CRFsuite" if templates else "CRFsuite", run

    def prepare():
        return on_fresh(predict, ll.load(path), X)

    race(job, peer, prepare, target, agrees_with(run), cores, rounds=15 if templates else 5)


def test_classifying_one_row_a_call(race, tmp_path):
    X, y = jobs.ppattach()
    rows, vectorizer = jobs.ppattach("test")[0], DictVectorizer().fit(X)
    peer = LogisticRegression(solver="newton-cg", tol=1e-7).fit(vectorizer.transform(X), y)
    stored = pickle.dumps((vectorizer, peer))
    ll.LogisticRegression().fit(X, y).save(tmp_path / "model")

    def theirs(vectorizer, model, rows):
        return [model.predict(vectorizer.transform([row]))[0] for row in rows]

    def judge(classes):
        agreed = np.mean(np.array(classes) == run.result)
        assert agreed > 0.999
        return f"{agreed:.2%} of classes agree"

    def prepare():
        return on_fresh(one_at_a_time, ll.load(tmp_path / "model"), rows)

    run = first_calls(lambda: on_fresh(theirs, *pickle.loads(stored), rows), 3)
    race("Classifying ppattach, one row a call", ("scikit-learn", run), prepare, 1, judge, 1, 9)


def test_decoding_one_sentence_a_call(race):
    X, tables, peer, _ = test_hmm.start(17)
    X = X[:2000]

    def theirs(X):
        return [peer.predict(np.array(x)[:, None]) for x in X]

    def judge(best):
        assert (np.concatenate(best) == np.concatenate(run.result)).mean() > 0.9999

    def prepare():
        return partial(one_at_a_time, ll.HMM.from_tables(*tables), X)

    run = first_calls(lambda: partial(theirs, X))
    race("Viterbi with 17 states, one sentence a call", ("hmmlearn", run), prepare, 1, judge, 1, 9)


@pytest.mark.parametrize("after", ["fit", "load"])
def test_the_first_prediction_against_the_second(note, after):
    X, turns = jobs.chunking("test")[0], []
    with running_on(2):
        for _ in range(3 if after == "fit" else 15):
            if after == "fit":
                crf = CRF("chunking").fit(*jobs.chunking())
            else:
                crf = ll.load(chunker("chunking"))
            (first, labels), (second, again) = (timed(on_fresh(crf.predict, X)) for _ in range(2))
            assert labels == again
            turns.append((first / second, first, second))
    ratio, first, second = np.median(turns, axis=0)
    text = f"{ratio:.2f} times: {duration(first)} against {duration(second)}"
    note(f"The first `predict` after `{after}`, against the second", text, ratio, at_most=1.5)
