"""The CRF layer, against finite differences, enumeration and pytorch-crf."""

import copy
import io
import pickle
from itertools import pairwise, product

import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from loglin_core.integrations.torch import REDUCTIONS, Chain, Chart, CRFLayer  # noqa: E402

# Whole, padded on the right and on the left, with holes, empty, and of one token.
MASK = torch.tensor(
    [[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]
).bool()
IOB = ["O", "B-X", "I-X"]


def example(dtype=torch.float64, **options):
    torch.manual_seed(0)
    layer = CRFLayer(3, **options).to(dtype)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer, torch.randn(6, 4, 3).to(dtype).requires_grad_(), torch.randint(3, (6, 4))


def gradients(loss, scores, layer):
    return torch.autograd.grad(loss, [scores, *layer.parameters()], retain_graph=True)


def enumerated(layer, rows):
    def score(path):
        moves = sum(layer.transitions[a, b] for a, b in pairwise(path))
        ends = layer.start_transitions[path[0]] + layer.end_transitions[path[-1]]
        for triple in zip(path, path[1:], path[2:], strict=False) if layer.order == 2 else ():
            moves = moves + layer.trigram_transitions[triple]
        return moves + ends + rows[range(len(rows)), path].sum()

    paths = [list(path) for path in product(range(3), repeat=len(rows))]
    return paths, torch.stack([score(path) for path in paths]).log_softmax(0)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("options", [{}, {"constraints": "iob2", "classes": IOB}], ids=["", "iob"])
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
def test_gradcheck(reduction, options, mask):
    layer, scores, labels = example(reduction=reduction, **options)
    names, labels = dict(layer.named_parameters()), labels % 2 if options else labels

    def loss(scores, *parameters):
        given = dict(zip(names, parameters, strict=True))
        return torch.func.functional_call(layer, given, (scores, labels, mask))

    assert torch.autograd.gradcheck(loss, (scores, *names.values()))


def test_every_verb_agrees_with_enumeration():
    layer, scores, labels = example()
    losses, paths = layer(scores, labels, MASK, "none"), layer.decode(scores, MASK)
    marginals, weights, total = layer.marginals(scores, MASK), [2, -1, 0, 2, 5, 0.5], 0
    assert (losses[4].item(), paths[4]) == (0, [])
    assert not marginals[~MASK].any()
    for i in (0, 1, 2, 3, 5):
        every, logs = enumerated(layer, scores[i, MASK[i]])
        expected = -logs[every.index(labels[i, MASK[i]].tolist())]
        shares = torch.nn.functional.one_hot(torch.tensor(every)) * logs.exp()[:, None, None]
        assert_close(losses[i], expected)
        assert_close(marginals[i, MASK[i]], shares.sum(0))
        assert paths[i] == every[logs.argmax()]
        total = total + weights[i] * expected
    ours = losses @ torch.tensor(weights).double()
    assert_close(gradients(ours, scores, layer), gradients(total, scores, layer))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_agrees_with_pytorch_crf(reduction):
    peer = pytest.importorskip("torchcrf").CRF(3, batch_first=True).double()
    layer, scores, labels = example()
    layer.load_state_dict(peer.state_dict())
    mask = torch.arange(4) < torch.tensor([4, 1, 2, 3, 4, 2])[:, None]
    ours, theirs = layer(scores, labels, mask, reduction), -peer(scores, labels, mask, reduction)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each.sum(), scores, None, True) for each in (ours, theirs)))
    ours.sum().backward(), theirs.sum().backward()
    assert_close(*({k: p.grad for k, p in each.named_parameters()} for each in (layer, peer)))
    assert layer.decode(scores, mask) == peer.decode(scores, mask)


@pytest.mark.parametrize("kind", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_padding_is_never_read_and_strides_do_not_matter(kind):
    layer, scores, labels = example()
    expected = layer(scores, labels, MASK)
    dirty = scores.masked_fill(~MASK[..., None], torch.nan).permute(2, 1, 0).contiguous()
    labels, mask = labels.masked_fill(~MASK, -100).T.contiguous().T, MASK.to(kind).T.contiguous().T
    loss = layer(dirty.permute(2, 1, 0), labels, mask)
    assert loss == expected
    assert_close(gradients(loss, scores, layer), gradients(expected, scores, layer))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_narrow_types(dtype):
    layer, scores, labels = example(dtype)
    wide, wide_scores = copy.deepcopy(layer).double(), scores.detach().double().requires_grad_()
    loss, expected = layer(scores, labels, MASK), wide(wide_scores, labels, MASK)
    assert_close(loss, expected.float())
    narrowed = [each.to(dtype) for each in gradients(expected, wide_scores, wide)]
    assert_close(gradients(loss, scores, layer), narrowed)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(0, 4), (2, 0)])
