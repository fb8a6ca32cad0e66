from functools import partial

import pytest
import torch
import torchcrf
from torch.testing import assert_close

from benchmarks.measuring import measured
from loglin_core.integrations.torch import CRFLayer

ROUNDS = 200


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

    run = measured(lambda: step(peer, lambda: -peer(scores, labels, mask)), ROUNDS)
    race(
        f"`CRFLayer` forward and backward, {'padded' if padded else 'whole'} rows",
        ("pytorch-crf", run),
        lambda: lambda: step(layer, lambda: layer(scores, labels, mask)),
        10,
        lambda ours: assert_close(ours, run.result, rtol=1e-3, atol=1e-3),  # it sums in float32
        rounds=ROUNDS,
    )


def test_decode(race):
    peer, layer, scores, _, mask = batch(True)
    with torch.no_grad():
        run = measured(lambda: peer.decode(scores, mask), ROUNDS)

    def judge(paths):
        assert paths == run.result

    call = partial(layer.decode, scores, mask)
    race("`CRFLayer.decode`", ("pytorch-crf", run), lambda: call, None, judge, rounds=ROUNDS)
