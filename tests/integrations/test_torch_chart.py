"""The chart on tensors, against enumeration, finite differences, `ll.Chart` and torch-struct."""

from itertools import product

import pytest

import loglin_core as ll

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from loglin_core.integrations.torch import Chart  # noqa: E402

# Whole, padded on the left, with a hole, empty, and of one word.
MASK = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]).bool()
GRAMMAR = "S -> S S [0.5] | S T [2] | T [0.1] | 'a' [1]\nT -> S S S [0.7] | S [0.01] | 'a' [0.3]"
TREES = [
    "(S (NP (N cats)) (VP (V see) (NP (N dogs))))",
    "(S (NP (N cats) (N see)) (VP (V dogs)))",
    "(S (NP (N dogs)) (VP (V see)))",
]


def example(size=1.0):
    torch.manual_seed(0)
    scores = size * torch.randn(5, 5, 5, 2).double()
    scores[0, 1, 3] = scores[1, 1, 4, 0] = -torch.inf
    scores[:, 2, :3] = scores[1, 0] = torch.nan  # cells that do not count
    return scores.requires_grad_()


def bracketings(words):
    if len(words) == 1:
        yield [(words[0], words[0] + 1)]
    for k in range(1, len(words)):
        for left, right in product(bracketings(words[:k]), bracketings(words[k:])):
            yield [(words[0], words[-1] + 1), *left, *right]


def enumerated(scores, b):
    """Return the starts, ends and labels of every possible tree's nodes, and its score."""
    shapes = list(bracketings(MASK[b].nonzero().ravel().tolist()))
    labellings = list(product(range(2), repeat=len(shapes[0])))
    starts, ends = torch.tensor(shapes).repeat_interleave(len(labellings), 0).unbind(2)
    labels = torch.tensor(labellings).repeat(len(shapes), 1)
    totals = scores[b, starts, ends, labels].sum(1)
    return tuple(each[totals > -torch.inf] for each in (starts, ends, labels, totals))


def gradient(value, scores):
    return torch.autograd.grad(value, scores, retain_graph=True)[0]


@pytest.mark.parametrize("size", [1, 400])
def test_values_and_gradients_are_those_of_enumeration(size):
    chart, direction = Chart(scores := example(size), MASK), torch.randn(5, 5, 5, 2).double()
    trees, best = torch.full((2, 5, 5, 5), -100), torch.full((5, 5, 5), -1)
    expected, weights = torch.zeros(5, 5).double(), torch.tensor([2, -1, 0, 3, 0.5]).double()
    for b in (0, 1, 2, 4):
        starts, ends, labels, totals = enumerated(scores, b)
        logs, along = totals.log_softmax(0), direction[b, starts, ends, labels].sum(1)
        values = totals.logsumexp(0), -logs.exp() @ logs, logs.exp() @ along, logs[0], logs[-1]
        expected[:, b] = torch.stack(values)
        for tree, k in ((trees[0], 0), (trees[1], -1), (best, logs.argmax())):
            tree[b, starts[k], ends[k]] = labels[k]
    ours = [chart.log_partition(), chart.entropy(), (chart.marginals() * direction).sum((1, 2, 3))]
    ours = torch.stack([*ours, *chart.log_probability(trees)])
    assert_close(ours, expected)
    assert chart.best().equal(best)
    for value, reference in zip(ours @ weights, expected @ weights, strict=True):
        assert_close(gradient(value, scores), gradient(reference, scores))


def all_verbs(chart, trees):
    return chart.log_partition(), chart.entropy(), chart.marginals(), chart.log_probability(trees)


def test_gradcheck():
    trees = Chart(scores := example(), MASK).sample(2, 0)
    assert torch.autograd.gradcheck(lambda s: all_verbs(Chart(s, MASK), trees), scores)


@pytest.mark.parametrize("n_labels", [1, 9, 40])
def test_long_sentences_agree_with_torch_struct_in_each_precision_and_on_threads(n_labels):
    peer = pytest.importorskip("torch_struct")
    torch.manual_seed(0)
    scores, lengths = torch.randn(4, 23, 23, n_labels), torch.tensor([22, 9, 2, 17])
    wide, direction = scores.double().requires_grad_(), torch.randn(scores.shape)
    mask, spans = torch.arange(22) < lengths[:, None], wide[:, :-1, 1:]
    entropy = peer.CKY_CRF(peer.EntropySemiring).sum(spans, lengths)
    marginals = peer.CKY_CRF().marginals(spans, lengths)
    expected = peer.CKY_CRF().sum(spans, lengths), entropy, marginals * direction[:, :-1, 1:]
    slopes = [gradient(value.sum(), wide) for value in expected]
    for given, close in ((wide, 1e-9), (scores.requires_grad_(), 2e-5)):
        chart = Chart(given, mask, n_threads=1)
        ours = chart.log_partition(), chart.entropy(), (chart.marginals() * direction)[:, :-1, 1:]
        for value, reference, slope in zip(ours, expected, slopes, strict=True):
            assert value.dtype == given.dtype
            assert_close(value.double(), reference, atol=close, rtol=close)
            assert_close(gradient(value.sum(), given).double(), slope, atol=close, rtol=close)
    many = scores.detach().repeat(9, 1, 1, 1)
    one, two = (Chart(many, mask.repeat(9, 1), n_threads=n) for n in (1, 2))
    assert one.marginals().equal(two.marginals()) and one.sample(2, 0).equal(two.sample(2, 0))


