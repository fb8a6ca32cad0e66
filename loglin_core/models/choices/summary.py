"""`summary`: a fitted choice model's estimates with their errors, and what limits their reading."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.models.choices.coefficients import CoefficientTable
from loglin_core.models.choices.contrasts import categories_of, terms_of
from loglin_core.models.linear import Linear
from loglin_core.problems import ChoiceProblem, FeatureBlock
from loglin_core.solvers.estimation import Optimum, maximize, structural_curvature
from loglin_core.solvers.information import Design, design_of
from loglin_core.solvers.uncertainty import MAX_WEIGHTS
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids
from loglin_core.support.blas import numpy_blas
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.types import Label

FEW_CLUSTERS = 30
MANY_WEIGHTS = 500  # from here on, factorising the Hessian is worth BLAS's threads
CHECKED_WORK = 1e10  # a penalised model is refitted without its penalty if a step costs no more


class Request(NamedTuple):
    """The arguments of `summary` that say what to show."""

    covariance: str
    clusters: Ids | None  # a number for each example
    reference: object  # a level for each of some categories
    reference_class: Label
    confidence: float


class Sample(NamedTuple):
    """The data of a summary, and the settings that the model was fitted with."""

    problem: ChoiceProblem
    repeats: Floats  # how often each example counts; the problem's weights may hold more than that
    X: object  # as it was given, for the order of a frame's categories
    l1: float
    l2: float
    tol: float
    n_threads: int | None


def check_size(state: Linear) -> None:
    """Refuse a model that is too large for a summary, before any data is read."""
    if (n := _n_weights(state)) > MAX_WEIGHTS:
        raise ValueError(
            f"a summary takes up to {MAX_WEIGHTS:,} weights, but the model has {n:,}; "
            "top_features lists the strongest"
        )


def summarize(model: str, state: Linear, sample: Sample, request: Request) -> CoefficientTable:
    """Return the table for a state on its training data."""
    with numpy_blas.held(_n_weights(state) < MANY_WEIGHTS):
        return _table(model, state, sample, request)


def _n_weights(state: Linear) -> int:
    return sum(math.prod(block.shape) for block in state.blocks.values())


def _table(model: str, state: Linear, sample: Sample, request: Request) -> CoefficientTable:
    kind = checks.choice(request.covariance, "covariance", ("hessian", "robust"))
    kind = kind if request.clusters is None else "clustered"
    confidence = checks.number(request.confidence, "confidence", positive=True)
    if confidence >= 1:
        raise ValueError(f"confidence must lie between 0 and 1, found {confidence:g}")
    if request.clusters is not None and (n := len(request.clusters)) != len(sample.repeats):
        raise ValueError(f"clusters has {n} ids, but there are {len(sample.repeats)} examples")
    # Columns may be combined only if no weight is held at 0.
    may_mix = not sample.l1 and state.blocks["attributes"].index.offsets is None
    design = design_of(problem := sample.problem, may_mix, sample.n_threads)
    start, free, penalized = _weights_of(state, design)
    names, contrasts, references, base = _rows_of(state, design, sample, request)
    found, free_there = _optimum(design, sample, start, free, penalized)
    is_penalized = bool(sample.l1 or sample.l2)
    rank, unidentified, separating = _diagnose(design, found, free, contrasts, is_penalized)
    if sample.l1:
        rank = structural_curvature(design, free_there).rank

    known = found.curvature.determines(contrasts)
    covariance = _covariance(design, found, contrasts, sample.repeats, kind, request.clusters)
    covariance[~known], covariance[:, ~known] = np.nan, np.nan
    errors = np.where(known, np.sqrt(np.maximum(covariance.diagonal(), 0)), np.inf)
    errors[~contrasts[:, free_there].any(axis=1)] = np.nan  # held at 0 by l1, or not in the model

    def listed(flags: Flags | None) -> list[Hashable]:
        return [] if flags is None else [names[k] for k in np.flatnonzero(flags)]

    is_ranking = problem.starts is not None
    table = CoefficientTable(
        model=model,
        names=names,
        estimates=np.where(known, contrasts @ found.weights, contrasts @ start),
        standard_errors=errors,
        covariance=covariance,
        covariance_type=kind,
        confidence=confidence,
        log_likelihood=found.at.log_likelihood,
        null_log_likelihood=_null_log_likelihood(design, problem),
        n_observations=float((design.weights if is_ranking else sample.repeats).sum()),
        n_parameters=rank,
        n_clusters=None if request.clusters is None else _count(request.clusters, design),
        references=references,
        reference_class=base,
        unidentified=listed(unidentified),
        separating=listed(separating),
        notes=[],
    )
    is_weighted = not is_ranking and not np.array_equal(sample.repeats, design.weights)
    notes = _notes(table, sample, found.converged, separating is not None, is_weighted)
    if is_ranking and (n := int((design.weights > sample.repeats * (1 + 1e-9)).sum())):
        notes.append(
            f"{n:,} cases hold more than one choice, and each counts as an observation. If a case "
            "should hold one, check that no two cases share an id."
        )
    if not found.converged:
        warn(notes[0], InputWarning)
    return replace(table, notes=notes)


def _weights_of(state: Linear, design: Design) -> tuple[Floats, Flags, Flags]:
    """Return the weights as the design has them, which of them exist, and which are penalised."""
    weights, index = state.table("attributes").T, state.blocks["attributes"].index
    free = penalized = index.table(np.ones(index.size), 0, index.n_attributes).T > 0
    if design.has_intercepts:
        weights = np.hstack([weights, state.table("intercepts").T])
        always = np.ones(len(free), bool)
        free, penalized = np.column_stack([free, always]), np.column_stack([free, ~always])
    return (weights @ design.change.forward.T).ravel(), free.ravel(), penalized.ravel()


def _rows_of(
    state: Linear, design: Design, sample: Sample, request: Request
) -> tuple[list[Hashable], Floats, dict[str, str], Label]:
    """Return the rows' names, their factors for the weights, the reference levels and class."""
    problem, classes = sample.problem, state.classes
    is_ranking = problem.starts is not None
    found = categories_of(state.encoder, problem.corpus, problem.row_weights() > 0, sample.X)
    names, terms, references = terms_of(
        state.encoder, found, request.reference, design.has_intercepts, is_ranking
    )
    terms = terms @ design.change.backward
    if is_ranking:
        return names, terms, references, None
    wanted = classes[0] if request.reference_class is None else request.reference_class
    if wanted not in classes:
        raise ValueError(f"reference_class is {wanted!r}, but the classes are {classes!r:.300}")
    base, by_class = classes.index(wanted), np.eye(len(classes))[:, -design.n_labels :]
    differences = np.delete(by_class - by_class[base], base, axis=0)
    if len(classes) > 2:
        names = [(name, label) for label in classes if label != wanted for name in names]
    return names, np.asarray(np.kron(differences, terms), np.float64), references, classes[base]


