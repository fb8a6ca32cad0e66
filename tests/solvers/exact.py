"""An optimum that shares no code with the package, for small problems in any units.

Every outcome is listed with its features. These are made orthonormal in 80-digit arithmetic, after
which scipy can minimise the objective in float64.
"""

import decimal
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

precise = np.vectorize(decimal.Decimal, otypes=[object])


def outcomes_of(model, X, y):
    """Return the features (choices, outcomes, weights), and each outcome's mistakes."""
    index = {name: k for k, name in enumerate(model.weight_names())}
    if type(model).__name__ == "JointMaxEnt":  # X has a row for each outcome
        return precise(X) - precise(X[y, None]), 1.0 * (np.arange(len(X)) != np.c_[y])

    def features(rows, labels, before=None, ends=True):
        vector = precise(np.zeros(len(index)))
        terms = [(("end", None, labels[-1]), 1.0)] * ends
        for row, label in zip(rows, labels, strict=True):
            move = ("start", None) if before is None else ("transition", before)
            terms += [((*move, label), 1.0), (("intercept", None, label), 1.0)]
            for j, value in enumerate(row):
                terms += [(("attribute", name, label), value) for name in (j, f"x{j}")]
            before = label
        for name, value in terms:
            if name in index:
                vector[index[name]] += decimal.Decimal(value)
        return vector

    kind, choices = type(model).__name__, []
    for x, gold in zip(X, y, strict=True):
        if kind == "Ranker":
            choices.append([(features([row], [None]), k != gold) for k, row in enumerate(x)])
        elif x.ndim == 1:
            choices.append([(features([x], [k]), k != gold) for k in model.classes_.tolist()])
        elif kind == "MEMM":
            for t, row in enumerate(x):
                context = gold[t - 1] if t else None, t == len(x) - 1
                choices.append(
                    [(features([row], [k], *context), k != gold[t]) for k in model.classes_]
                )
        else:
            choices.append(
                [
                    (
                        features(x, path),
                        sum(g not in (k, None) for k, g in zip(path, gold, strict=True)),
                    )
                    for path in itertools.product(model.classes_, repeat=len(x))
                ]
            )
    mistakes = np.array([[cost for _, cost in choice] for choice in choices], float)
    table = np.array([[vector for vector, _ in choice] for choice in choices])
    return table - table[np.arange(len(table)), mistakes.argmin(axis=1), None], mistakes


def log_sum(scores):
    top = scores.max(axis=1, keepdims=True)
    shares = np.exp(scores - top)
    totals = shares.sum(axis=1, keepdims=True)
    return (top + np.log(totals)).sum(), shares / totals


@dataclass
class Exact:
    """A likelihood or a hinge loss, with its penalties."""

    features: np.ndarray
    mistakes: np.ndarray
    penalized: np.ndarray
    l1: float
    l2: float
    hinge: bool = False

    @classmethod
    def of(cls, model, X, y, l1, l2):
        penalized = np.array(["intercept" not in str(name) for name in model.weight_names()])
        with decimal.localcontext(prec=80):
            return cls(*outcomes_of(model, X, y), penalized, l1, l2, "SVM" in type(model).__name__)

    def value(self, w):
        with decimal.localcontext(prec=80):
            return self._total((self.features @ precise(w)).astype(float), w[self.penalized])

    def optimum(self, near=None):
        """Return the least value found from zero or, since hidden labels allow several, `near`."""
        with decimal.localcontext(prec=80):
            columns, to_weights, start = self._orthonormal(near)
        n, n_slacks = len(start), len(columns) if self.hinge else len(to_weights) * bool(self.l1)

        def smooth(point):
            z, slacks = point[:n], point[n:]
            w = to_weights @ z
            value, slope = self.l2 * w @ w + slacks.sum(), 2 * self.l2 * w @ to_weights
            if not self.hinge:
                loss, shares = self._likelihood(columns @ z)
                value, slope = value + loss, slope + np.einsum("ij,ijk", shares, columns)
            return value, np.append(slope, np.ones(n_slacks))

        # Each slack variable is at least an example's hinge loss, or a weight's l1 term.
        if self.hinge:
            each = np.repeat(np.eye(n_slacks), columns.shape[1], axis=0)
            rows, least = np.hstack([-columns.reshape(-1, n), each]), self.mistakes.ravel()
        else:
            terms, each = self.l1 * to_weights[:n_slacks], np.eye(n_slacks)
            rows, least = np.block([[terms, each], [-terms, each]]), 0
        bounds = {"type": "ineq", "fun": lambda point: rows @ point - least, "jac": lambda _: rows}
        z = minimize(
            smooth,
            np.append(start, np.full(n_slacks, self.mistakes.max())),
            jac=True,
            method="SLSQP",
            constraints=[bounds] if n_slacks else [],
            options={"ftol": 1e-11, "maxiter": 500},
        ).x[:n]
        return self._total(columns @ z, to_weights @ z)

    def _likelihood(self, scores):
        free, gold = log_sum(scores), log_sum(np.where(self.mistakes, -np.inf, scores))
        return free[0] - gold[0], free[1] - gold[1]

    def _total(self, scores, w):
        loss = (
            (scores + self.mistakes).max(axis=1).sum()
            if self.hinge
            else self._likelihood(scores)[0]
        )
        return loss + self.l1 * np.abs(w).sum() + self.l2 * w @ w

    def _orthonormal(self, near):
        """Run Gram-Schmidt on the features, above rows for the penalty and for the weights."""
        n = len(self.penalized)
        ridge = np.diag(self.penalized * np.sqrt(self.l2 + self.l1))
        matrix = np.vstack([self.features.reshape(-1, n), precise(ridge), precise(np.eye(n))])
        found = []
        for column in matrix.T:
            size = column[:-n] @ column[:-n]
            for unit in found:
                column = column - unit * (unit[:-n] @ column[:-n])
            if (left := column[:-n] @ column[:-n]) > size * decimal.Decimal("1e-90"):
                found.append(column / left.sqrt())
        basis = np.array(found).T
        start = np.zeros(len(found)) if near is None else matrix[:-n] @ precise(near) @ basis[:-n]
        basis = basis.astype(float)
        columns = basis[: -2 * n].reshape(*self.mistakes.shape, -1)
        return columns, basis[-n:][self.penalized], start.astype(float)
