import itertools
import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma, gammaln

import loglin_core as ll
from loglin_core._native import alignment as native
from loglin_core.formats import read_alignments
from loglin_core.metrics import alignment_error_rate
from loglin_core.models.alignment.estimation import update_translations
from tests import helpers
from tests.helpers import objectives

SOURCE = [x.split() for x in ("a b a", "b c", "c a d b", "d", "a b", "c c d", "b d a")]
TARGET = [x.split() for x in ("A B A", "C B x", "C A B D D", "D D", "B A", "C x C D D", "D D B A")]


def toy(n=300):
    """Word for word, but for an extra word and some swaps."""
    random, source, target, links = np.random.default_rng(0), [], [], []
    for _ in range(n):
        words = random.choice(40, random.integers(2, 9), replace=False)
        order = [1, 0, *range(2, len(words))] if words[0] % 3 == 0 else range(len(words))
        source.append([f"s{k}" for k in words])
        target.append([f"t{words[i]}" for i in order] + ["."])
        links.append({(i, j) for j, i in enumerate(order)})
    return source, target, links


def plain_em(source, target, prior, n):
    t, a, values = defaultdict(lambda: 1 / len({f for fs in target for f in fs})), {}, []
    for _ in range(n):
        pairs, places, value = Counter(), Counter(), 0
        for es, fs in zip(source, target, strict=True):
            for j, f in enumerate(fs):
                shape = j, len(es), len(fs)
                p = np.array([t[e, f] for e in [None, *es]]) * a.get(shape, prior(*shape))
                value -= np.log(p.sum())
                places[shape] = places[shape] + p / p.sum()
                for e, share in zip([None, *es], p / p.sum(), strict=True):
                    pairs[e, f] += share
        t = {k: c / sum(v for (e, _), v in pairs.items() if e == k[0]) for k, c in pairs.items()}
        a = {k: c / c.sum() for k, c in places.items() if prior is learned}
        values.append(value)
    return t, np.array(values)


def even(j, n, m):
    return 1 / (n + 1)


def learned(j, n, m):
    return even(j, n, m)


def diagonal(j, n, m):
    weights = np.exp(-4 * np.abs(np.arange(1, n + 1) / n - (j + 1) / m))
    return np.append(0.08, 0.92 * weights / weights.sum())


@pytest.mark.parametrize(
    ("name", "prior"), [("ibm1", even), ("ibm2", learned), ("diagonal", diagonal)]
)
def test_the_simple_models_agree_with_plain_em(name, prior):
    model = ll.Aligner(name, alpha=0, tension=4, null_probability=0.08, max_iter=6).fit(
        SOURCE, TARGET
    )
    (forward, first), (reverse, second) = (
        plain_em(SOURCE, TARGET, prior, 6),
        plain_em(TARGET, SOURCE, prior, 6),
    )
    assert dict(model.probabilities_) == pytest.approx(forward, 1e-10)
    assert model.translation_probability("a", "A", "reverse") == pytest.approx(reverse["A", "a"])
    assert_allclose(objectives(model), first + second, 1e-12)


def step(parameters, at, distance, offered=None):
    weights = parameters[at + native.ZERO_STEP + np.array([distance, *(offered or ())])]
    return weights[0] / (weights[1:].sum() if offered else 1)


def hmm_probability(model, es, fs, links):
    """A null link keeps the place; one that opens the sentence may be at any."""
    parameters, n = model.state_.forward.parameters, len(es)

    def jump(a, b):
        return step(parameters, native.JUMPS_AT, b - a, range(1 - a, n + 1 - a))

    total = 0
    for first in [links[0]] if links[0] else range(1, n + 1):
        p, place = jump(0, first) * (0.8 if links[0] else 0.2), first
        for i in links[1:]:
            p, place = p * (0.8 * jump(place, i) if i else 0.2), i or place
        total += p
    return total * lexical(model, es, fs, links)


def lexical(model, es, fs, links):
    return math.prod(
        model.translation_probability(f, [None, *es][i]) for f, i in zip(fs, links, strict=True)
    )


def fertile_probability(model, es, fs, links):
    tables, m, null = model.state_.forward, len(fs), links.count(0)
    parameters, (p0, p1) = tables.parameters, tables.parameters[native.SPURIOUS_AT :][:2]
    p = math.comb(m - null, null) * p0 ** (m - 2 * null) * p1**null
    vacant, centre = list(range(1, m + 1)), 0
    for i, word in enumerate(model.state_.source_words.find(es), 1):
        cept = [j for j, link in enumerate(links, 1) if link == i]
        p *= parameters[native.FERTILITIES_AT + native.FERTILITIES * word + len(cept)]
        for k, j in enumerate(cept):
            at, before = (native.TAILS_AT, cept[k - 1]) if k else (native.HEADS_AT, centre)
            if tables.model == "ibm3":
                shape = tables.shapes.tolist().index(len(es) * (native.LONGEST + 1) + m)
                p *= (k + 1) * parameters[tables.table_starts("ibm3")[shape] + (i - 1) * m + j - 1]
            elif tables.model == "ibm4":
                p *= step(parameters, at, j - before)
            else:
                rank, room = (
                    sum(v <= before for v in vacant),
                    vacant[: len(vacant) - len(cept) + k + 1],
                )
                offered = [r - rank for r, v in enumerate(room, 1) if not k or v > before]
                p *= step(parameters, at, vacant.index(j) + 1 - rank, offered)
                vacant.remove(j)
        centre = math.ceil(np.mean(cept)) if cept else centre
    return p * lexical(model, es, fs, links)


