"""The preset "rich" with `l2="auto"`, and word clusters beside MarLiN (LOGLIN_MARLIN)."""

from functools import cache
from unicodedata import normalize

import numpy as np
import pytest
from sklearn.base import clone

import loglin_core as ll
from benchmarks import jobs, peers
from benchmarks.measuring import cpu_seconds, measured, running_on
from tests.models.chains.test_word_clusters import log_likelihood
from tests.real_data import folder

SPANS = {
    "Chunking": (jobs.chunking, 0.943),
    "Spanish entities, from the words": (jobs.spanish, 0.82),
    "`citations`": (jobs.citations, 0.975),
}


def novels():
    return folder() / "novels" / "train.txt.gz"


@cache
def clusters():
    return ll.WordClusters().fit(novels())


@pytest.fixture
def tuned(cliff):
    """Fit a model that chooses its penalty, and record what that costs beside one fit."""

    def tuned(job, model, X, y):
        with running_on(1):
            search = measured(lambda: model.fit(X, y), clock=cpu_seconds)
            once = measured(
                lambda: clone(model).set_params(l2=model.l2_).fit(X, y), clock=cpu_seconds
            )
        cliff(
            f'{job}, `l2="auto"` against one fit',
            search.seconds,
            once.seconds,
            5,
            f"l2={model.l2_:g}",
        )
        return model

    return tuned


@pytest.mark.parametrize("job", SPANS)
def test_spans(note, tuned, job):
    data, target = SPANS[job]
    (X, y), model = (
        data("test"),
        tuned(job, ll.CRF("rich", span_scheme="iobes", l2="auto"), *data()),
    )
    f1 = ll.metrics.span_f1(y, model.predict(X))
    note(f"{job}, span F1", f"{f1:.4f}", f1, at_least=target)


def test_parts_of_speech(note, tuned):
    job, train, test = "English UPOS with clusters", jobs.english(), jobs.english("test")
    model = tuned(job, ll.CRF("rich", l2="auto", clusters=clusters()), *train)
    ours = model.score(*test)
    note(f"{job}, accuracy", f"{ours:.4f}", ours, at_least=0.955)
    grid = [
        clone(model).set_params(l2=l2, tol=1e-3).fit(*train).score(*test)
        for l2 in np.logspace(-1.5, 0.5, 5)
    ]
    lost = 100 * (max(grid) - ours)
    note(
        f"{job}, what the best of five penalties gains on the test set",
        f"{lost:.2f} points",
        lost,
        at_most=0.1,
    )


def test_clusters_help_when_labels_are_few(note):
    X, y = (part[::12] for part in jobs.english())
    without, with_them = (
        ll.CRF("rich", l2="auto", clusters=given).fit(X, y).score(*jobs.english("test"))
        for given in (None, clusters())
    )
    gain = 100 * (with_them - without)
    text = f"{gain:.2f} points: {with_them:.4f} against {without:.4f}"
    note(
        "English UPOS from every twelfth sentence, the gain from clusters", text, gain, at_least=1.5
    )


def test_clustering(compare, tmp_path):
    """Our time includes reading the text and counting it, and MarLiN's does not."""
    sentences = [normalize("NFC", line).split() for line in ll.formats.Lines(novels())]
    theirs = peers.marlin(sentences, 500, tmp_path)
    with running_on(1):
        ours = measured(lambda: ll.WordClusters(500).fit(novels()), clock=cpu_seconds)
    its, our = (log_likelihood(sentences, c) for c in (theirs.result, ours.result.clusters_[500]))
    assert our >= its
    quality = f"log-likelihood {its:,.0f}; {our:,.0f}"
    compare(
        "500 clusters of `novels`, in CPU time", ("MarLiN", theirs), [ours], 4, quality, cores=1
    )