def _optimum(
    design: Design, sample: Sample, start: Floats, free: Flags, penalized: Flags
) -> tuple[Optimum, Flags]:
    """Refine the weights, if `fit` left them near the optimum. Also return which can move."""
    if sample.l1:
        free = free & ~(penalized & (start == 0))
    ridge, pull = None, sample.l1 * np.sign(start) * penalized if sample.l1 else None
    if sample.l2:
        rows = design.change.backward[: design.width - design.has_intercepts]
        ridge = np.asarray(np.kron(np.eye(design.n_labels), 2 * sample.l2 * rows.T @ rows), float)
    return maximize(design, start, free, ridge, pull, 10 * max(sample.tol, 1e-5)), free


def _diagnose(
    design: Design, found: Optimum, free: Flags, contrasts: Floats, is_penalized: bool
) -> tuple[int, Flags, Flags | None]:
    """Return the model's rank, the rows that are not identified, and those that separate."""
    n, limit = int(free.sum()), found
    is_cheap = n * n * (len(design.weights) + 100 * n) < CHECKED_WORK
    if is_penalized and found.converged and is_cheap and design.any_of is None:
        limit = maximize(design, found.weights, free)
    is_checked = limit.converged and (limit is not found or not is_penalized)
    is_finite = limit.curvature.determines(contrasts)
    whole = (
        limit.curvature if is_checked and is_finite.all() else structural_curvature(design, free)
    )
    is_identified = whole.determines(contrasts)
    return whole.rank, ~is_identified, is_identified & ~is_finite if is_checked else None


