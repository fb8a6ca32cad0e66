"""The numbers behind the pictures, for each kind of model."""

import sys
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

import loglin_core as ll
from loglin_core.features.discrete import valid_names
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.choices.conditional import LinearClassifier
from loglin_core.models.networks.binary_units import MAX_UNITS, BinaryModel
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.columns import as_collection
from loglin_core.support.types import Label
from loglin_core.support.values import to_python

Ranking = Sequence[tuple[object, float]]


def wrong_model(picture: str, wanted: str, model: object) -> TypeError:
    """Return the error that says which models a picture is for."""
    found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
    return TypeError(f"{picture} draws {wanted}, found {found}")


def indices_of(wanted: Iterable[Label] | None, names: Sequence[Label], what: str) -> list[int]:
    """Return the positions of some names; None means all."""
    if wanted is None:
        return list(range(len(names)))
    numbers, listed = {name: k for k, name in enumerate(names)}, list(as_collection(wanted, what))
    for name in listed:
        if name not in numbers:
            raise ValueError(f"{name!r} is not one of the {what}: {valid_names(names)}")
    checks.count(len(listed), f"the number of {what}")
    return [numbers[name] for name in listed]


def top_ranking(model: object, label: Label, n: int) -> tuple[Ranking, str]:
    """Return the n highest (name, value) pairs, and what the values are."""
    if isinstance(model, ll.JointMaxEnt):
        if label is not None:
            raise ValueError(f"a JointMaxEnt has no labels, found {label!r}")
        weights = zip(model.weight_names(), model.weights_.tolist(), strict=True)
        return sorted(weights, key=lambda pair: -abs(pair[1]))[:n], "weight"
    if isinstance(model, ll.PCFG):
        return _rules(model, label, n)
    if isinstance(model, ll.Ranker):
        return model.top_features(label, n), "weight"
    if not isinstance(
        model, LinearClassifier | LinearTagger | ll.FeatureHMM | ll.TreeCRF | ll.HMM | ll.NaiveBayes
    ):
        wanted = "a classifier, ranker, tagger, grammar or JointMaxEnt"
        raise wrong_model("top_features", wanted, model)
    weighted = model.to_loglinear() if isinstance(model, ll.HMM | ll.NaiveBayes) else model

    def top(of: Label) -> Ranking:
        found = weighted.top_features(of, n)  # type: ignore[arg-type]
        if isinstance(model, ll.NaiveBayes):
            return [(name, model.probabilities_[of, name]) for name, _ in found]
        return found if weighted is model else [(name, float(np.exp(w))) for name, w in found]

    meaning = "weight" if weighted is model else "probability, given the label"
    if label is not None:
        return top(label), meaning
    classes = map(to_python, model.classes_)
    return _highest([(f"{name} → {of}", w) for of in classes for name, w in top(of)], n), meaning


def transition_block(model: object) -> tuple[Floats, list[Label], bool]:
    """Return the (L + 2, L) log scores, the labels, and whether they are log probabilities."""
    layers = sys.modules.get("loglin_core.integrations.torch")
    if layers is not None and isinstance(model, layers.CRFLayer):
        return model.transition_scores(), model.classes, False
    if isinstance(model, JointTagger):
        scores = model.state_.joint_scores
        block = scores.transitions.copy()
        if not scores.ends:
            block[-1] = np.nan
        return block, model.classes_, scores.local
    if isinstance(model, ll.GaussianHMM | ll.PoissonHMM):
        block = model.state_.block.copy()
        block[-1] = np.nan
        return block, model.classes_, True
    if not isinstance(model, LinearTagger):
        raise wrong_model("transitions", "a tagger or a CRFLayer", model)
    return model.state_.transitions, list(model.state_.labels), False


