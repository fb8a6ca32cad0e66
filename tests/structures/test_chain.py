import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chisquare

from loglin_core import Chain
from tests.helpers import enumerate_paths, log_space_marginals

EXACT = {"rtol": 0, "atol": 1e-9}


def draw(random, shape, scale, holes):
    return np.where(random.random(shape) < holes, -np.inf, random.uniform(-scale, scale, shape))


@pytest.mark.parametrize(("n", "length"), [(1, 4), (2, 7), (3, 1), (3, 5), (5, 4), (9, 3), (17, 3)])
@pytest.mark.parametrize("scales", [(2, 2), (1000, 2), (2, 1000), (1000, 1000), (200, 150)])
@pytest.mark.parametrize("holes", [0, 0.35])
@pytest.mark.parametrize("per_step", [False, True])
def test_every_method_agrees_with_enumeration(n, length, scales, holes, per_step):
    random = np.random.default_rng([n, length, *scales])
    for _ in range(6):
        scores = draw(random, (length, n), scales[0], holes)
        shape = (length - 1, n, n) if per_step else (n, n)
        transitions, start, end = (draw(random, s, scales[1], holes) for s in (shape, n, n))
        chain = Chain(scores, transitions, start=start, end=end)
        paths, totals = enumerate_paths(scores, transitions, start, end)
        assert_allclose(chain.log_partition(), logsumexp(totals), **EXACT)
        if totals.max() == -np.inf:
            with pytest.raises(ValueError, match="no possible labelling"):
                chain.marginals()
            continue
        order = np.argsort(-totals)[: np.isfinite(totals).sum()]
        paths, logs = paths[order], totals[order] - logsumexp(totals)
        marginals, counts = np.zeros((length, n)), np.zeros((length - 1, n, n))
        np.add.at(marginals, (np.arange(length), paths), np.exp(logs)[:, None])
        np.add.at(
            counts, (np.arange(length - 1), paths[:, :-1], paths[:, 1:]), np.exp(logs)[:, None]
        )
        assert_allclose(chain.marginals(), marginals, **EXACT)
        assert_allclose(chain.transition_counts(), counts if per_step else counts.sum(0), **EXACT)
        assert_allclose(chain.entropy(), -np.exp(logs) @ logs, **EXACT)
        assert_array_equal(chain.best(), paths[0])
        assert_allclose(chain.log_probability(paths[-1]), logs[-1], **EXACT)
        top = chain.top_k(12)
        assert len({tuple(path) for path, _ in top}) == len(top)
        assert_allclose([value for _, value in top], logs[:12], **EXACT)
        assert_allclose([chain.log_probability(path) for path, _ in top], logs[:12], **EXACT)


def test_a_state_whose_mass_underflows_can_still_win():
    stay = np.where(np.eye(2), 0, -np.inf)
    chain = Chain([[0, -300]] * 3 + [[-300, 0]] * 4, stay)
    assert_allclose(chain.log_partition(), -900, **EXACT)
    assert_allclose(chain.marginals(), [[0, 1]] * 7, **EXACT)
    sunk_twice = Chain([[0, -800], *[[-400, 0]] * 5, [0, -800]], stay)
    assert_allclose(sunk_twice.log_partition(), -1600, **EXACT)


@pytest.mark.parametrize("n", [4, 8, 13, 22, 25, 45, 49, 64, 101, 1100])
@pytest.mark.parametrize("scale", [3, 500])
def test_many_labels(n, scale):
    random = np.random.default_rng(n)
    scores, transitions = draw(random, (6, n), scale, 0), draw(random, (n, n), scale, 0.1)
    chain, (log_z, marginals) = Chain(scores, transitions), log_space_marginals(scores, transitions)
    assert_allclose(chain.log_partition(), log_z, **EXACT)
    assert_allclose(chain.marginals(), marginals, **EXACT)
    assert_allclose(chain.transition_counts().sum(axis=0), marginals[1:].sum(axis=0), **EXACT)
    best = scores[0]
    for row in scores[1:]:
        best = (best[:, None] + transitions).max(axis=0) + row
    assert_allclose(chain.log_probability(chain.best()), best.max() - log_z, **EXACT)


