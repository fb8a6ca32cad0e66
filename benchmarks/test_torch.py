from functools import partial

import pytest
import torch
import torchcrf
from torch.testing import assert_close

import loglin_core as ll
from benchmarks.measuring import first_calls, on_one_and_two
from loglin_core.integrations.torch import CRFLayer

ROUNDS = 200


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