def around(peak, n):
    moved = {(*peak[:j], i, *peak[j + 1 :]) for j in range(len(peak)) for i in range(n + 1)}
    for j, k in itertools.combinations(range(len(peak)), 2):
        swapped = list(peak)
        swapped[j], swapped[k] = peak[k], peak[j]
        moved.add(tuple(swapped))
    return moved


@pytest.mark.parametrize("name", ["hmm", "ibm3", "ibm4", "ibm5"])
def test_the_other_models_agree_with_enumeration(name):
    # A prior keeps every pair possible, so that all neighbours matter.
    model = ll.Aligner(name, alpha=2, max_iter=1).fit(SOURCE, TARGET)
    best, shares = model.predict(SOURCE, TARGET, "forward"), model.predict_proba(SOURCE, TARGET)
    likelihood, counts, fertilities = 0, Counter(), Counter()
    for es, fs, links, share in zip(SOURCE, TARGET, best, shares, strict=True):
        peak = tuple({j: i + 1 for i, j in links}.get(j, 0) for j in range(len(fs)))
        if name == "hmm":
            every = itertools.product(range(len(es) + 1), repeat=len(fs))
            p = {a: hmm_probability(model, es, fs, a) for a in every}
        else:
            p = {a: fertile_probability(model, es, fs, a) for a in around(peak, len(es))}
        assert p[peak] == pytest.approx(max(p.values())) or not peak[0]
        expected, total = np.zeros((len(es) + 1, len(fs))), sum(p.values())
        for a, value in p.items():
            expected[a, range(len(fs))] += value / total
            fertilities.update({a.count(i): value / total for i, e in enumerate(es, 1) if e == "d"})
        assert_allclose(share, expected[1:], 0, 1e-12)
        likelihood += np.log(total)
        for (i, j), value in np.ndenumerate(expected):
            counts[[None, *es][i], fs[j]] += value
    tables, text = model.state_.forward, model._read(model.state_, SOURCE, TARGET)[0]
    found, _, parameter_counts = tables.copy().expect(text, name, 1)
    assert found == pytest.approx(likelihood)
    if name != "hmm":
        at = native.FERTILITIES_AT + native.FERTILITIES * model.state_.source_words.find(["d"])[0]
        assert_allclose(parameter_counts[at : at + 6], [fertilities[k] for k in range(6)], 0, 1e-12)
    model.set_params(warm_start=True).fit(SOURCE, TARGET)
    assert dict(model.counts_) == pytest.approx(dict(counts), abs=1e-12)


@pytest.mark.parametrize("alpha", [0.005, 0.7, 300])
def test_variational_bayes_agrees_with_scipy(alpha):
    model = ll.Aligner("diagonal", alpha=alpha).fit(*toy(40)[:2])
    tables = model.state_.forward.copy()
    counts, n_words = tables.counts, len(model.state_.target_words) - 2
    totals = np.bincount(tables.sources, counts, len(tables.floors)) + alpha * n_words
    logs = digamma(counts + alpha) - digamma(totals)[tables.sources]
    assert_allclose(tables.probabilities, np.exp(logs), 1e-12)
    divergence = (gammaln(totals) - gammaln(alpha * n_words)).sum()
    divergence += (counts * logs - gammaln(counts + alpha) + gammaln(alpha)).sum()
    assert update_translations(tables, alpha)[1] == pytest.approx(divergence, 1e-9, 1e-8)


def test_a_large_table_is_pruned_of_pairs_that_are_never_linked():
    words = np.random.default_rng(0).integers(2000, size=(400, 20))
    source, target = (np.char.add(side, words.astype(str)).tolist() for side in "st")
    first, last = (ll.Aligner("ibm1", max_iter=n).fit(source, target) for n in (1, 12))
    assert len(last.counts_) < 0.9 * len(first.counts_)
    assert last.state_.forward.counts.sum() == pytest.approx(words.size, 1e-3)
    assert last.predict(source[:1], target[:1]) == [[(k, k) for k in range(20)]]


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize("name", ["ibm1", "ibm2", "diagonal", "hmm"])
def test_exact_em_never_rises(name, alpha):
    model = ll.Aligner(name, alpha=alpha, max_iter=15, tol=0).fit(*toy(40)[:2])
    assert (
        np.diff([*objectives(model)[name in ("ibm1", "ibm2") and alpha > 0 :], model.objective_])
        < 1e-6
    ).all()


