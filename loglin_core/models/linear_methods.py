"""Public methods that models with weights share.

A class lists those that it offers in its body, as in ``objective = linear_methods.objective``.
"""

from typing import Any, Protocol

from numpy.typing import ArrayLike

from loglin_core.models.base import Model
from loglin_core.models.linear import Linear, WeightName
from loglin_core.models.training import LinearState, State
from loglin_core.sharding.shards import Part
from loglin_core.solvers import Objective, uncertainty
from loglin_core.solvers.objective import LogLinearObjective
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, read_only
from loglin_core.support.types import Inputs, Label, SampleWeight, Targets


def _whole(state: State) -> State:
    return state.widened() if isinstance(state, Linear) else state


def _get_weights(self: Model[State]) -> Floats:
    """Every parameter, in the order of `weight_names`.

    Assign a whole array to change them. That clears `objective_`, `converged_` and the other
    records of training.
    """
    return read_only(_whole(self.state_).weights)


def _set_weights(self: Model[State], values: ArrayLike) -> None:
    def change(state: State) -> State:
        weights = checks.weight_vector(values, "weights_", len(_whole(state).weights))
        return state.with_weights(weights.copy())

    self._change_state(change)


weights_ = property(_get_weights, _set_weights)


def weight_names(self: Model[LinearState]) -> list[WeightName]:
    """Name each of `weights_`.

    Returns
    -------
    list of (kind, source, label)
        The kind is "attribute" or "transition", with the attribute or the label before as its
        source; or "start", "end" or "intercept", with None. Where transitions depend on the input,
        ``("edge", attribute, (from, to))`` follow.
    """
    return self.state_.names()


def top_features(
    self: Model[LinearState], label: Label = None, n: int = 10
) -> list[tuple[Any, float]]:
    """Return the attributes with the highest weights for a label.

    Parameters
    ----------
    label
        May be left out if the model has a single weight for each attribute.
    n : int

    Returns
    -------
    list of (attribute, weight)
    """
    return self.state_.top_features(label, n)


class LikelihoodModel(Protocol[State]):
    """A model that is trained by likelihood, as the methods below need it."""

    @property
    def state_(self) -> State:
        """The fitted state."""

    @property
    def _state(self) -> State | None: ...

    def _prepare(
        self, data: Part, earlier: State | None, grow: bool
    ) -> tuple[State, LogLinearObjective]:
        """Return a state and its objective. Without `grow`, the state is `earlier` itself."""


def objective(
    self: LikelihoodModel[State],
    X: Inputs,
    y: "Targets | None" = None,
    sample_weight: SampleWeight = None,
) -> Objective:
    """Return the training objective on some data.

    Its weights are laid out as `weights_` if the model is fitted, and else as `fit` would.

    Parameters
    ----------
    X, y, sample_weight
        As for `fit`.

    Returns
    -------
    Objective
    """
    if (state := self._state) is not None:
        state = _whole(state)
    return self._prepare(Part(X, y, sample_weight), state, grow=state is None)[1]


def expectations(
    self: LikelihoodModel[State],
    X: Inputs,
    y: "Targets | None" = None,
    sample_weight: SampleWeight = None,
) -> tuple[Floats, Floats]:
    """Return each feature's observed count, and its expected count under the model.

    Parameters
    ----------
    X, y, sample_weight
        As for `fit`. Where labels are hidden, the observed counts are expectations too.

    Returns
    -------
    observed, expected : ndarray, aligned with `weights_`
    """
    state, likelihood = self._prepare(Part(X, y, sample_weight), _whole(self.state_), grow=False)
    return likelihood.loss_and_counts(state.weights)[1:]


def standard_errors(
    self: LikelihoodModel[State],
    X: Inputs,
    y: "Targets | None" = None,
    sample_weight: SampleWeight = None,
) -> Floats:
    """Return the roots of the diagonal of the inverse Hessian of the objective.

    The l2 penalty counts as a prior. An attribute's weights for all the labels, if only their
    differences matter, are taken to sum to zero; so are the intercepts. A weight that the data
    does not identify, as for each level of a category beside an intercept, gets ``inf``. The
    model may have up to 5,000 weights.

    Parameters
    ----------
    X, y, sample_weight
        The training data.

    Returns
    -------
    ndarray, aligned with `weights_`
    """
    state, likelihood = self._prepare(Part(X, y, sample_weight), _whole(self.state_), grow=False)
    return uncertainty.standard_errors(likelihood, state.weights)
