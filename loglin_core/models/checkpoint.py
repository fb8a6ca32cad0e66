"""Saving a model while it trains."""

import copy
import math
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from loglin_core.models.base import Model, State, Summary
from loglin_core.solvers.monitor import Callback, CheckpointCallback
from loglin_core.support import checks
from loglin_core.support.errors import warn
from loglin_core.support.lines import check_writable
from loglin_core.support.stored import Record
from loglin_core.support.types import Path

Point = TypeVar("Point")  # a solver's iterate: weights, or the tables of EM
# Takes an iterate, which is about to change, and returns a function that builds its state later.
Freeze = Callable[[Point], Callable[[], State]]


class _Saved(Protocol):
    @property
    def reader_settings(self) -> Record | None: ...
    @reader_settings.setter
    def reader_settings(self, settings: Record | None) -> None: ...
    def save(self, path: Path) -> None: ...


Enclose = Callable[[object, Summary], _Saved]  # from a fitted part to the whole model


class Checkpoint:
    """A `callback` for `fit` that saves the best model so far, and does so on Ctrl-C too.

    The best has the highest validation score, or without validation the lowest objective. To
    resume, ``load(path).set_params(warm_start=True)`` and `fit` again. A save that fails causes a
    warning; training goes on, and the save is tried again after `seconds`.

    Parameters
    ----------
    path : path
    seconds : float
        The least time between two saves.
    callback : function, optional
        Gets each record of `history_`, as it would from `fit`.

    Attributes
    ----------
    saved : dict or None
        The record of the iteration that was last saved.
    reader_settings : dict or None
        Becomes that of the saved model. The ``loglin`` command sets it.
    """

    def __init__(self, path: Path, seconds: float = 60.0, callback: Callback | None = None) -> None:
        self.path, self.callback = path, callback
        self.seconds = checks.number(seconds, "seconds", most=math.inf)
        self.saved: Record | None = None
        self.reader_settings: Record | None = None

    def __call__(self, record: Record) -> object:
        """Pass a record on to `callback`."""
        return self.callback is not None and self.callback(record)


class _Enclosed(Checkpoint):
    """Stands for a Checkpoint in the fit of a model that is a part of another."""

    def __init__(self, checkpoint: Checkpoint, enclose: Enclose) -> None:
        super().__init__(checkpoint.path, callback=checkpoint)
        self.checkpoint, self.enclose = checkpoint, enclose


def enclosing(callback: Callback | None, enclose: Enclose) -> Callback | None:
    """Make a Checkpoint save ``enclose(model, summary)``; return any other callback as it is."""
    return _Enclosed(callback, enclose) if isinstance(callback, Checkpoint) else callback


def watching(
    callback: Callback | None, model: object, freeze: Freeze[Point, State]
) -> Callback | None:
    """Connect a Checkpoint to the model that it saves; return any other callback as it is."""
    if not isinstance(callback, Checkpoint):
        return callback
    assert isinstance(model, Model)
    return _Saver(callback, model, freeze)


class _Saver(CheckpointCallback, Generic[Point, State]):
    """Keeps the best iterate of one fit, and saves it for a Checkpoint."""

    def __init__(
        self, checkpoint: Checkpoint, model: Model[State], freeze: Freeze[Point, State]
    ) -> None:
        check_writable(checkpoint.path)
        self._enclose: Enclose | None = None
        if isinstance(checkpoint, _Enclosed):
            self._enclose, checkpoint = checkpoint.enclose, checkpoint.checkpoint
        self._checkpoint, self._model, self._freeze = checkpoint, model, freeze
        self._rank, self._saved_at = (math.inf, math.inf), time.monotonic()
        self._failure = ""  # the last one, which is not reported again
        self._unsaved: tuple[Callable[[], State], list[Record], int] | None = None

    def __call__(self, record: Record) -> object:
        return self._checkpoint(record)

    def offer(self, history: list[Record], point: Callable[[], Point]) -> None:
        rank = -history[-1].get("validation", 0), history[-1]["objective"]
        # Objectives that are only estimates say little, so there the latest is taken.
        if rank <= self._rank or (self.latest_is_best and rank[0] <= self._rank[0]):
            self._rank, self._unsaved = rank, (self._freeze(point()), history, len(history))
        if time.monotonic() - self._saved_at >= self._checkpoint.seconds:
            self.save()

    def save(self) -> None:
        if self._unsaved is None:
            return
        state, history, n = self._unsaved
        record = history[n - 1]
        summary = Summary(record["objective"], record["solver"], False, history[:n])
        try:
            model: _Saved = copy.copy(self._model).set_state(state(), summary)
            if self._enclose is not None:
                model = self._enclose(model, summary)
            model.reader_settings = self._checkpoint.reader_settings
            model.save(self._checkpoint.path)
        except (OSError, MemoryError, ValueError, TypeError) as error:
            if (failure := str(error) or "there is not enough memory") != self._failure:
                warn(
                    f"the checkpoint {self._checkpoint.path} was not saved: {failure}", UserWarning
                )
            self._failure = failure
        else:
            self._checkpoint.saved, self._unsaved, self._failure = record, None, ""
        self._saved_at = time.monotonic()
