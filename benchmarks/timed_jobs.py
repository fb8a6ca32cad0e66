"""Our side of the kernels', CRF's and HMM's benchmarks, for comparing two builds.

Run as a program, it times one call for each line of its input, which names a job or is empty for
the last job again. It answers with the seconds and a checksum of the result.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np

import loglin_core as ll
from benchmarks import jobs, test_crf, test_hmm, test_limits
from benchmarks.jobs import CRF, attribute_lists
from benchmarks.measuring import iteration_seconds


def fit(model, data, n=None):
    return partial(model.fit, *(part[:n] for part in data()))


def words(data, n=None, l2=1):
    X, y = (part[:n] for part in data("train"))
    return partial(CRF(l2=l2, transition_pairs="all").fit, list(map(jobs.word_attributes, X)), y)


def raw_file():
    path = jobs.folder() / "conll2000" / "train.txt.gz"
    return lambda: CRF("chunking").fit(*ll.formats.read_conll(path))


def tagging(templates, data):
    return partial(CRF(templates).fit(*data("train")).predict, data("test")[0])


def one_pass(data, precision):
    objective = CRF(n_threads=1).objective(*data())
    weights = np.random.default_rng(0).normal(0, 0.1, objective.n_weights)
    return partial(objective.value_and_gradient, weights, precision)


def dense_values():
    y = jobs.chunking()[1][:1000]
    random = np.random.default_rng(0)
    X = [random.normal(size=(len(labels), 300)) for labels in y]
    return partial(CRF(solver="lbfgs", max_iter=20).fit, X, y)


def hmm(n, method):
    X, tables = test_hmm.start(n)[:2]
    options = {"warm_start": True, "max_iter": 8, "tol": 0, "n_threads": 1}
    if method == "fit":
        return lambda: ll.HMM.from_tables(*tables).set_params(**options).fit(X)
    return partial(ll.HMM.from_tables(*tables).set_params(**options).predict, X)


def inside_outside():
    model, X, _ = jobs.dense_grammar(64)
    return partial(model.set_params(warm_start=True, max_iter=1).fit, X)


def logsumexp(*shape):
    return partial(ll.kernels.logsumexp, np.random.default_rng(0).normal(0, 5, shape))


# Each makes the call to time. Of a job that is named "iteration", only the median one counts.
JOBS = {
    **{name: lambda make=make: make()[0] for name, make in test_limits.KERNELS.items()},
    # This replaces that of test_limits, whose internal names an earlier build may lack.
    "Inside-outside, dense, 64 sentences": inside_outside,
    "logsumexp, 100,000 rows of 20": partial(logsumexp, 100_000, 20),
    "logsumexp, 2,000 rows of 1,000": partial(logsumexp, 2000, 1000),
    "Chunking, from the raw file": raw_file,
    "Chunking, auto": partial(fit, CRF(), attribute_lists),
    "Chunking, lbfgs": partial(fit, CRF(solver="lbfgs"), attribute_lists),
    "Chunking with l1": partial(fit, CRF(l1=0.1, l2=0.1, tol=3e-4), attribute_lists),
    "Tagging attribute lists": partial(tagging, None, attribute_lists),
    "Tagging raw tokens": partial(tagging, "chunking", jobs.chunking),
    **{
        f"A {precision}-precision pass, {n} labels": partial(one_pass, data, precision)
        for n, data in ((22, attribute_lists), (200, test_crf.many_labels))
        for precision in ("single", "double")
    },
    "An iteration with 300 dense values": dense_values,
    "Spanish entities": partial(words, jobs.spanish),
    "English UPOS": partial(words, jobs.english),
    "Penn tags, 1,000 sentences": partial(words, test_crf.parts_of_speech, 1000, 0.01),
    "Spanish entities, 2,000 sentences": partial(words, jobs.spanish, 2000, 10),
    "English UPOS, 10 sentences": partial(words, jobs.english, 10),
    **{f"A Baum-Welch iteration, {n} states": partial(hmm, n, "fit") for n in (17, 45)},
    **{f"Viterbi, {n} states": partial(hmm, n, "predict") for n in (17, 45)},
    "Newsgroups": lambda: partial(ll.LogisticRegression(C=10).fit, *jobs.newsgroups()[0]),
}


def checksum(result):
    if hasattr(result, "objective_"):
        return result.objective_
    if isinstance(result, list):  # of labels
        return sum(labels[t] == labels[t - 1] for labels in result for t in range(1, len(labels)))
    return np.abs(np.asarray(result[0] if isinstance(result, tuple) else result, float)).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", ll.ConvergenceWarning)
    for line in sys.stdin:
        if name := line.strip():
            call, per_iteration = JOBS[name](), "iteration" in name
        began = time.perf_counter()
        result = call()
        seconds = iteration_seconds(result) if per_iteration else time.perf_counter() - began
        print(seconds, checksum(result), flush=True)
        del result
