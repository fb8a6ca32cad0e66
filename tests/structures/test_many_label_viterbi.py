"""With many labels Viterbi skips most rows. The oracle takes the whole product in numpy."""

import numpy as np
import pytest

from loglin_core._native import engine
from loglin_core.models.chains.constraints import constraint_block
from loglin_core.structures.chain_batch import ChainBatch


def viterbi(scores, block):
    """Return the best path, with ties going to the lowest label, and its score."""
    best = [block[-2] + scores[0]]
    for row in scores[1:]:
        best.append((best[-1][:, None] + block[:-2]).max(axis=0) + row)
    path = [(best[-1] + block[-1]).argmax()]
    for row in best[-2::-1]:
        path.append((row + block[:-2, path[-1]]).argmax())
    return path[::-1], (best[-1] + block[-1]).max()


def mask_of(kind, n, random):
    if kind in ("iob2", "iobes"):
        roles = "BI" if kind == "iob2" else "BIES"
        return constraint_block(kind, ["O", *(f"{a}-{k}" for k in range(n) for a in roles)][:n])
    return np.where(random.random((n + 2, n)) < kind, -np.inf, 0.0)


@pytest.mark.parametrize("mask", [0, 0.3, 0.93, "iob2", "iobes"])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("n", [49, 64, 133])
def test_skipping_rows_changes_neither_the_path_nor_its_score(n, ties, mask):
    random = np.random.default_rng(n)
    block = random.normal(size=(n + 2, n)) + mask_of(mask, n, random)
    for spread in (0, 0.5, 3, 20):
        scores = spread * random.normal(size=(25, n))
        scores[random.random(scores.shape) < 0.05] = -np.inf
        if ties:
            block, scores = block.round(), scores.round()
        path, score = viterbi(scores, block)
        found = np.empty(25, np.int32)
        batch = ChainBatch(np.array([0, 25]), block, 1, scores)
        assert engine.run_chains(batch, best=found)[0] == score
        assert score == -np.inf or found.tolist() == path


def test_a_position_without_a_possible_label_is_refused():
    scores = np.zeros((4, 60))
    scores[1] = -np.inf
    with pytest.raises(ValueError, match="no possible labelling"):
        ChainBatch(np.array([0, 4]), np.zeros((62, 60)), 1, scores).best()
