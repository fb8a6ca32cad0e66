"""Runs the slow peers. What several benchmarks need is run once in a session."""

import atexit
import os
import shutil
import tempfile
import time
from collections import Counter
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path

import pycrfsuite
import pytest

from benchmarks import jobs
from benchmarks.measuring import fresh, measured, program, running_on
from loglin_core.metrics import span_f1
from tests.peers import last_columns

GOOD_F1 = 0.935
PASSES = (3, 4, 6, 8, 10, 13, 17, 25)


@cache
def scratch():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def together(first, second):
    """Return the Run of two steps, of which the second needs what the first has made."""
    return second._replace(
        seconds=first.seconds + second.seconds, megabytes=first.megabytes + second.megabytes
    )


def crfsuite_tagger(algorithm="lbfgs"):
    tagger = pycrfsuite.Tagger()
    tagger.open(str(scratch() / algorithm))
    return tagger


@cache
def _chunking_trainer():
    """Return the Run of filling a Trainer from raw tokens, and the seconds of Python's features.

    Each sentence's attributes are appended at once, which is quicker than keeping them all.
    """
    (X, y), trainer, seconds = fresh(jobs.chunking()), pycrfsuite.Trainer(verbose=False), []

    def fill():
        for x, labels in zip(X, y, strict=True):
            began = time.perf_counter()
            attributes = jobs.chunking_attributes(x)
            seconds.append(time.perf_counter() - began)
            trainer.append(attributes, labels)
        return trainer

    return measured(fill), sum(seconds)


def _train(algorithm, **parameters):
    """Return the Run from raw tokens to a chunker's file, whose result is the log."""
    filling = _chunking_trainer()[0]
    trainer = filling.result
    trainer.select(algorithm)
    trainer.set_params(parameters)
    training = measured(partial(trainer.train, str(scratch() / algorithm)))
    return together(filling, training._replace(result=trainer.logparser))


@cache
def crfsuite_lbfgs():
    """Return its Run on chunking with Python's features counted, and without."""
    run = _train("lbfgs")
    return run, run._replace(seconds=run.seconds - _chunking_trainer()[1])


@cache
def crfsuite_online():
    """Return each online algorithm's Run with the fewest PASSES that reach GOOD_F1.

    The result is the passes and the F1. The search looks at the test set and is not counted, both
    of which favour the peer. It gives up on an algorithm at one and a half times the best time.
    """
    X, y = jobs.chunking("test")
    items = [pycrfsuite.ItemSequence(jobs.chunking_attributes(x)) for x in X]
    runs, best = {}, float("inf")
    for algorithm in ("ap", "pa", "l2sgd"):
        for passes in PASSES:
            run = _train(algorithm, max_iterations=passes)
            f1 = span_f1(y, list(map(crfsuite_tagger(algorithm).tag, items)))
            runs[algorithm] = run._replace(result=(passes, f1))
            if f1 >= GOOD_F1:
                best = min(best, run.seconds)
            if f1 >= GOOD_F1 or run.seconds > 1.5 * best:
                break
    return runs


@cache
def marmot(treebank):
    """Return the Runs of MarMoT's training at its defaults, and of its tagging of the test set.

    The second holds its labels. From its time is taken that of a process that tags one sentence.
    """
    if not (jar := os.environ.get("LOGLIN_MARMOT")):
        pytest.skip("needs LOGLIN_MARMOT")
    train, test = (jobs.morphology(treebank, part) for part in ("train", "test"))
    folder = Path(tempfile.mkdtemp(dir=scratch()))

    def columns(name, X, y):
        with open(folder / name, "w", encoding="utf-8") as file:
            for words, labels in zip(X, y, strict=True):
                for word, label in zip(words, labels, strict=True):
                    upos, _, feats = label.partition("|")
                    print("_".join(word.split()), upos, feats or "_", sep="\t", file=file)
                print(file=file)
        return f"form-index=0,tag-index=1,morph-index=2,{folder / name}"

    def command(name, *arguments):
        java = ["java", "-Dfile.encoding=UTF-8", "-cp", jar, f"marmot.morph.cmd.{name}"]
        return [*java, "-model-file", folder / "marmot", *arguments]

    def tag(X, y):
        files = "-test-file", columns("test", X, y), "-pred-file", answers
        return program(command("Annotator", *files))

    answers = folder / "answers"
    with running_on(1):
        run = program(command("Trainer", "-train-file", columns("train", *train)))
        loading, tagging = tag(test[0][:1], test[1][:1]), tag(*test)
    labels = [
        [upos if feats == "_" else f"{upos}|{feats}" for upos, _, feats in rows]
        for rows in last_columns(answers.read_text(encoding="utf-8"), 3)
    ]
    return run, tagging._replace(seconds=tagging.seconds - loading.seconds, result=labels)


def marlin(sentences, n_clusters, folder):
    """Return the Run of MarLiN's clustering, once the bigrams are counted, with each word's class.

    It makes five passes, as its own example does. The first of its classes holds the sentence
    boundary alone, so it is given one more.
    """
    if not (binary := os.environ.get("LOGLIN_MARLIN")):
        pytest.skip("needs LOGLIN_MARLIN")
    words = ["<STOP>", *(word for word, _ in Counter(chain.from_iterable(sentences)).most_common())]
    numbers, rows = {word: k for k, word in enumerate(words)}, [Counter() for _ in words]
    for sentence in sentences:
        for before, after in pairwise([0, *map(numbers.get, sentence), 0]):
            rows[before][after] += 1
    lines = (" ".join(f"{k}:{n}" for k, n in row.items()) for row in rows)
    for name, text in (("words", words), ("bigrams", lines)):
        (folder / name).write_text("\n".join(text) + "\n", encoding="utf-8")
    files = (
        part for name in ("words", "bigrams", "output") for part in (f"--{name}", folder / name)
    )
    with running_on(1):
        run = program([binary, *files, "--c", n_clusters + 1, "--steps", 5, "--rand", 1, "--v", 0])
    found = (line.rpartition(" ") for line in (folder / "output").read_text("utf-8").splitlines())
    return run._replace(result={word: int(number) for word, _, number in found})
