"""The stand-ins beside python-crfsuite, on the same model files and items."""

import probablepeople
import pycrfsuite
import pytest
import usaddress

from benchmarks import jobs
from benchmarks.measuring import first_calls, measured, on_fresh
from loglin_core.compat import pycrfsuite as stand_in
from tests.crfsuite import opened, train

CALLS = 5000


def address():
    tokens = usaddress.tokenize("123 Main St. Suite 100 Chicago, IL 60601")
    return usaddress.MODEL_PATH, usaddress.tokens2features(tokens)


def name():
    path = f"{probablepeople.__path__[0]}/{probablepeople.MODEL_FILES['generic']}"
    return path, probablepeople.tokens2features(probablepeople.tokenize("Mr George Bluth II"))


def attribute_strings():
    """Return three tokens of an address, without the attributes of their neighbours."""
    path, items = address()
    rows = pycrfsuite.ItemSequence(items[:3]).items()
    return path, [[k for k in row if row[k] and not k.startswith(("next", "prev"))] for row in rows]


@pytest.mark.parametrize("job", [address, name, attribute_strings])
def test_one_short_tag(job, race):
    path, x = job()

    def calls(package):
        tag = opened(package, path).tag
        return on_fresh(lambda X: list(map(tag, X))[-1], [x] * CALLS)

    def judge(labels):
        assert labels == run.result

    run = first_calls(lambda: calls(pycrfsuite), 7)
    title = f"{CALLS:,} calls of `Tagger.tag`, {job.__name__.replace('_', ' ')}"
    race(title, ("python-crfsuite", run), lambda: calls(stand_in), 2, judge, cores=1, rounds=7)


def test_training(race, tmp_path):
    X, y = (part[:2000] for part in jobs.chunking())
    X = [jobs.chunking_attributes(x) for x in X]

    def loss(package, X, y):
        return train(package, tmp_path / "model", X, y).logparser.last_iteration["loss"]

    def judge(ours):
        assert ours == pytest.approx(run.result, rel=1e-4)

    run, job = measured(on_fresh(loss, pycrfsuite, X, y)), "`Trainer`, 2,000 chunking sentences"
    race(job, ("python-crfsuite", run), lambda: on_fresh(loss, stand_in, X, y), 1, judge)
