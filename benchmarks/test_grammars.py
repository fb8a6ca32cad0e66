from functools import partial

import nltk
import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from benchmarks import jobs
from benchmarks.jobs import gum
from benchmarks.measuring import measured, on_fresh, timed
from loglin_core.structures.chart_batch import ChartBatch
from loglin_core.trees.tree import is_tag


def test_pcfg(benchmark, note):
    model, test = ll.PCFG(n_threads=2).fit(gum("train")), gum("test", 40)
    X = [tree.leaves() for tree in test]
    f1 = ll.metrics.bracket_f1(test, benchmark.pedantic(model.predict, (X,), rounds=3))
    rate = len(X) / benchmark.stats.stats.median
    note("`PCFG()`", f"F1 {f1:.4f}; {rate:.0f} sentences a second", f1, at_least=0.75)
    seconds, parses = timed(partial(model.predict, X, "brackets"))
    f1, rate = ll.metrics.bracket_f1(test, parses), len(X) / seconds
    note('`PCFG()` with `decoder="brackets"`', f"F1 {f1:.4f}; {rate:.0f} sentences a second")


def test_viterbi(race):
    def over_tags(tree):
        for node in list(filter(is_tag, tree.subtrees())):
            node.children = [node.label]
        return tree

    trees = list(map(over_tags, gum("train")))
    model = ll.PCFG(1, 2, alpha=0).fit(trees)
    X = [over_tags(tree).leaves() for tree in gum("test")]
    X = [next(x for x in X if len(x) == n) for n in range(10, 16)]
    peer = nltk.ViterbiParser(nltk.PCFG.fromstring(model.to_string()), max_time=None)
    run = measured(on_fresh(lambda X: [next(peer.parse(x)).prob() for x in X], X))
    race(
        "Parsing six sentences of 10 to 15 tags",
        ("NLTK", run),
        lambda: on_fresh(model.fit(trees).predict, X),
        10_000,
        lambda ours: assert_allclose(model.log_joint(X, ours), np.log(run.result), 1e-12),
        cores=1,
        rounds=9,
    )


def test_dense_inside_and_counts(race):
    torch, torch_struct = pytest.importorskip("torch"), pytest.importorskip("torch_struct")
    torch.set_num_threads(1)
    model, X, ids = jobs.dense_grammar(16)
    scores = model.state_.weighted.scores
    rules = torch.tensor(scores[: 30 * 90 * 90].reshape(1, 30, 90, 90), dtype=torch.float32)
    words = torch.tensor(scores[30 * 90 * 90 :].reshape(100, 60)[ids], dtype=torch.float32)
    roots = torch.tensor([[0.0] + [-1e5] * 29])

    def theirs():  # a sentence at a time, in single precision, which is its fastest
        parts = [part.clone().requires_grad_() for part in (words, rules, roots)]
        log_z = [torch_struct.CKY().sum((one[None], *parts[1:])) for one in parts[0]]
        sum(log_z).backward()
        return torch.cat(log_z).detach().numpy(), parts[1].grad.numpy().ravel()

    def prepare():
        weighted = jobs.dense_grammar(16)[0].state_.weighted
        return lambda: ChartBatch(weighted, X, 1).counts(np.ones(len(X)))

    def judge(ours):
        log_z, counts = run.result
        assert ours[0] == pytest.approx(log_z, 1e-5)
        assert_allclose(ours[1][: len(counts)], counts, 1e-3, 1e-7)

    run, job = measured(theirs, 3), "Dense inside and counts, 16 sentences"
    race(job, ("torch-struct", run), prepare, 20, judge, cores=1, rounds=15)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_quality_of_the_tree_crf(note):
    seconds, model = timed(partial(ll.TreeCRF(n_threads=2).fit, gum("train")))
    test = gum("test", 40)
    parsing, f1 = timed(partial(model.score, test))
    other = ll.metrics.bracket_f1(test, model.predict(test, "brackets"))
    text = f"F1 {f1:.4f}; {len(test) / parsing:.0f} sentences a second"
    note("`TreeCRF()`", f"{text}; {model.n_iter_} epochs in {seconds:.0f} s", f1, at_least=0.8)
    note('`TreeCRF()` with `decoder="brackets"`', f"F1 {other:.4f}")
