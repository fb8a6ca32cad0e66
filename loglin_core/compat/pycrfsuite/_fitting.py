"""Trains CRFsuite's model with our solvers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.compat.pycrfsuite._parameters import UNLIMITED, Value
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.problems import ChainProblem, FeatureBlock
from loglin_core.solvers import solve as solving
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.solvers.monitor import Monitor, Record, Result
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, starts_of

_MARGIN_GAP = 1e-2  # StructuredSVM's default


@dataclass(frozen=True)
class Labelled:
    """Sequences that are not empty, with the number of each item's label."""

    corpus: Corpus
    gold: Ids

    def subset(self, kept: Flags) -> "Labelled":
        """Keep some of the sequences."""
        if kept.all():
            return self
        corpus = self.corpus
        lengths, sizes = np.diff(corpus.bounds), np.diff(corpus.offsets)
        rows = np.repeat(kept, lengths)
        entries = np.repeat(rows, sizes)
        values = None if corpus.values is None else corpus.values[entries]
        offsets, starts = starts_of(sizes[rows]), starts_of(lengths[kept])
        return Labelled(
            Corpus(offsets, corpus.ids[entries], values, starts=starts), self.gold[rows]
        )


class Features(NamedTuple):
    """The features that have weights. The flat weights are those of the two indexes in turn."""

    states: FeatureIndex
    transitions: FeatureIndex  # its rows for the start and the end are empty

    @property
    def size(self) -> int:
        """The number of features."""
        return self.states.size + self.transitions.size

    def keys(self) -> Offsets:
        """Return the key of each feature, as `Contents` numbers them."""
        first = self.states.n_attributes * self.states.n_labels
        return np.append(self.states.keys(), first + self.transitions.keys())

    def predict(self, weights: Floats, corpus: Corpus) -> Ids:
        """Return the best labels under some weights."""
        states, steps = np.split(weights, [self.states.size])
        table = self.transitions.table(steps, 0, self.transitions.n_attributes)
        scorer, n_threads = engine.Scorer(self.states, states), checks.threads(None)
        return ChainBatch(corpus.bounds, table, n_threads, None, scorer, corpus).best()


class Plan(NamedTuple):
    """One of CRFsuite's algorithms in our terms."""

    title: str
    solver: str
    l1: float
    l2: float
    tol: float
    max_iter: int | None
    min_error_rate: float = 0.0  # the share of wrong sequences below which a perceptron stops


def plan_for(algorithm: str, parameters: Mapping[str, Value]) -> Plan:
    """Translate an algorithm and its parameters."""

    def number(name: str, positive: bool = False) -> float:
        return checks.number(parameters.get(name, 0.0), name, positive=positive)

    max_iter = checks.count(parameters["max_iterations"], "max_iterations", 0)
    if algorithm in ("lbfgs", "l2sgd"):
        # To CRFsuite's L-BFGS, 0 also means no limit.
        limit = (
            None if max_iter >= UNLIMITED or (algorithm == "lbfgs" and not max_iter) else max_iter
        )
        return Plan(
            "Maximum likelihood", "auto", number("c1"), number("c2"), number("delta"), limit
        )
    if algorithm == "ap":
        return Plan("Averaged perceptron", "perceptron", 0, 0, 0, max_iter, number("epsilon"))
    c = number("c", True) if algorithm == "pa" else number("variance", True) / number("gamma", True)
    return Plan("Structured SVM", "margin", 0, 0.5 / c, _MARGIN_GAP, max_iter)


def choose_features(
    data: Labelled, n: int, n_labels: int, parameters: Mapping[str, Value]
) -> Features:
    """Choose the features among n attributes. Unseen ones have frequency 0, so a cut drops them."""
    min_frequency = float(parameters["feature.minfreq"])
    corpus, gold = data.corpus, data.gold.astype(np.int64)
    if min_frequency > 0:
        keys = corpus.ids.astype(np.int64) * n_labels + gold[corpus.entry_rows()]
        keys, numbers = np.unique(keys, return_inverse=True)
        frequencies = np.bincount(numbers, np.abs(corpus.entry_values()))
        states = FeatureIndex.of_keys(keys[frequencies >= min_frequency], n, n_labels)
    else:
        kind = "all" if parameters["feature.possible_states"] else "observed"
        labels = LabelSets.of_codes(data.gold, n_labels)
        seen = FeatureIndex.count(kind, 1, corpus, n, labels, np.ones(corpus.n_rows, bool))
        states = FeatureIndex.choose(kind, 1, seen, n, n_labels)
    steps = np.delete(np.roll(gold, 1) * n_labels + gold, corpus.bounds[:-1])
    counts = np.bincount(steps, minlength=n_labels**2).reshape(n_labels, n_labels)
    is_possible = (counts > 0) | bool(parameters["feature.possible_transitions"])
    transitions = np.pad((counts >= min_frequency) & is_possible, ((0, 2), (0, 0)))
    return Features(states, FeatureIndex.of_table(transitions))


def solve(
    plan: Plan, data: Labelled, features: Features, report: Callable[[float, Floats], None]
) -> Result:
    """Train, and report each iteration's loss and weights."""
    n_sequences, n_labels = len(data.corpus.bounds) - 1, features.states.n_labels
    latest = start = np.zeros(features.size)
    if not features.size:
        return Result(start, 0.0, "none", True, [])

    def keep(weights: Floats) -> float:
        nonlocal latest
        latest = weights
        return 0.0

    def follow(record: Record) -> bool:
        report(record["objective"], latest)
        return bool(plan.min_error_rate and record["objective"] < plan.min_error_rate * n_sequences)

    problem = ChainProblem(
        (FeatureBlock(features.states, data.corpus), FeatureBlock(features.transitions)),
        np.ones(n_sequences),
        data.corpus.bounds,
        gold=LabelSets.of_codes(data.gold, n_labels),
        constraints=np.zeros((n_labels + 2, n_labels)),
    )
    monitor = Monitor(plan.tol, plan.max_iter, callback=follow, validate=keep)
    objective = Likelihood(problem, plan.l1, plan.l2, None)
    seen = 0 if plan.solver == "perceptron" else None  # CRFsuite's does not whiten columns
    # A set number of iterations is the custom here, so falling short of `tol` is no news.
    return solving.solve(objective, start, plan.solver, monitor, warns=False, seen=seen)
