"""`PCFG(splits=4)` beside the Berkeley parser 1.7, whose jar LOGLIN_BERKELEY names.

In training, each side is a whole process on one core, which reads a file, trains and writes its
model. In parsing, the peer's time leaves out that of a process that parses one sentence, and ours
is the first call of a model that has just been loaded. Times are CPU seconds.
"""

import os
import sys
from functools import partial

import pytest

import loglin_core as ll
from benchmarks.jobs import gum
from benchmarks.measuring import cpu_seconds, on_fresh, program, running_on, timed
from benchmarks.peers import scratch

TRAIN = """
import sys
import loglin_core as ll
ll.PCFG(splits=4).fit(ll.formats.read_trees(sys.argv[1])).save(sys.argv[2])
"""


def written(name, lines):
    (path := scratch() / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def berkeley(jar, treebank, X):
    """Return the Runs of its training, at its defaults but for the rounds, and of its parsing."""
    grammar, answers = scratch() / "berkeley.gr", scratch() / "berkeley.trees"

    def run(name, *arguments):
        java = "java", "-Dfile.encoding=UTF-8", "-cp", jar, f"edu.berkeley.nlp.PCFGLA.{name}"
        return program([*java, *arguments])

    def parse(X):
        text = written("berkeley.txt", map(" ".join, X))
        return run("BerkeleyParser", "-gr", grammar, "-inputFile", text, "-outputFile", answers)

    with running_on(1):
        options = "-treebank", "SINGLEFILE", "-SMcycles", 4
        training = run("GrammarTrainer", "-path", treebank, "-out", grammar, *options)
        loading, parsing = parse(X[:1]), parse(X)
    parses = ll.formats.read_trees(answers)
    assert len(parses) == len(X)
    return training, parsing._replace(seconds=parsing.seconds - loading.seconds, result=parses)


def test_beside_the_berkeley_parser(compare, race, note):
    if not (jar := os.environ.get("LOGLIN_BERKELEY")):
        pytest.skip("needs LOGLIN_BERKELEY")
    treebank, test = written("train.trees", gum("train")), gum("test", 40)
    X, path = [tree.leaves() for tree in test], scratch() / "splits.loglin"
    training, parsing = berkeley(jar, treebank, X)
    with running_on(1):
        ours = program([sys.executable, "-c", TRAIN, treebank, path])
    peer = "Berkeley parser"
    f1 = partial(ll.metrics.bracket_f1, test)
    quality = f"F1 {f1(parsing.result):.4f}; {f1(ll.load(path).predict(X)):.4f}"
    compare("Training `PCFG(splits=4)`, in CPU time", (peer, training), [ours], 5, quality, cores=1)

    run = race(
        "Parsing with `PCFG(splits=4)`, in CPU time",
        (peer, parsing),
        lambda: on_fresh(ll.load(path).predict, X),
        10,
        lambda parses: f"F1 {f1(parsing.result):.4f}; {f1(parses):.4f}",
        cores=1,
        rounds=1,
        clock=cpu_seconds,
    )
    text = f"F1 {f1(run.result):.4f}; {len(X) / run.seconds:.0f} sentences a CPU second"
    note("`PCFG(splits=4)`", text, f1(run.result), at_least=0.84)
    other = f1(ll.load(path).predict(X, "brackets"))
    note('`PCFG(splits=4)` with `decoder="brackets"`', f"F1 {other:.4f}")


def test_what_each_round_gives(note):
    train, dev = gum("train"), gum("dev", 40)
    X, model, total = [tree.leaves() for tree in dev], ll.PCFG(warm_start=True, n_threads=1), 0
    for splits in range(3, 7):
        model.set_params(splits=splits)
        total += timed(partial(model.fit, train), clock=cpu_seconds)[0]
        seconds, parses = timed(partial(model.predict, X), clock=cpu_seconds)
        note(
            f"`PCFG(splits={splits})` on the development set",
            f"F1 {ll.metrics.bracket_f1(dev, parses):.4f}; {len(X) / seconds:.0f} sentences a CPU "
            f"second; {model.state_.sub_symbols.sizes.sum():,} sub-symbols after {total:.0f} s",
        )
