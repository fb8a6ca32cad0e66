"""How much probability each symbol puts on finite trees.

The masses are the least solution of ``z[A] = sum over A -> B C of p z[B] z[C] + ...``. Plain
iteration barely moves on a grammar that is about to leak, so this takes Newton's steps from 0,
which rise to that solution (Etessami and Yannakakis, 2009).
"""

import numpy as np

from loglin_core.support.arrays import Flags, Floats, sums_by
from loglin_core.trees.grammar import Grammar


def masses_of(grammar: Grammar, probabilities: Floats) -> Floats:
    """Give each symbol's mass, or inf if probabilities that sum to over 1 make one infinite."""
    from scipy.sparse import coo_array, eye_array
    from scipy.sparse.linalg import splu

    n, n_rules = len(grammar.symbols), len(grammar.rules)
    lexical = sums_by(grammar.parents[n_rules:], probabilities[n_rules:], n)
    excess = sums_by(grammar.parents, probabilities, n) - 1
    used = _usable(grammar, probabilities[:n_rules] > 0, lexical > 0)
    excess = np.where(np.abs(excess) < 1e-11, 0, excess)
    excess -= sums_by(grammar.rules[~used, 0], probabilities[:n_rules][~used], n)
    (parent, left, right), p = grammar.rules[used].T, probabilities[:n_rules][used]
    z = np.append(np.zeros(n), 1)  # a missing right child is the last, with a mass of 1
    cells = np.append(parent, parent), np.append(left, right % (n + 1))
    for _ in range(200):
        residual = lexical + sums_by(parent, p * z[left] * z[right], n) - z[:n]
        # Near 1, the same in terms of what is lacking keeps its digits.
        u = 1 - z
        near = excess + u[:n] - sums_by(parent, p * (u[left] + u[right] * z[left]), n)
        residual = np.where(z[:n] > 0.5, near, residual)
        if not residual.any():
            break
        slopes = coo_array((np.append(p * z[right], p * z[left]), cells), (n, n + 1)).tocsc()
        try:
            step = splu((eye_array(n) - slopes[:, :n]).tocsc()).solve(residual)
        except RuntimeError:  # singular: at a solution that is about to vanish, or past all
            step = np.where(np.abs(residual) < 1e-14, 0, -1.0)
        if (step < -1e-6).any():
            return np.full(n, np.inf)
        z[:n] += step
        if (np.abs(step) <= 1e-13 * z[:n] + 1e-300).all():
            break
    return np.asarray(np.maximum(z[:n], 0))


def _usable(grammar: Grammar, positive: Flags, yields: Flags) -> Flags:
    """Tell the rules whose children all yield words in the end."""
    parent, left, right = grammar.rules.T
    reached = np.append(yields, True)
    while True:
        usable: Flags = positive & reached[left] & reached[right]
        if reached[parent[usable]].all():
            return usable
        reached[parent[usable]] = True
