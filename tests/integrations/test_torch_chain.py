"""The chain on tensors, against enumeration, finite differences and torch-struct."""

from itertools import product

import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from loglin_core.integrations.torch import Chain, CRFLayer  # noqa: E402

# Whole, padded on the left, with a hole, empty, and of one token.
MASK = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]).bool()
KINDS = ["shared", "steps", "trigrams"]


def example(kind, size=1.0):
    torch.manual_seed(0)
    shapes = {"scores": (5, 4, 3), "transitions": (5, 3, 3, 3) if kind == "steps" else (3, 3)}
    shapes |= {"start": (3,), "end": (3,)} | ({"trigrams": (3, 3, 3)} if kind == "trigrams" else {})
    inputs = {name: size * torch.randn(shape).double() for name, shape in shapes.items()}
    inputs["scores"][0, 1, 2] = inputs["transitions"][..., 0, 2] = -torch.inf
    return {name: x.requires_grad_() for name, x in inputs.items()}, torch.randint(2, (2, 5, 4))


def enumerated(inputs, b):
    """Return every possible path of a row, and its score."""
    times, moves = MASK[b].nonzero().ravel(), inputs["transitions"]
    paths = torch.tensor(list(product(range(3), repeat=len(times))))
    scores = inputs["scores"][b, times, paths].sum(1)
    scores = scores + inputs["start"][paths[:, 0]] + inputs["end"][paths[:, -1]]
    steps = (b, times[1:] - 1) if moves.ndim == 4 else ()
    scores = scores + moves[*steps, paths[:, :-1], paths[:, 1:]].sum(1)
    if "trigrams" in inputs:
        scores = scores + inputs["trigrams"][paths[:, :-2], paths[:, 1:-1], paths[:, 2:]].sum(1)
    return paths[scores > -torch.inf], scores[scores > -torch.inf]


def gradients(value, inputs):
    return torch.autograd.grad(value, list(inputs.values()), retain_graph=True)


@pytest.mark.parametrize("size", [1, 400])  # the larger underflows, and is done in log space
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_are_those_of_enumeration(kind, size):
    inputs, labels = example(kind, size)
    chain, direction = Chain(**inputs, mask=MASK), torch.randn(5, 4, 3).double()
    weights = torch.tensor([2, -1, 0, 3, 0.5]).double()
    ours = [chain.log_partition(), chain.entropy(), (chain.marginals() * direction).sum((1, 2))]
    ours = torch.stack([*ours, *chain.log_probability(labels)])
    expected, best, (top, top_logs) = torch.zeros(5, 5).double(), chain.best(), chain.top_k(4)
    for b in (0, 1, 2, 4):
        paths, scores = enumerated(inputs, b)
        logs, along = scores.log_softmax(0), direction[b, MASK[b].nonzero().ravel(), paths].sum(1)
        given = [logs[(paths == some[b, MASK[b]]).all(1)][0] for some in labels]
        values = scores.logsumexp(0), -logs.exp() @ logs, logs.exp() @ along, *given
        expected[:, b] = torch.stack(values)
        assert best[b, MASK[b]].tolist() == paths[logs.argmax()].tolist()
        assert_close(top_logs[: len(logs), b], logs.sort(descending=True)[0][:4].detach())
    assert_close(ours, expected)
    assert (best[~MASK] == -1).all() and (top[0] == best).all() and (top[3, 4] == -1).all()
    for value, reference in zip(ours @ weights, expected @ weights, strict=True):
        assert_close(gradients(value, inputs), gradients(reference, inputs))


@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck(kind):
    inputs, labels = example(kind)

    def verbs(*tensors):
        chain = Chain(**dict(zip(inputs, tensors, strict=True)), mask=MASK)
        counts, log_p = chain.transition_counts(), chain.log_probability(labels[0])
        return chain.log_partition(), chain.entropy(), chain.marginals(), counts, log_p

    assert torch.autograd.gradcheck(verbs, tuple(inputs.values()), fast_mode=True)
    counts = verbs(*inputs.values())[3]
    assert_close(counts, gradients(verbs(*inputs.values())[0].sum(), inputs)[1])


def test_agrees_with_torch_struct():
    peer = pytest.importorskip("torch_struct").LinearChain
    scores, moves = torch.randn(3, 5, 4).double(), torch.randn(3, 4, 4, 4).double()
    lengths = torch.tensor([5, 2, 3])
    edges = moves + scores[:, 1:, None, :]
    edges[:, 0] += scores[:, 0, :, None]
    chain = Chain(scores, moves, torch.arange(5) < lengths[:, None])
    assert_close(chain.log_partition(), peer().sum(edges.mT, lengths).detach())


