from functools import partial

import nltk
import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from loglin_core.trees.treebank import is_tag, stripped
from tests import real_data


def gum(split, longest=np.inf):
    trees = ll.formats.read_trees(real_data.folder() / "gum" / f"{split}.trees.gz")
    return [stripped(tree) for tree in trees if len(tree.leaves()) <= longest]


def test_pcfg(benchmark, note):
    model, test = ll.PCFG(n_threads=2).fit(gum("train")), gum("test", 40)
    X = [tree.leaves() for tree in test]
    f1 = ll.metrics.bracket_f1(test, benchmark.pedantic(model.predict, (X,), rounds=3))
    note(
        "PCFG, gum", f"F1 {f1:.4f}, {len(X) / benchmark.stats.stats.median:.0f} sentences a second"
    )
    seconds, parses = jobs.timed(partial(model.predict, X, "brackets"))
    note(
        "PCFG by brackets",
        f"F1 {ll.metrics.bracket_f1(test, parses):.4f}, {len(X) / seconds:.0f} a second",
    )
    assert f1 >= 0.75


def test_viterbi(race):
    def over_tags(tree):
        for node in list(filter(is_tag, tree.subtrees())):
            node.children = [node.label]
        return tree

    model = ll.PCFG(1, 2, alpha=0, n_threads=1).fit(map(over_tags, gum("train")))
    X = [over_tags(tree).leaves() for tree in gum("test")]
    X = [next(x for x in X if len(x) == n) for n in range(10, 16)]
    peer = nltk.ViterbiParser(nltk.PCFG.fromstring(model.to_string()), max_time=None)
    seconds, theirs = jobs.timed(lambda: [next(peer.parse(x)).prob() for x in X])
    ours = race("Viterbi, 10 to 15 words", seconds, partial(model.predict, X), 10_000, 200)
    assert model.log_joint(X, ours) == pytest.approx(np.log(theirs), 1e-12)


def test_dense_inside_and_counts(race):
    torch, torch_struct = pytest.importorskip("torch"), pytest.importorskip("torch_struct")
    torch.set_num_threads(1)
    vocabulary = [f"w{k:02}" for k in range(100)]
    model = ll.PCFG.random(30, vocabulary, 60).set_params(n_threads=1)
    scores, ids = model._weighted().scores, np.random.default_rng(0).integers(100, size=(16, 20))
    rules = torch.tensor(scores[: 30 * 90 * 90].reshape(1, 30, 90, 90), dtype=torch.float32)
    words = torch.tensor(scores[30 * 90 * 90 :].reshape(100, 60)[ids], dtype=torch.float32)
    roots = torch.tensor([[0.0] + [-1e5] * 29])

    def theirs():  # a sentence at a time, in single precision, which is its fastest
        parts = [each.clone().requires_grad_() for each in (words, rules, roots)]
        log_z = [torch_struct.CKY().sum((one[None], *parts[1:])) for one in parts[0]]
        sum(log_z).backward()
        return torch.cat(log_z).detach().numpy(), parts[1].grad.numpy().ravel()

    seconds, (log_z, counts) = jobs.timed(theirs, 3)
    X = [[vocabulary[k] for k in row] for row in ids]
    ours = race("dense counts", seconds, lambda: model._batch(X).counts(np.ones(len(X))), 20, 15)
    assert ours[0] == pytest.approx(log_z, 1e-5)
    assert ours[1][: len(counts)] == pytest.approx(counts, 1e-3, 1e-7)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_tree_crf(note):
    seconds, model = jobs.timed(partial(ll.TreeCRF(n_threads=2).fit, gum("train")))
    test = gum("test", 40)
    parsing, f1 = jobs.timed(partial(model.score, test))
    other = ll.metrics.bracket_f1(test, model.predict(test, "brackets"))
    note(
        "TreeCRF, gum",
        f"F1 {f1:.4f} ({other:.4f} by brackets) after {seconds:.0f} s and {model.n_iter_} passes",
    )
    note("TreeCRF parsing and scoring", f"{len(test) / parsing:.0f} sentences a second")
    assert f1 >= 0.80