@pytest.mark.parametrize("offset", [0, -800], ids=["scaled", "log space"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_samples_follow_the_distribution(offset, shape):
    random = np.random.default_rng(0)
    scores, transitions = random.normal(size=(3, 3)) / 2, random.normal(size=shape) / 2
    scores[1:, 2] -= offset
    transitions[..., 2] += offset
    transitions[..., 0, 1] = -np.inf
    totals = enumerate_paths(scores, transitions)[1]
    seen = np.bincount(Chain(scores, transitions).sample(50_000, 1) @ [9, 3, 1], minlength=27)
    possible = np.isfinite(totals)
    assert not seen[~possible].any()
    assert (
        chisquare(seen[possible], 50_000 * np.exp(totals - logsumexp(totals))[possible])[1] > 1e-3
    )


@pytest.mark.parametrize("n_labels", [1, 5, 22, 64, 70])
@pytest.mark.parametrize("spread", [1, 60, 500])
def test_chains_in_lockstep_agree_with_log_space(n_labels, spread):
    random = np.random.default_rng(n_labels)
    lengths = random.integers(1, 12, 90)
    scores = random.normal(0, spread, (lengths.sum(), n_labels))
    transitions = random.normal(0, spread, (n_labels, n_labels))
    transitions[1:, 1::3] = -np.inf
    batch = Chain(scores, transitions, lengths)
    parts = np.split(scores, np.cumsum(lengths)[:-1])
    log_z, marginals = zip(*(log_space_marginals(x, transitions) for x in parts), strict=True)
    assert_allclose(batch.log_partition(), log_z, 1e-12, 1e-12)
    assert_allclose(batch.marginals(), np.vstack(marginals), 0, 1e-10)
    counts = sum(Chain(x, transitions).transition_counts() for x in parts)
    assert_allclose(batch.transition_counts(), counts, 0, 1e-10)


def test_batches_equal_their_sequences_on_any_number_of_threads():
    random = np.random.default_rng(0)
    lengths = np.append(0, random.integers(0, 30, 300))
    padded, transitions = random.normal(size=(301, 30, 7)), random.normal(size=(7, 7))
    real = np.arange(30) < lengths[:, None]
    padded[~real] = np.nan
    singles = [Chain(x[:n], transitions) for x, n in zip(padded, lengths, strict=True)]
    flat, wide = (
        Chain(padded[real], transitions, lengths, n_threads=1),
        Chain(padded, transitions, lengths, n_threads=3),
    )
    # Chains in lockstep add the same terms in another order.
    assert_allclose(flat.log_partition(), [each.log_partition() for each in singles], 1e-15)
    assert_allclose(flat.marginals(), np.vstack([each.marginals() for each in singles]), 1e-14)
    assert_array_equal(wide.log_partition(), flat.log_partition())
    for batch in (flat, wide):
        assert_array_equal(batch.entropy(), [each.entropy() for each in singles])
        assert_array_equal(
            np.concatenate(batch.best()), np.concatenate([s.best() for s in singles])
        )
        assert_allclose(batch.log_probability(batch.best()), [top[0][1] for top in batch.top_k(2)])
    assert_array_equal(wide.marginals()[real], flat.marginals())
    assert not wide.marginals()[~real].any()
    assert_array_equal(flat.transition_counts(), wide.transition_counts())
    assert_allclose(flat.transition_counts(), sum(each.transition_counts() for each in singles))
    assert_array_equal(np.hstack(flat.sample(3, 5)), np.hstack(wide.sample(3, 5)))
    labels = np.where(real, 2, -100)
    assert_array_equal(wide.log_probability(labels), flat.log_probability(labels[real]))


@pytest.mark.parametrize("n", [1, 2, 7, 22, 53])
def test_batches_with_a_matrix_for_each_step_equal_their_sequences(n):
    random = np.random.default_rng(n)
    lengths = np.array([3, 0, 1, 6, 2, 0])
    scores, matrices = random.normal(size=(6, 6, n)), random.normal(size=(6, 5, n, n))
    real = np.arange(6) < lengths[:, None]
    matrices[~real[:, 1:]] = np.nan
    singles = [Chain(scores[b][real[b]], matrices[b][real[b, 1:]]) for b in range(6)]
    counts = np.concatenate([chain.transition_counts() for chain in singles])
    padded = Chain(scores, matrices, lengths)
    flat = Chain(scores[real], matrices[real[:, 1:]], lengths)
    for batch in (padded, flat):
        assert_array_equal(batch.log_partition(), [chain.log_partition() for chain in singles])
        assert_array_equal(np.hstack(batch.best()), np.hstack([chain.best() for chain in singles]))
    assert_array_equal(flat.transition_counts(), counts)
    assert_array_equal(padded.transition_counts()[real[:, 1:]], counts)
    assert not padded.transition_counts()[~real[:, 1:]].any()
    shared = Chain(scores[3], matrices[3, 0])
    repeated = Chain(scores[3], matrices[3, [0] * 5])
    assert_allclose(repeated.marginals(), shared.marginals(), **EXACT)
    assert_allclose(repeated.transition_counts().sum(0), shared.transition_counts(), **EXACT)


def test_ties_go_to_the_lowest_label_and_all_paths_are_listed_once():
    chain = Chain(np.zeros((3, 3)), np.zeros((3, 3)))
    assert chain.best().tolist() == [0, 0, 0]
    assert len({tuple(path) for path, _ in chain.top_k(10**12)}) == 27


@pytest.mark.parametrize("size", [1e17, 1e200, 1.7e308])
@pytest.mark.parametrize("shape", [(3, 3), (4, 3, 3)])
def test_finite_scores_never_give_nan(size, shape):
    random = np.random.default_rng(0)
    chain = Chain(
        random.random((5, 3)) * size, np.where(np.eye(3), 0, random.random(shape) * -size)
    )
    assert_allclose(chain.marginals().sum(axis=1), 1)
    assert not np.isnan([chain.log_partition(), chain.entropy()]).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, np.nan]], np.zeros((2, 2))), "sequence 0, item 0 hold NaN"),
        (([[0, 0]], np.full((2, 2), np.inf)), "transitions holds NaN or"),
        (([[0, 0]], np.zeros((3, 3))), r"shape \(2, 2\)"),
        ((np.zeros((3, 2)), np.zeros((3, 2, 2))), r"or \(2, 2, 2\) with a matrix for each step"),
        ((np.zeros((2, 2)), np.full((1, 2, 2), np.nan)), "transitions of sequence 0, item 1"),
        (([0, 0], np.zeros((2, 2))), "scores must have shape"),
        ((np.zeros((3, 2)), np.zeros((2, 2)), [1, 1]), "describe 2 positions"),
        ((np.zeros((1, 3, 2)), np.zeros((2, 2)), [4]), "from 0 to 3"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        Chain(*arguments)


def test_bad_requests():
    chain = Chain(np.zeros((50, 2)), np.zeros((2, 2)))
    with pytest.raises(ValueError, match="label 2 is not from 0 to 1"):
        chain.log_probability([2] * 50)
    with pytest.raises(ValueError, match="k must be at most"):
        chain.top_k(10**12)
    with pytest.raises(ValueError, match="the limit is"):
        chain.sample(10**9)