def test_batches_without_tokens(reduction, shape):
    layer, scores = CRFLayer(3, reduction), torch.zeros(*shape, 3, requires_grad=True)
    loss = layer(scores, torch.zeros(shape, dtype=int)).sum()
    assert loss == 0
    assert not any(each.any() for each in gradients(loss, scores, layer))
    assert layer.decode(scores) == [[]] * shape[0]


def test_without_gradients_and_after_saving():
    layer, scores, labels = example(constraints=[(0, 0), (0, 1), (1, 0), (1, 1)])
    labels %= 2
    expected = layer(scores, labels, MASK)
    torch.save(layer.state_dict(), file := io.BytesIO())
    other = CRFLayer(3, constraints=[(0, 0), (0, 1), (1, 0), (1, 1)]).double()
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for mode, each in product((torch.no_grad, torch.inference_mode), (layer, other)):
        with mode():
            loss = pickle.loads(pickle.dumps(each))(scores, labels, MASK)
        assert loss == expected
        assert not loss.requires_grad


def test_constraints_hold_in_decoding_and_name_a_bad_label():
    layer = CRFLayer(3, constraints="iob2", classes=IOB)
    scores = torch.tensor([[[0.0, 0, 0], [0, 1, 9], [0, 0, 9]]])
    assert layer.decode(scores, torch.tensor([[0, 1, 1]])) == [[1, 2]]
    with pytest.raises(ValueError, match=r"labels\[0, 2\]: .* 'I-X' follow 'O'"):
        layer(scores, torch.tensor([[0, 0, 2]]), torch.tensor([[0, 1, 1]]))
    with pytest.raises(ValueError, match="pass `classes`"):
        CRFLayer(3, constraints="iob2")
    with pytest.raises(ValueError, match="names a label that is not in"):
        CRFLayer(3, constraints=[("O", "O")])