def coupling_table(
    model: object, variables: Iterable[Label] | None
) -> tuple[Floats, list[Label], list[Label], str]:
    """Return the couplings, the names of their rows and columns, and what they are."""
    if isinstance(model, BinaryModel):
        state, table = model.state_, model.couplings_
        names = [*(f"hidden {k}" for k in range(state.n_hidden)), *state.variables]
        hidden = list(range(state.n_hidden))
        visible = [len(hidden) + k for k in indices_of(variables, state.variables, "variables")]
        rows, columns = (hidden, visible) if isinstance(model, ll.RBM) else [hidden + visible] * 2
        table = table[np.ix_(rows, columns)]
        return table, [names[k] for k in rows], [names[k] for k in columns], "coupling"
    if not isinstance(model, ll.MarkovNetwork | ll.BayesianNetwork):
        wanted = "a Markov or Bayesian network, or one of binary units"
        raise wrong_model("couplings", wanted, model)
    every = model.variables_
    names = [every[k] for k in indices_of(variables, every, "variables")]
    checks.count(len(names), "the number of variables to draw (choose `variables`)", 1, MAX_UNITS)
    network = model if isinstance(model, ll.MarkovNetwork) else model.to_loglinear()
    factors = _merged(network.factors_, {name: k for k, name in enumerate(every)})
    signed = all(max(factor.shape) == 2 == factor.ndim for factor in factors.values())
    numbers, table = {name: k for k, name in enumerate(names)}, np.zeros((len(names),) * 2)
    for scope, factor in factors.items():
        for (i, a), (j, b) in combinations(enumerate(numbers.get(every[v]) for v in scope), 2):
            if a is not None and b is not None:
                ratio = _log_odds_ratio(np.moveaxis(factor, (i, j), (0, 1)), signed)
                table[a, b] = table[b, a] = max(table[a, b], ratio, key=abs)
    return table, names, names, "log odds ratio" if signed else "largest log odds ratio"


def _highest(ranking: Ranking, n: int) -> Ranking:
    return sorted(ranking, key=lambda pair: -pair[1])[:n]


def _rules(model: ll.PCFG, label: Label, n: int) -> tuple[Ranking, str]:
    """Take a label's rules from every symbol that annotates it with its parents."""
    keys = [key for key in model.probabilities_ if label in (None, key[0], key[0].split("^<")[0])]
    if not keys:
        raise ValueError(f"there is no label {label!r}; the labels are {model.classes_!r:.300}")
    # The probabilities of different symbols' rules say little side by side.
    counted = len({parent for parent, _ in keys}) > 1 and any(model.counts_.values())
    values = model.counts_ if counted else model.probabilities_
    rules = [
        (f"{parent} → {repr(rhs) if isinstance(rhs, str) else ' '.join(rhs)}", values[parent, rhs])
        for parent, rhs in keys
    ]
    return _highest(rules, n), "count" if counted else "probability"


def _merged(
    factors: Iterable[tuple[Sequence[Label], Floats]], numbers: dict[Label, int]
) -> dict[tuple[int, ...], Floats]:
    """Add up the tables of the same two or more variables."""
    merged: dict[tuple[int, ...], Floats] = {}
    for names, table in factors:
        if len(scope := [numbers[name] for name in names]) > 1:
            key = tuple(sorted(scope))
            merged[key] = merged.get(key, 0) + table.transpose(np.argsort(scope))
    return merged


def _log_odds_ratio(table: Floats, signed: bool) -> float:
    """Return the largest t[a, b] - t[a', b] - t[a, b'] + t[a', b'], whatever the further axes hold.

    It is 0 just if the table is a sum of one for each variable, so it ignores how scores are shared
    with other factors. NaN, from -inf minus -inf, compares states that never occur.
    """
    with np.errstate(invalid="ignore"):
        if signed and table.shape == (2, 2):
            ratio = float(table[0, 0] + table[1, 1] - table[0, 1] - table[1, 0])
            return 0.0 if np.isnan(ratio) else ratio
        spreads = (np.fmax.reduce(d := table - row, 1) - np.fmin.reduce(d, 1) for row in table)
        return max(float(np.fmax.reduce(spread, None, initial=0)) for spread in spreads)
