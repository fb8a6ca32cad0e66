from functools import partial

import pytest
import torch
import torchcrf
from torch.testing import assert_close

import loglin_core as ll
from benchmarks.measuring import first_calls, on_one_and_two
from loglin_core.integrations.torch import Chain, Chart, CRFLayer

ROUNDS = 200
# Our methods, and torch-struct's names for them.
VERBS = {
    "log_partition": "partition",
    "entropy": "entropy",
    "marginals": "marginals",
}


def on_our_cores(call):
    """Return what prepares a call, by giving PyTorch the cores that the process has just then."""

    def prepare():
        if torch.get_num_threads() != ll.info()["threads"]:
            torch.set_num_threads(ll.info()["threads"])
        return call

    return prepare


def theirs(call):
    return on_one_and_two(lambda: first_calls(on_our_cores(call), ROUNDS))


def batch(padded):
    torch.manual_seed(0)
    peer, layer = torchcrf.CRF(17, batch_first=True), CRFLayer(17)
    layer.load_state_dict(peer.state_dict())
    mask = torch.arange(50) < torch.randint(10 if padded else 50, 51, (32, 1))
    return peer, layer, torch.randn(32, 50, 17).requires_grad_(), torch.randint(17, (32, 50)), mask


@pytest.mark.parametrize("padded", [False, True], ids=["whole", "padded"])
def test_forward_and_backward(race, padded):
    peer, layer, scores, labels, mask = batch(padded)

    def step(module, loss):
        module.zero_grad()
        scores.grad = None
        loss().backward()
        return scores.grad, module.transitions.grad

    runs = theirs(lambda: step(peer, lambda: -peer(scores, labels, mask)))
    race(
        f"`CRFLayer` forward and backward, {'padded' if padded else 'whole'} rows",
        ("pytorch-crf", *runs),
        on_our_cores(lambda: step(layer, lambda: layer(scores, labels, mask))),
        10,
        lambda ours: assert_close(ours, runs[0].result, rtol=1e-3, atol=1e-3),  # it sums in float32
        rounds=ROUNDS,
    )


def test_decode(race):
    peer, layer, scores, _, mask = batch(True)
    with torch.no_grad():
        runs = theirs(lambda: peer.decode(scores, mask))

    def judge(paths):
        assert paths == runs[0].result

    call = partial(layer.decode, scores, mask)
    race(
        "`CRFLayer.decode`", ("pytorch-crf", *runs), on_our_cores(call), None, judge, rounds=ROUNDS
    )


def beside_torch_struct(race, job, ours, peer, judge, rounds):
    runs = on_one_and_two(lambda: first_calls(on_our_cores(peer), rounds))
    judge = partial(judge, runs[0].result)
    race(f"{job} and backward", ("torch-struct", *runs), on_our_cores(ours), 10, judge, rounds=30)


def forward_and_backward(value, inputs, slope):
    return value.detach(), *torch.autograd.grad(value, inputs, slope)


def close(expected, found):
    assert_close(found, expected, rtol=1e-3, atol=2e-3)  # it sums in float32


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("per_step", [False, True], ids=["shared", "steps"])
def test_chain(race, verb, per_step):
    torch_struct = pytest.importorskip("torch_struct")
    _, _, scores, _, mask = batch(True)
    mask[0] = True  # torch-struct needs a row without padding
    inputs = scores, torch.randn(*(32, 49) * per_step, 17, 17).requires_grad_()
    slope = torch.randn(scores.shape) * mask[..., None] if verb == "marginals" else torch.ones(32)

    def peer():  # it takes the scores of steps alone, by next and then previous label
        first = torch.nn.functional.pad(scores[:, :1, None, :], (0, 0, 0, 0, 0, 48))
        steps = inputs[1].mT + scores[:, 1:, :, None] + first
        value = getattr(torch_struct.LinearChainCRF(steps.contiguous(), mask.sum(1)), VERBS[verb])
        if verb == "marginals":
            value = torch.cat([value[:, :1].sum(2), value.sum(3)], 1) * mask[..., None]
        return forward_and_backward(value, inputs, slope)

    def ours():
        return forward_and_backward(getattr(Chain(*inputs, mask), verb)(), inputs, slope)

    job = f"`Chain.{verb}`{', a matrix a step,' * per_step}"
    beside_torch_struct(race, job, ours, peer, close, 3)


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
@pytest.mark.parametrize("verb", VERBS)
def test_chart(race, verb):
    torch_struct = pytest.importorskip("torch_struct")
    torch.manual_seed(0)
    scores, lengths = torch.randn(32, 41, 41, 30).requires_grad_(), torch.randint(10, 41, (32,))
    lengths[0] = 40
    mask = torch.arange(40) < lengths[:, None]
    slope = torch.randn(scores.shape) if verb == "marginals" else torch.ones(32)

    def by_last_word(tensor):  # torch-struct's layout
        return tensor[:, :-1, 1:].contiguous() if tensor.ndim == 4 else tensor

    spans, its_slope = by_last_word(scores.detach()).requires_grad_(), by_last_word(slope)

    def peer():
        value = getattr(torch_struct.TreeCRF(spans, lengths), VERBS[verb])
        return forward_and_backward(value, spans, its_slope)

    def ours():
        return forward_and_backward(getattr(Chart(scores, mask), verb)(), scores, slope)

    def judge(expected, found):
        close(expected, tuple(map(by_last_word, found)))

    beside_torch_struct(race, f"`Chart.{verb}`", ours, peer, judge, 7)
