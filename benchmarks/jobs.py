"""The data of each job, and ways to time a peer and to weigh a process."""

import gzip
import statistics
import subprocess
import sys
import time
from functools import cache

import numpy as np

import loglin_core as ll
from loglin_core.formats import read_conll, read_conllu, read_csv, read_libsvm
from tests.real_data import folder

_CHUNKING = [
    *([(0, i)] for i in range(-2, 3)),
    *([(0, i), (0, i + 1)] for i in (-1, 0)),
    *([(1, i + k) for k in range(size)] for size in (1, 2, 3) for i in range(-2, 4 - size)),
]
_NAMES = ["|".join(f"{'wp'[column]}[{i}]" for column, i in each) + "=" for each in _CHUNKING]


def timed(call, rounds=1):
    """Give the median seconds of a call, and its result."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def iteration_seconds(model):
    return statistics.median(np.diff([record["seconds"] for record in model.history_]))


def ratio(theirs, ours, target):
    return f"{theirs:.4g} s against our {ours:.4g} s, {theirs / ours:.2f}x (target {target}x)"


def peak_megabytes(code):
    """Give the peak resident memory of a new process that runs some code, on Linux."""
    report = "\nprint(next(s for s in open('/proc/self/status') if 'VmHWM' in s).split()[1])"
    done = subprocess.run([sys.executable, "-c", code + report], capture_output=True, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


@cache
def chunking(part="train"):
    return read_conll(folder() / "conll2000" / f"{part}.txt.gz")


def chunking_attributes(sentence):
    """Make the attributes of the "chunking" preset in plain Python, as CRFsuite's users do."""
    n = len(sentence)
    items = [
        [
            name + "|".join([sentence[t + i][column] for column, i in template])
            for name, template in zip(_NAMES, _CHUNKING, strict=True)
            if t + template[0][1] >= 0 and t + template[-1][1] < n
        ]
        for t in range(n)
    ]
    items[0].append("first")
    items[-1].append("last")
    return items


@cache
def english(part="train"):
    X, y = read_conllu(folder() / "ud-ewt" / f"en_ewt-ud-{part}.conllu.gz")
    return [[word for (word,) in x] for x in X], y


def spanish(part):
    return read_conll(folder() / "conll2002" / f"esp.{part}.gz")


@cache
def posts(part="train"):
    return read_csv(folder() / "newsgroups" / f"{part}.tsv.gz", label=0, text=1)


@cache
def newsgroups():
    """Give the training and the test matrix, each with its labels."""
    features = ll.TextFeatures().fit(posts()[0])
    parts = (posts(part) for part in ("train", "test"))
    return [(features.transform(X).sorted_indices(), np.array(y)) for X, y in parts]


@cache
def a9a():
    return read_libsvm(folder() / "a9a" / "a9a.gz")


@cache
def ppattach():
    with gzip.open(folder() / "ppattach" / "training.gz", "rt") as file:
        rows = [line.split() for line in file]
    names = ("verb", "noun1", "preposition", "noun2")
    return [dict(zip(names, row[1:5], strict=True)) for row in rows], [row[5] for row in rows]