def _covariance(
    design: Design,
    found: Optimum,
    contrasts: Floats,
    repeats: Floats,
    kind: str,
    clusters: Ids | None,
) -> Floats:
    """Return the covariance of the contrasts: the inverse Hessian, or the sandwich around it."""
    free, root = found.curvature.free, found.curvature.root
    left = contrasts[:, free] @ root
    if kind == "hessian":
        return left @ left.T
    factors = design.weights
    if clusters is None:  # the repeats of an example count as independent
        clusters = np.arange(len(factors), dtype=np.int32)
        factors = factors / np.sqrt(np.where(repeats > 0, repeats, 1))
    elif _count(clusters, design) < 2:
        raise ValueError("all examples are in one cluster; clustered errors need many")
    middle = design.gradient_products(found.at, clusters, factors)[np.ix_(free, free)]
    return np.asarray(left @ (root.T @ middle @ root) @ left.T)


def _count(clusters: Ids, design: Design) -> int:
    return int(np.count_nonzero(np.bincount(clusters, design.weights)))


def _null_log_likelihood(design: Design, problem: ChoiceProblem) -> float:
    """Return the log-likelihood of the classes' shares, or for a ranker that of weights of 0."""
    if problem.starts is not None:
        return design.evaluate(np.zeros(design.width)).log_likelihood
    totals = design.targets @ design.weights
    logs = np.log(np.maximum(totals / totals.sum(), 1e-300))
    if design.any_of is None:
        return float(totals @ logs)
    ones = Corpus.of_dense(np.ones((len(design.weights), 1)))
    constant = FeatureBlock(FeatureIndex(1, len(totals)), ones)
    shares = design_of(replace(problem, blocks=(constant,), fixed_scores=None), False, 1)
    for _ in range(1000):  # EM, since sets leave the likelihood without a closed form
        at, before = shares.evaluate(logs), logs
        logs = np.log(np.maximum(at.observed @ design.weights / totals.sum(), 1e-300))
        if np.abs(np.exp(logs) - np.exp(before)).max() < 1e-9:
            break
    return at.log_likelihood


def _notes(
    table: CoefficientTable, sample: Sample, converged: bool, is_checked: bool, is_weighted: bool
) -> list[str]:
    """Say in which ways the table cannot be read as that of a maximum-likelihood fit."""
    notes, is_penalized = [], sample.l1 or sample.l2
    if not converged:
        notes.append(
            "The weights are not at the optimum for this data, so the errors and tests do not "
            "hold. Pass the data and sample weights that the model was fitted on, and let the fit "
            "converge."
        )
    if is_penalized:
        given = ", ".join(f"{k}={v:g}" for k, v in (("l1", sample.l1), ("l2", sample.l2)) if v)
        remedy = "C=inf" if table.model == "LogisticRegression" else "l1=0 and l2=0"
        notes.append(
            f"The penalty ({given}) shrinks the estimates and their errors, so z, p, the "
            f"intervals, AIC and BIC lack their usual meaning. For those, fit with {remedy}."
        )
    if sample.l1:
        notes.append(
            "Weights that l1 holds at 0 have no error, and the others' errors ignore that the "
            "data selected them."
        )
    if table.unidentified:
        outcome = "the penalty alone decides them" if is_penalized else "their values are arbitrary"
        notes.append(
            f"Not identified: {_shown(table.unidentified)}. Their columns do not vary, or are "
            f"combinations of others, so {outcome}."
        )
    if table.separating:
        outcome = "only the penalty keeps them finite" if is_penalized else "they grow for ever"
        notes.append(
            f"Separation: {_shown(table.separating)}. These weights can predict some examples "
            f"perfectly, so {outcome}."
        )
    if converged and not is_checked:
        notes.append("Separation was not checked. Fit without a penalty to have that done.")
    if is_weighted and table.covariance_type == "hessian":
        notes.append(
            "class_weight changes the likelihood, so these errors do not hold. Use robust ones."
        )
    if table.n_clusters is not None and table.n_clusters < FEW_CLUSTERS:
        notes.append(f"With only {table.n_clusters} clusters, the errors tend to be too small.")
    return notes


def _shown(names: list[Hashable], most: int = 10) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
