"""What every model has: a fitted state that is replaced whole, and a file."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from loglin_core.features.encoder import ReadOptions
from loglin_core.formats import model_file
from loglin_core.support import checks
from loglin_core.support.errors import not_fitted
from loglin_core.support.estimator import Estimator, parameter_defaults
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, Stored, expect, field

State = TypeVar("State", bound=Stored)


class Summary(NamedTuple):
    """How training went."""

    objective: float
    solver: str
    converged: bool | None
    history: list[dict[str, Any]]


class Model(Estimator, Generic[State]):
    """An estimator whose fitted state is one object that never changes.

    So a `fit` that fails leaves the earlier state whole. Each public method runs on a snapshot of
    the model, so it sees one state and its summary, even while another thread refits the model.
    """

    _state_type: ClassVar[type[Stored]]
    _state: State | None = None
    _given: State | None = None  # the state that the model was made with, where a clone starts
    _n_changes = 0  # of the parameters
    _built: tuple[int, State | None] = (-1, None)  # from the parameters after so many changes
    _summary: Summary | None = None
    _input: dict[str, Any] | None = None  # how the command read the training file
    n_threads: int | None

    def save(self, path: model_file.Path) -> None:
        """Write the fitted model to one file, for `load`. A failure leaves an earlier file whole.

        Parameters
        ----------
        path : path
        """
        model_file.write(path, self, self._is_mostly_zeros())

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self._n_changes += 1

    @property
    def objective_(self) -> float:
        """The value of the training objective."""
        return self._trained().objective

    @property
    def history_(self) -> list[dict[str, Any]]:
        """Each iteration's ``objective``, ``seconds``, ``solver`` and any ``validation``."""
        return self._trained().history

    @property
    def n_iter_(self) -> int:
        """The number of iterations."""
        return len(self.history_)

    @property
    def solver_(self) -> str:
        """The solver that took the last step."""
        return self._trained().solver

    @property
    def converged_(self) -> bool | None:
        """Whether `tol` was met; None if training ended by a rule that does not test it."""
        return self._trained().converged

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or self._from_parameters() is not None

    def __sklearn_clone__(self) -> Self:
        # What was given, not learned, is part of the model's definition.
        other = super().__sklearn_clone__()
        if (given := self._given) is not None and self._trains_from_given():
            other.set_state(given, None)
        return other

    @property
    def state_(self) -> State:
        """The fitted state, which never changes. Read it once in each method."""
        if (state := self._state) is not None:
            return state
        if self._built[0] != (n_changes := self._n_changes):
            self._built = n_changes, self._from_parameters()
        if (state := self._built[1]) is None:
            raise not_fitted(f"this {type(self).__name__} is not fitted yet; call fit first")
        return state

    def _from_parameters(self) -> State | None:
        """Return the state that the parameters spell out, if they do."""
        return None

    def _trained(self) -> Summary:
        if self.state_ is None or (summary := self._summary) is None:
            raise AttributeError(
                f"the weights of this {type(self).__name__} were given or assigned, not trained"
            )
        return summary

    def set_state(self, state: State, summary: Summary | None) -> Self:
        """Take a trained state with its summary, or without one a state that the user gave."""
        given = state if summary is None else self._given if self._trains_from_given() else None
        self._assign(_state=state, _summary=summary, _given=given, _input=None)
        return self

    def _adopt_weights(self, state: State) -> None:
        """Take the present state with other weights, which the summary no longer describes."""
        given = state if self._given is not None and self._given is self._state else self._given
        self._assign(_state=state, _summary=None, _given=given)

    def _trains_from_given(self) -> bool:
        """Tell whether `fit` depends on the state that the model was made with."""
        return bool(getattr(self, "warm_start", False))

    def _reading(self, nested: bool, grow: bool = False) -> ReadOptions:
        form = normal_form(getattr(self, "normalize", None))
        return ReadOptions(nested, grow, checks.threads(self.n_threads), form, warns=True)

    def _is_mostly_zeros(self) -> bool:
        return False

    def _check_function(self) -> None:
        """Refuse a feature function that is plainly not the one of training."""

    def check_state(self) -> None:
        """Refuse a loaded state that does not suit this kind of model."""

    def to_record(self) -> Record:
        checks.threads(getattr(self, "n_threads", None))  # or the file would not open
        summary = self._summary and tuple(self._summary)
        given = self._given is not None and (self._given is self._state or self._given)
        state = {"state": self.state_, "summary": summary, "given": given, "input": self._input}
        return super().to_record() | state

    @classmethod
    def from_record(cls, record: Record) -> Self:
        summary = record["summary"] and Summary(*record["summary"])
        self, state = super().from_record(record), field(record, "state", cls._state_type)
        expect(not summary or isinstance(summary.history, list), "history")
        # A flag says whether the present state is the given one. Version 1 has no such entry.
        given = record.get("given", summary is None)
        if isinstance(given, bool):
            given = state if given else None
        else:
            self.set_state(field(record, "given", cls._state_type), None).check_state()
        self._assign(_state=state, _summary=summary, _given=given)
        self._input = field(record, "input", dict | None)
        checks.threads(getattr(self, "n_threads", None))
        self.check_state()
        return self


def load(path: model_file.Path, feature_function: Callable[[Any], Any] | None = None) -> Any:
    """Open a file that a model's `save` wrote.

    Parameters
    ----------
    path : path
    feature_function : function, optional
        The one that a `JointMaxEnt` was built on, since a file holds no code.

    Returns
    -------
    model

    Raises
    ------
    ValueError
        If the file is damaged, or was written in a later format.
    """
    model = model_file.read(path)
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds no model")
    if (feature_function is not None) != ("feature_function" in parameter_defaults(type(model))):
        needs = (
            "takes no feature_function"
            if feature_function
            else "needs its function again: load(path, feature_function=...)"
        )
        raise ValueError(f"the {type(model).__name__} in {path} {needs}")
    if feature_function is not None:
        model.set_params(feature_function=feature_function)._check_function()
    return model