@pytest.mark.parametrize("name", native.MODELS)
def test_every_model_aligns_unseen_text(name):
    source, target, links = toy()
    model = ll.Aligner(name).fit(source[:250], target[:250])
    found = model.predict(source[250:], target[250:], "intersection")
    assert alignment_error_rate(links[250:], found) < 0.08
    assert model.predict(source[:249:-1], target[:249:-1], "intersection") == found[::-1]
    odd = (
        [["s1", "new", "s2"], [], ["s1"] * 70, ["new"]],
        [["t1", "neu", "t2"], ["t1"], ["t1"] * 90, []],
    )
    assert [bool(links) for links in model.predict(*odd)] == [1, 0, 1, 0]
    for direction, axis in (("forward", 0), ("reverse", 1)):
        shares = model.predict_proba(*odd, direction)
        assert [each.shape for each in shares] == [(3, 3), (0, 1), (70, 90), (1, 0)]
        assert all((each.sum(axis) <= 1 + 1e-9).all() for each in shares)
    model.set_params(warm_start=True, n_init=2).fit(source[200:] + odd[0], target[200:] + odd[1])
    assert model.translation_probability("neu", "new") > 0


def test_symmetrizations_lie_between_the_intersection_and_the_union():
    source, target, _ = toy(25)
    model = ll.Aligner("ibm1", max_iter=1).fit(source, target)
    ways = [map(set, model.predict(source, target, method)) for method in native.SYMMETRIZATIONS]
    grew = False
    for grown, both, either, forward, reverse in zip(*ways, strict=True):
        assert forward & reverse == both <= grown <= either == forward | reverse
        rows, columns = ({link[k] for link in grown} for k in (0, 1))
        for i, j in either - grown:
            beside = any(max(abs(i - a), abs(j - b)) == 1 for a, b in both)
            assert (i in rows and j in columns) if beside else (i in rows or j in columns)
        grew |= both < grown < either
    assert grew


def test_look_ups_leave_the_model_as_it_is():
    model = ll.Aligner().fit(SOURCE, TARGET)
    before = dict(model.probabilities_)
    assert (
        model.translation_probability("Q", given="a")
        == model.translation_probability("A", "q")
        == 0
    )
    assert model.probabilities_ == before
    assert sum(model.translation_probability(word, "a") for word in "ABCDx") == pytest.approx(1)


def test_bad_input():
    with pytest.raises(ValueError, match="source has 7 sentences, but the target has 6"):
        ll.Aligner().fit(SOURCE, TARGET[1:])
    with pytest.raises(ValueError, match="nothing to train on"):
        ll.Aligner().fit([["a"], []], [[], ["b"]])
    with pytest.raises(TypeError, match="list of words"):
        ll.Aligner().fit(["a b"], ["A B"])
    with pytest.warns(UserWarning, match="over 1,000 words.*pair 0"):
        assert ll.Aligner().fit(SOURCE, TARGET).predict([["a"] * 1001, ["a"]], [["A"]] * 2) == [
            [],
            [(0, 0)],
        ]


@pytest.mark.parametrize(
    "text",
    [
        "0-0 1?2\n\n2-1\n",
        "\ufeff0-0\t1P2 \r\n\r\n2-1",
        "0001 1 1 S\n0001 2 3 P\n\n3 3 2\n3 0 1 S\n",
        "3,3,2,s,0.9\n1,1,1,S\n1,2,3,p\n",
    ],
)
def test_alignment_files(write, text):
    assert read_alignments(write(text)) == (
        [{(0, 0)}, set(), {(2, 1)}],
        [{(0, 0), (1, 2)}, set(), {(2, 1)}],
    )


@pytest.mark.parametrize(
    "text", ["0-0\n1 1 1 S\n", "1 1 1\n0 1 1\n", "1 1 1\n999999999 1 1", "0-0\n1-x"]
)
def test_bad_alignment_files_name_the_line(write, text):
    with pytest.raises(ValueError, match="line 2"):
        read_alignments(write(text))


@pytest.mark.parametrize("model", ["ibm3", "ibm4", "ibm5"])
def test_the_order_of_pairs_with_repeated_words_does_not_matter(model):
    source, target = helpers.sentences(20)
    orders = [np.random.default_rng(seed).permutation(20) for seed in range(6)]
    fits = [ll.Aligner(model).fit([source[k] for k in o], [target[k] for k in o]) for o in orders]
    assert [fit.objective_ for fit in fits] == pytest.approx([fits[0].objective_] * 6, rel=1e-9)