@pytest.mark.parametrize("kind", KINDS[:2])
def test_other_layouts_give_the_same(kind):
    inputs, labels = example(kind)
    turned = {k: x.transpose(0, 1) if x.ndim > 2 else x for k, x in inputs.items()}
    chain, other = Chain(**inputs, mask=MASK), Chain(**turned, mask=MASK.T, batch_first=False)
    one = Chain(**{k: x[2] if x.ndim > 2 else x for k, x in inputs.items()}, mask=MASK[2])
    assert_close(other.marginals().transpose(0, 1), chain.marginals())
    assert_close(other.log_probability(labels.mT), chain.log_probability(labels))
    assert_close(*(gradients(each.entropy().sum(), inputs) for each in (chain, other)))
    assert_close(one.log_probability(labels[:, 2]), chain.log_probability(labels)[:, 2])
    assert_close(gradients(one.entropy(), inputs), gradients(chain.entropy()[2], inputs))
    assert other.best().T.tolist() == chain.best().tolist()
    assert one.best().tolist() == chain.best()[2].tolist()


def test_samples_follow_the_marginals_and_the_seed_of_pytorch():
    chain = Chain(**example("steps")[0], mask=MASK)
    samples = chain.sample(4000, 0)
    shares = (samples[..., None] == torch.arange(3)).double().mean(0)
    assert_close(shares, chain.marginals(), atol=0.03, rtol=0)
    draws = [(torch.manual_seed(seed), chain.sample(9))[1] for seed in (1, 1, 2)]
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2])


def test_later_changes_to_inputs_or_results_change_nothing():
    inputs, _ = example("shared")
    expected = gradients(Chain(**inputs).log_partition().sum(), inputs)
    scores = inputs["scores"] + 0
    log_z = (chain := Chain(**inputs | {"scores": scores})).log_partition()
    scores.detach().zero_(), chain.log_partition().detach().zero_()
    chain.transition_counts().detach().zero_()
    assert_close(gradients(log_z.sum(), inputs), expected)
    assert_close(chain.log_partition(), log_z)


@pytest.mark.parametrize("kind", KINDS)
def test_an_impossible_row_has_no_gradient(kind):
    inputs, labels = example(kind)
    inputs["scores"].data[1, 2] = -torch.inf
    chain = Chain(**inputs, mask=MASK)
    for value in (chain.log_partition(), chain.log_probability(labels[0])):
        assert value[1] == -torch.inf
        assert not any(each.any() for each in gradients(value[1], inputs))
        assert all(each.isfinite().all() for each in gradients(value.sum(), inputs))
    for verb in (chain.entropy, chain.marginals, chain.best, chain.transition_counts):
        with pytest.raises(ValueError, match="sequence 1 has no possible"):
            verb()


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (2, 1)])
def test_batches_without_steps(shape):
    scores = torch.zeros(*shape, 2, requires_grad=True)
    for moves in (torch.zeros(2, 2), torch.zeros(shape[0], max(shape[1] - 1, 0), 2, 2)):
        chain = Chain(scores, moves.requires_grad_())
        total = chain.log_partition().sum() + chain.entropy().sum() + chain.marginals().sum()
        total = total + chain.transition_counts().sum()
        assert not torch.autograd.grad(total, moves)[0].any()
        assert chain.best().shape == chain.sample(3).shape[1:] == shape


def test_bad_input():
    scores, moves = torch.zeros(2, 3, 4), torch.zeros(2, 2, 4, 4)
    moves[1, 1, 0, 3] = torch.nan
    for arguments, options, message in [
        ((scores, moves), {}, r"transitions\[1, 1\] holds NaN"),
        ((scores, moves[1, 1]), {}, "transitions holds NaN"),
        ((scores, moves[0]), {}, r"shape \(4, 4\), or \(2, 2, 4, 4\)"),
        ((scores, moves[0, 0]), {"end": torch.zeros(3)}, r"end must have shape \(4,\)"),
        ((scores, moves[0, 0]), {"trigrams": torch.zeros(4, 4, 4).log()}, "must be finite"),
        ((scores, moves[0, 0], torch.tensor([3, 2])), {}, r"mask must have shape \(2, 3\)"),
        ((scores.numpy(), moves), {}, "scores must be a tensor"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            Chain(*arguments, **options)


def test_the_chain_of_a_layer_obeys_its_constraints_and_trains_it():
    layer = CRFLayer(3, constraints="iob2", classes=["O", "B-X", "I-X"])
    chain = layer.chain(torch.zeros(1, 2, 3))
    assert_close(chain.entropy().exp(), torch.tensor([5.0]))
    assert (chain.sample(50)[..., 0] != 2).all()
    chain.log_partition().backward()
    assert_close(layer.start_transitions.grad, torch.tensor([0.4, 0.6, 0]))
