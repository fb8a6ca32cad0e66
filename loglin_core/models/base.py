"""The base class of every model, and `load`."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, get_args, get_origin

from loglin_core.features.encoder import ReadOptions
from loglin_core.formats import model_file
from loglin_core.solvers import Result
from loglin_core.support import checks
from loglin_core.support.display import html_table
from loglin_core.support.errors import not_fitted
from loglin_core.support.estimator import Estimator, parameter_defaults
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, expect, field
from loglin_core.support.types import Path

State = TypeVar("State")


class Summary(NamedTuple):
    """How training went: a solver's `Result` without its weights."""

    objective: float
    solver: str
    converged: bool | None
    history: list[Record]


class Fitted(NamedTuple, Generic[State]):
    """All that a fit yields. A model replaces it by one assignment, so threads see no mixture."""

    state: State
    summary: Summary | None  # None if the state was not trained
    given: State | None  # the state that the user made the model from, where a clone starts
    reader_settings: Record | None = None
    chosen_l2: float | None = None  # by l2="auto"
    temperature: float | None = None  # by `calibrate`


class Model(Estimator, Generic[State]):
    """The base class of models. It provides parameters, cloning, pickling, `save` and `load`.

    A subclass has an ``__init__`` that stores each argument under its name, and a ``fit`` that ends
    in ``return self.set_state(state, result)``. Its other methods read `state_`, once each, so that
    another thread may refit the model meanwhile.

    A file names the class, which must be defined before `load` is called. To keep files valid when
    the class is renamed, fix that name: ``class Mine(Model, kind="mine")``.
    """

    n_threads: int | None
    _state_type: ClassVar[type] = object  # T, in a subclass of Model[T]; `load` checks it
    _fitted: Fitted[State] | None = None

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__(kind)
        for base in vars(cls).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or base, Model):
                for argument in get_args(base)[:1]:
                    if isinstance(named := get_origin(argument) or argument, type):
                        cls._state_type = object if named is Any else named

    def set_state(self, state: State, summary: Result | Summary | None = None) -> Self:
        """Replace the fitted state.

        Parameters
        ----------
        state
            An array, or a dict of arrays and plain values. It must not be changed afterwards.
        summary : solvers.Result, optional
            The outcome of training, for `objective_`, `history_` and the like.

        Returns
        -------
        self
        """
        fitted = self._fitted
        l2 = fitted.chosen_l2 if fitted and isinstance(getattr(self, "l2", 0), str) else None
        if summary is None:
            self._fitted = Fitted(state, None, given=state, chosen_l2=l2)
        else:
            summary = Summary(summary.objective, summary.solver, summary.converged, summary.history)
            self._fitted = Fitted(state, summary, self._starting_state(), chosen_l2=l2)
        return self

    @property
    def state_(self) -> State:
        """The fitted state, which never changes. Read it once in each method."""
        return self._require_fitted().state

    def check_state(self) -> None:
        """Raise ValueError if a loaded `state_` does not suit this model. `load` calls it."""

    def save(self, path: Path, deflate: bool | None = None) -> None:
        """Write the fitted model to one file, for `load`. A failure leaves an earlier file whole.

        Parameters
        ----------
        path : path
            A process that has an earlier file of this name mapped goes on reading that one.
        deflate : bool, optional
            Make the file smaller, but of no use to ``load(mmap=True)``. By default that is done
            if most weights are zero, or if `compress` has left only a few megabytes.
        """
        model = copy.copy(self)  # which no other thread refits
        if deflate is None:
            deflate = getattr(model.state_, "prefers_deflating", False)
        model_file.write(path, model, checks.flag(deflate, "deflate"))

    @property
    def is_calibrated(self) -> bool:
        """Whether `calibrate` has been called since the last fit."""
        return (fitted := self._fitted) is not None and fitted.temperature is not None

    @property
    def temperature_(self) -> float:
        """What `calibrate` divides the scores by before they become probabilities; else 1."""
        return self._require_fitted().temperature or 1.0

    @property
    def objective_(self) -> float:
        """The value of the training objective."""
        return self._summary.objective

    @property
    def history_(self) -> list[Record]:
        """Each iteration's ``objective``, ``seconds``, ``solver`` and any ``validation``."""
        return self._summary.history

    @property
    def n_iter_(self) -> int:
        """The number of iterations."""
        return len(self.history_)

    @property
    def solver_(self) -> str:
        """The solver that took the last step."""
        return self._summary.solver

    @property
    def converged_(self) -> bool | None:
        """Whether `tol` was met; None if training ended by a rule that does not test it."""
        return self._summary.converged

    @property
    def reader_settings(self) -> Record | None:
        """How the ``loglin`` command read the training file. It is saved, and `fit` clears it."""
        return None if (fitted := self._fitted) is None else fitted.reader_settings

    @reader_settings.setter
    def reader_settings(self, settings: Record | None) -> None:
        self._fitted = self._require_fitted()._replace(reader_settings=settings)

    # For the models of this package.

    @property
    def _state(self) -> State | None:
        """The fitted state, if there is one."""
        return None if (fitted := self._fitted) is None else fitted.state

    def _warm_state(self) -> State | None:
        """Return the state that `fit` continues from: the fitted one, if `warm_start` is set."""
        return (
            self._state if checks.flag(getattr(self, "warm_start", False), "warm_start") else None
        )

    def _reading(self, nested: bool, grow: bool = False) -> ReadOptions:
        form = normal_form(getattr(self, "normalize", None))
        return ReadOptions(nested, grow, checks.threads(self.n_threads), form, warns=True)

    def _change_state(self, change: Callable[[State], State]) -> None:
        """Apply a user's change to the state, which the summary then no longer describes."""
        before = self._require_fitted()
        state = change(before.state)
        given = state if before.given is before.state else before.given
        self._fitted = before._replace(state=state, summary=None, given=given)

    def _changed_copy(self, change: Callable[[State], State]) -> Self:
        """Return a copy with a changed state, which keeps no earlier one."""
        other, fitted = copy.copy(self), self._require_fitted()
        state = change(fitted.state)
        other._fitted = fitted._replace(state=state, summary=None, given=fitted.given and state)
        return other

    def _set_temperature(self, fitted: Fitted[State], temperature: float) -> Self:
        self._fitted = fitted._replace(temperature=temperature)
        return self

    def _take_fit(self, other: Self, chosen_l2: float) -> Self:
        """Take over the fit of a copy, which was given a value in place of ``l2="auto"``."""
        self._fitted = other._require_fitted()._replace(chosen_l2=chosen_l2)
        return self

    def _trains_from_given(self) -> bool:
        """Tell whether `fit` depends on the state that the model was made from."""
        return bool(getattr(self, "warm_start", False))

    def _starting_state(self) -> State | None:
        fitted = self._fitted
        return fitted.given if fitted is not None and self._trains_from_given() else None

    def _require_fitted(self) -> Fitted[State]:
        if (fitted := self._fitted) is None:
            raise not_fitted(f"this {type(self).__name__} is not fitted yet; call fit first")
        return fitted

    @property
    def _summary(self) -> Summary:
        if (summary := self._require_fitted().summary) is None:
            raise AttributeError(
                f"the weights of this {type(self).__name__} were given or assigned, not trained"
            )
        return summary

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_clone__(self) -> Self:
        # What was given, not learned, is part of the model's definition.
        other, given = super().__sklearn_clone__(), self._starting_state()
        return other if given is None else other.set_state(given)

    def to_record(self) -> Record:
        checks.threads(getattr(self, "n_threads", None))  # or the file would not open
        state, summary, given, settings, l2, temperature = self._require_fitted()
        return super().to_record() | {
            "state": state,
            "summary": summary and tuple(summary),
            "given": given is state if given is None or given is state else given,
            "input": settings,
            "l2": l2,
            "temperature": temperature,
        }

    def _repr_html_(self) -> str:
        facts: Record = {"fitted": self._fitted is not None}
        names = "classes_", "objective_", "n_iter_", "solver_", "converged_", "l2_"
        facts |= {name: getattr(self, name) for name in names if hasattr(self, name)}
        facts |= {"temperature_": self.temperature_} if self.is_calibrated else {}
        rows = [(name, v if isinstance(v, float) else f"{v!s:.300}") for name, v in facts.items()]
        return html_table((), rows, repr(self))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self, state = super().from_record(record), field(record, "state", cls._state_type)
        checks.threads(getattr(self, "n_threads", None))
        summary = record["summary"] and Summary(*record["summary"])
        expect(not summary or isinstance(summary.history, list), "history")
        # A flag says whether the present state is the given one. Version 1 has no such entry.
        given = record.get("given", summary is None)
        if isinstance(given, bool):
            given = state if given else None
        else:
            self.set_state(field(record, "given", cls._state_type)).check_state()
        l2 = None if record.get("l2") is None else checks.number(record["l2"], "l2")
        if (temperature := record.get("temperature")) is not None:
            expect(checks.number(temperature, "temperature", most=1e10) > 1e-10, "temperature")
        settings = field(record, "input", dict | None)
        self._fitted = Fitted(state, summary, given, settings, l2, temperature)
        self.check_state()
        return self


def load(
    path: Path, feature_function: Callable[..., object] | None = None, *, mmap: bool = False
) -> Any:
    """Open a file that a model's `save` wrote.

    Parameters
    ----------
    path : path
    feature_function : function, optional
        The one that a `JointMaxEnt` was built on, since a file holds no code.
    mmap : bool
        Read the model's tables where they lie in the file, so that processes share them. The file
        may be replaced, as `save` does, but must not be written to, as ``cp`` would.

    Returns
    -------
    model

    Raises
    ------
    ValueError
        If the file is damaged, or was written in a later format.
    """
    model = model_file.read(path, checks.flag(mmap, "mmap"))
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds no model")
    name = f"the {type(model).__name__} in {path}"
    if "feature_function" not in parameter_defaults(type(model)):
        if feature_function is not None:
            raise ValueError(f"{name} takes no feature_function")
    elif feature_function is None:
        raise ValueError(f"{name} needs its function again: load(path, feature_function=...)")
    else:
        model.set_params(feature_function=feature_function).check_state()
    return model