def test_bad_input():
    layer, scores, labels = example()
    place = (torch.tensor(2), torch.tensor(3))
    for arguments, message in [
        ((scores.to("meta"), labels), "scores is on meta, but this layer runs on the CPU"),
        ((scores[0], labels[0]), r"shape \(batch, tokens, 3\), found \(4, 3\)"),
        ((scores, labels.T), r"labels must have shape \(6, 4\)"),
        ((scores, labels, MASK[1:]), r"mask must have shape \(6, 4\)"),
        ((scores, labels, MASK * -9), "mask must hold 1 .* found -9"),
        ((scores, labels.index_put(place, torch.tensor(-100)), MASK), r"labels\[2, 3\] is -100"),
        ((scores, labels + 2**32), "not from 0 to 2"),
        ((scores.index_put(place, scores.new_tensor(torch.nan)), labels), r"scores\[2, 3\] .* NaN"),
        ((scores.index_put(place, scores.new_tensor(-torch.inf)), labels), "-inf rules out"),
        ((scores, labels.float()), "labels must be integers"),
        ((scores.long(), labels), "floating point"),
        ((scores, labels.tolist()), "must be a tensor"),
        ((scores, labels, None, "max"), "reduction must be one of"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            layer(*arguments)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(layer(scores, labels), scores, create_graph=True)
    layer.end_transitions.data[0] = torch.nan
    with pytest.raises(ValueError, match="end_transitions holds NaN"):
        layer.decode(scores)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("lengths", [[4] * 6, [4, 1, 2, 3, 4, 2]])
def test_time_first_tensors_agree_with_the_default_of_pytorch_crf(reduction, lengths):
    peer = pytest.importorskip("torchcrf").CRF(3).double()
    layer, scores, labels = example(batch_first=False)
    layer.load_state_dict(peer.state_dict())
    given = scores.transpose(0, 1).contiguous()
    mask = torch.arange(4)[:, None] < torch.tensor(lengths)
    ours, theirs = (each(given, labels.T, mask, reduction) for each in (layer, peer))
    assert_close(ours, -theirs)
    assert_close(*(torch.autograd.grad(e.sum(), scores, None, True) for e in (ours, -theirs)))
    assert layer.decode(given, mask) == peer.decode(given, mask)
    marginals = layer.marginals(given, mask)
    with pytest.raises(ValueError, match=r"labels\[0, 5\] is 7"):
        layer(given, labels.T.index_put((torch.tensor(0), torch.tensor(5)), torch.tensor(7)), mask)
    layer.batch_first = True
    assert_close(marginals.transpose(0, 1), layer.marginals(scores, mask.T))


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("options", [{}, {"constraints": "iob2", "classes": IOB}], ids=["", "iob"])
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
def test_gradcheck_of_marginals(batch_first, options, mask):
    layer, scores, _ = example(batch_first=batch_first, **options)
    ruled_out = torch.zeros(6, 4, 3)
    ruled_out[0, 1, 2] = -torch.inf
    # gradcheck moves its inputs in place, so the layer sees its parameters change.
    inputs = (scores, *layer.parameters())
    assert torch.autograd.gradcheck(lambda s, *_: layer.marginals(s + ruled_out, mask), inputs)


@pytest.mark.parametrize("size", [1, 400])  # the larger underflows, and is done in log space
def test_an_entropy_term_has_the_gradient_of_enumeration(size):
    layer, scores, _ = example()
    layer.transitions.data *= size
    total = 0
    for i in (0, 1, 2, 3, 5):
        every, logs = enumerated(layer, scores[i, MASK[i]])
        shares = torch.nn.functional.one_hot(torch.tensor(every)) * logs.exp()[:, None, None]
        total = total + torch.special.entr(shares.sum(0) + 1e-300).sum()
    entropy = torch.special.entr(layer.marginals(scores, MASK)).sum()  # of infinite slope at 0
    assert_close(gradients(entropy, scores, layer), gradients(total, scores, layer))


def test_marginals_under_autocast_and_without_tokens():
    layer, features, labels = example(torch.float32)
    network = torch.nn.Linear(3, 3)

    def gradient():
        scores = network(features)
        loss = layer(scores, labels, MASK) + layer.marginals(scores, MASK).square().sum()
        assert loss.dtype == torch.float32
        return torch.autograd.grad(loss, [network.weight, layer.transitions])

    expected = gradient()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(gradient(), expected, atol=0.1, rtol=0.02)
    empty = torch.zeros(2, 0, 3, requires_grad=True)
    assert not any(each.any() for each in gradients(layer.marginals(empty).sum(), empty, layer))
    overflowed = gradients(layer.marginals(features).sum() * torch.inf, features, layer)
    assert all(each.isnan().all() for each in overflowed)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("method", ["loss", "marginals"])
def test_derivatives_that_would_be_zero_are_refused(method):
    layer, scores, labels = example()

    def value(scores):
        return layer(scores, labels) if method == "loss" else layer.marginals(scores)[0, 0, 0]

    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(value(scores), scores, create_graph=True)
    with pytest.raises(NotImplementedError, match="jvp"), torch.autograd.forward_ad.dual_level():
        value(torch.autograd.forward_ad.make_dual(scores.detach(), torch.ones_like(scores)))
    with pytest.raises(RuntimeError, match="as a constant"):
        torch.jit.trace(value, scores)


def test_the_name_of_pytorch_crf_leads_to_ours():
    with pytest.raises(TypeError, match="did you mean 'n_labels'"):
        CRFLayer(num_tags=3)


@pytest.mark.parametrize("weights", [torch.ones(6), torch.arange(6.0)])
def test_the_second_order_agrees_with_enumeration(weights):
    layer, scores, labels = example(order=2)
    direction, total = torch.randn(scores.shape).double(), 0
    for row, real in enumerate(MASK):
        if real.any():
            paths, logs = enumerated(layer, scores[row, real])
            assert layer.decode(scores, MASK)[row] == paths[logs.argmax()]
            along = torch.stack([direction[row, real][range(len(p)), p].sum() for p in paths])
            total += (
                logs.exp() @ along - weights[row] * logs[paths.index(labels[row, real].tolist())]
            )
    ours = layer(scores, labels, MASK, "none") @ weights.double()
    ours = ours + (layer.marginals(scores, MASK) * direction).sum()
    assert_close(ours, total)
    assert_close(gradients(ours, scores, layer), gradients(total, scores, layer))


def test_past_a_limit_comes_a_refusal():
    """The tensors are views of one number, so they take no memory."""

    def zeros(*shape):
        return torch.zeros(1).expand(shape)

    for call, limit in [
        (lambda: CRFLayer(20_001), "20,?000"),
        (lambda: CRFLayer(201, order=2), "200"),
        (lambda: Chain(zeros(1, 2, 20_001), zeros(20_001, 20_001)), "20,?000"),
        (lambda: Chain(zeros(1, 2, 201), zeros(201, 201), trigrams=zeros(201, 201, 201)), "200"),
        (lambda: Chart(zeros(1, 5002, 5002, 1)), "5,?000"),
        (lambda: Chart(zeros(1, 3, 3, 1).double() + 1e101).log_partition(), r"1e\+100"),
    ]:
        with pytest.raises(ValueError, match=limit):
            call()
