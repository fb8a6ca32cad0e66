import pytest
import torch
import torchcrf
from torch.testing import assert_close

from benchmarks import jobs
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

    seconds, expected = jobs.timed(lambda: step(peer, lambda: -peer(scores, labels, mask)), ROUNDS)
    job = f"CRFLayer forward and backward, {'padded' if padded else 'whole'} rows"
    ours = race(job, seconds, lambda: step(layer, lambda: layer(scores, labels, mask)), 10, ROUNDS)
    assert_close(ours, expected, rtol=1e-3, atol=1e-3)  # the peer sums in float32


def test_decode(race):
    peer, layer, scores, _, mask = batch(True)
    with torch.no_grad():
        seconds, expected = jobs.timed(lambda: peer.decode(scores, mask), ROUNDS)
    ours = race("CRFLayer.decode", seconds, lambda: layer.decode(scores, mask), 10, ROUNDS)
    assert ours == expected