def test_samples_follow_the_marginals():
    chart = Chart(example(), MASK)
    shares = (chart.sample(4000, 0)[..., None] == torch.arange(2)).double().mean(0)
    assert_close(shares, chart.marginals(), atol=0.03, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_least_number_masks_as_minus_infinity_does(dtype):
    exact = example().detach().to(dtype).requires_grad_()
    finite = exact.detach().clamp(torch.finfo(dtype).min).requires_grad_()

    def results(scores):
        chart = Chart(scores, MASK)
        loss = chart.entropy().sum() + torch.special.entr(chart.marginals()).sum()
        return chart.log_partition(), loss, gradient(loss, scores)

    assert_close(results(finite), results(exact))


def test_one_sentence_and_none():
    scores = example()
    one, whole = Chart(scores[1], MASK[1]), Chart(scores, MASK)
    expected = [each[1] for each in all_verbs(whole, whole.best())]
    assert_close(list(all_verbs(one, one.best())), expected)
    assert one.log_probability(one.sample(3)).shape == (3,)
    for shape in ((0, 3, 3, 2), (2, 1, 1, 2)):
        chart = Chart(empty := torch.zeros(shape, requires_grad=True))
        total = sum(each.sum() for each in all_verbs(chart, chart.best()))
        assert total == 0 and not gradient(total, empty).any()


def test_an_impossible_sentence_has_no_gradient():
    trees = Chart(scores := example(), MASK).best()
    scores.data[1, 2, 3] = -torch.inf
    chart = Chart(scores, MASK)
    for value in (chart.log_partition(), chart.log_probability(trees)):
        assert value[1] == -torch.inf
        assert not gradient(value.sum(), scores)[1].any()
    with pytest.raises(ValueError, match="sentence 1 has no possible tree"):
        chart.best()


def test_bad_input():
    with pytest.raises(ValueError, match=r"scores\[1, 0, 1, 0\] holds NaN"):
        Chart(example())
    with pytest.raises(ValueError, match=r"shape \(B, N \+ 1, N \+ 1, L\)"):
        Chart(torch.zeros(2, 3, 4, 5))
    with pytest.raises(ValueError, match=r"mask must have shape \(5, 4\)"):
        Chart(example(), torch.ones(5, 5))
    chart, tree = Chart(torch.zeros(1, 4, 4, 2)), torch.full((1, 4, 4), -1)
    tree[0, [0, 0, 1, 2], [3, 1, 2, 3]] = 0
    crossing = tree.clone()
    crossing[0, [0, 1, 1], [2, 3, 2]] = torch.tensor([0, 0, -1])
    for labels in (tree, crossing, 0 * tree):
        with pytest.raises(ValueError, match="sentence 0 are no binary tree over its 3 words"):
            chart.log_probability(labels)
    tree[0, 0, 2] = 2
    with pytest.raises(ValueError, match=r"labels\[0, 0, 2\] is 2"):
        chart.log_probability(tree)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["text", "PCFG", "TreeCRF"])
def test_under_a_grammar(kind):
    torch.manual_seed(0)
    grammar, words = GRAMMAR, [["a"] * 4, ["a"] * 2]
    if kind != "text":
        trees = list(map(ll.Tree.from_string, TREES))
        grammar, words = getattr(ll, kind)().fit(trees), [tree.leaves() for tree in trees[1:]]
    labels = ll.Chart(grammar, words[0]).labels
    scores = torch.randn(2, 6, 6, len(labels)).double().requires_grad_()
    chart = Chart(scores, grammar=grammar, words=words)
    assert chart.labels == labels and chart.entropy()[0] > 0.01
    for b, sentence in enumerate(words):
        cells = (b, *[slice(len(sentence) + 1)] * 2)
        single = ll.Chart(grammar, sentence, scores[cells].detach().numpy())
        ours, theirs = all_verbs(chart, chart.best()), all_verbs(single, single.best())
        for value, expected in zip(ours, theirs, strict=True):
            assert_close(value[cells[: value.ndim]], torch.tensor(expected, dtype=torch.float64))
    drawn, mask = chart.sample(3, 0), torch.zeros(2, 5, dtype=bool)
    mask[0, 1 : 1 + len(words[0])] = mask[1, [0, 3]] = True

    def verbs(scores):
        return all_verbs(Chart(scores, mask, grammar=grammar, words=words), drawn)

    assert torch.autograd.gradcheck(verbs, scores, atol=1e-7, rtol=1e-6, fast_mode=True)


def test_bad_input_under_a_grammar():
    scores, words = torch.zeros(2, 4, 4, 2), [["a"] * 3, ["a", "b"]]
    for given, options, message in [
        (scores, {"words": None}, "go together"),
        (scores[..., :1], {}, r"last axis of 2, for the grammar's labels, \['S', 'T'\]"),
        (scores[:1], {}, "for 1 sentences, but words has 2"),
        (scores[:, 1:, 1:], {}, "sentence 0 has 3 words, but scores have room for 2"),
        (scores, {"mask": torch.ones(2, 3)}, "sentence 1 has 2 words, but the mask marks 3"),
        (scores + torch.inf, {}, r"scores\[0, 0, 1, 0\] holds NaN"),
        (scores, {}, "sequence 1, item 1: no parse"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Chart(given, **{"grammar": GRAMMAR, "words": words} | options).marginals()
