"""Collects sequences, trains on them, and writes a CRFsuite model file."""

import operator
import os
import time
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from loglin_core._native.features import ItemReader, Items, StringTable, append_items
from loglin_core.compat.pycrfsuite._fitting import (
    Features,
    Labelled,
    Plan,
    choose_features,
    plan_for,
    solve,
)
from loglin_core.compat.pycrfsuite._log import (
    evaluation_lines,
    iteration_lines,
    parameter_lines,
    progress_marks,
    timing_lines,
)
from loglin_core.compat.pycrfsuite._logparser import Iteration, TrainLogParser
from loglin_core.compat.pycrfsuite._parameters import ALIASES, PARAMETERS, Parameter, Value
from loglin_core.features.corpus import Corpus
from loglin_core.formats.crfsuite_binary import Contents, encode
from loglin_core.structures.chain_batch import MOST_LABELS
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, starts_of
from loglin_core.support.lines import replacing
from loglin_core.support.types import Path


class CRFSuiteError(Exception):
    """CRFsuite's error with a status `code`, for programs that name it.

    The stand-ins never raise it: their errors are ValueError, TypeError and OSError, with a cause.
    """

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class BaseTrainer:
    """Collects labelled sequences, and trains a model on them.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}, optional
        See `select`. By default "lbfgs".
    params : dict, optional
        For `set_params`.
    verbose : bool
        Whether `message` prints.
    """

    verbose: bool | None = None

    def __new__(cls, *arguments: object, **options: object) -> Self:
        # Subclasses written for python-crfsuite need not call __init__.
        self = super().__new__(cls)
        BaseTrainer.select(self, "lbfgs")
        BaseTrainer.clear(self)
        return self

    def __init__(
        self,
        algorithm: str | None = None,
        params: Mapping[str, Value] | None = None,
        verbose: bool = True,
    ) -> None:
        if algorithm is not None:
            self.select(algorithm)
        if params is not None:
            self.set_params(params)
        self.verbose = verbose

    def message(self, message: str) -> None:
        """Take a piece of the training log, and print it if `verbose`. Subclasses may override."""
        if self.verbose:
            print(message, end="")

    def append(
        self, xseq: Iterable[object] | Items, yseq: Iterable[str | bytes], group: int = 0
    ) -> None:
        """Add a sequence. One that is refused leaves the data as it was.

        Parameters
        ----------
        xseq : list of items, or ItemSequence
        yseq : list of str
        group : int
            `train` can hold one group out.
        """
        items = xseq if isinstance(xseq, Items) else Items(xseq)
        labels = [label if type(label) is str else _text_of(label) for label in yseq]
        group = operator.index(group)
        if len(items) != len(labels):
            raise ValueError(f"the sequence has {len(items)} items, but {len(labels)} labels")
        if "\0" in "".join(labels):
            labels = [label.partition("\0")[0] for label in labels]
        if labels:
            self.__gold.frombytes(self.__labels.add(labels).tobytes())
            self.__lengths.append(len(labels))
            self.__groups.append(group)
            append_items(self.__reader, items)  # last, since Ctrl-C may interrupt it

    def clear(self) -> None:
        """Forget the sequences."""
        self.__labels, self.__attributes = StringTable(), StringTable()
        self.__reader = ItemReader(self.__attributes, True, True)
        self.__gold, self.__lengths, self.__groups = array("i"), list[int](), list[int]()

    def select(self, algorithm: str, type: str = "crf1d") -> None:
        """Choose the algorithm, and set all parameters to its defaults.

        Parameters
        ----------
        algorithm : str
            "lbfgs" and "l2sgd" maximise the likelihood as `CRF` does, "ap" is the averaged
            perceptron, and "pa" and "arow" train a structured SVM.
        type : "crf1d"
        """
        name = ALIASES.get(algorithm.lower(), algorithm.lower())
        if name not in PARAMETERS or type != "crf1d":
            raise ValueError(
                f"there is no algorithm {algorithm!r} of type {type!r}; "
                f"the type is 'crf1d', and the algorithms are {', '.join(PARAMETERS)}"
            )
        self.__algorithm = name
        self.__values = {key: parameter.default for key, parameter in PARAMETERS[name].items()}

    def params(self) -> list[str]:
        """Return the names of the algorithm's parameters."""
        return list(self.__values)

    def set(self, name: str, value: Value) -> None:
        """Set a parameter to a value, or to the text of one."""
        self.__values[name] = self.__parameter(name).convert(name, value)

    def get(self, name: str) -> Value:
        """Return a parameter's value."""
        self.__parameter(name)
        return self.__values[name]

    def help(self, name: str) -> str:
        """Say what a parameter does here."""
        return self.__parameter(name).help

    def set_params(self, params: Mapping[str, Value]) -> None:
        """Set parameters from ``{name: value}``."""
        for name, value in params.items():
            self.set(name, value)

    def get_params(self) -> dict[str, Value]:
        """Return ``{name: value}`` for every parameter."""
        return {name: self.get(name) for name in self.params()}

    def train(self, model: Path, holdout: int = -1) -> None:
        """Train, and write the model.

        Parameters
        ----------
        model : path
            An earlier file is replaced only by a whole new one. With "", nothing is written.
        holdout : int
            A group to score after each iteration, and not to train on; -1 for none.
        """
        path, parameters = os.fsdecode(model), dict(self.__values)
        plan = plan_for(self.__algorithm, parameters)
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise FileNotFoundError(f"cannot save to {path}: there is no such folder")
        held = (np.array(self.__groups) == holdout) & (holdout >= 0)
        if held.all():
            raise ValueError("there is nothing to train on; append sequences that are not held out")
        n_labels = checks.count(len(self.__labels), "the number of labels", 1, MOST_LABELS)
        self._before_train()
        if holdout >= 0:
            self.__log([f"Holdout group: {holdout + 1}\n", "\n"])
        self.__log(["Feature generation\n", "type: CRF1d\n", *parameter_lines(parameters, True)])
        began = time.perf_counter()
        corpus = Corpus(*self.__reader.finish(), starts=starts_of(self.__lengths))
        data = Labelled(corpus, np.array(self.__gold, np.int32))
        training, testing = data.subset(~held), data.subset(held) if held.any() else None
        features = choose_features(training, len(self.__attributes), n_labels, parameters)
        self.__log(
            [*progress_marks(), f"Number of features: {features.size}\n", *timing_lines(began)]
        )
        self.__log([f"{plan.title}\n", *parameter_lines(parameters, False), "\n"])
        weights = self.__optimize(plan, training, testing, features)
        if path not in ("", os.devnull):
            self.__store(path, Contents(self.__labels, self.__attributes, features.keys(), weights))

    def _before_train(self) -> None:
        """Prepare for the messages of a run."""

    def __optimize(
        self, plan: Plan, training: Labelled, testing: Labelled | None, features: Features
    ) -> Floats:
        began = last = time.perf_counter()
        labels, count = list(self.__labels), 0

        def report(loss: float, weights: Floats) -> None:
            nonlocal last, count
            count, seconds = count + 1, time.perf_counter() - last
            self.__log(iteration_lines(self.__algorithm, count, loss, weights, seconds))
            if testing is not None:
                self.__log(
                    evaluation_lines(testing, features.predict(weights, testing.corpus), labels)
                )
            self.message("\n")
            last = time.perf_counter()

        result = solve(plan, training, features, report)
        ending = "converged" if result.converged else "stopped"
        self.message(f"Training {ending} after {count} iterations\n")
        self.__log(timing_lines(began, "Total seconds required for training"))
        return result.weights

    def __store(self, path: str, contents: Contents) -> None:
        self.message("Storing the model\n")
        began, active = time.perf_counter(), contents.without_zeros()
        # An empty file has nothing to lose, and its maker may read it through an open handle.
        data, is_empty = encode(active), os.path.isfile(path) and not os.path.getsize(path)
        with open(path, "wb") if is_empty else replacing(path) as file:
            file.write(data)
        for what, kept, whole in (
            ("features", active.keys, contents.keys),
            ("attributes", active.attributes, contents.attributes),
            ("labels", active.labels, contents.labels),
        ):
            self.message(f"Number of active {what}: {len(kept)} ({len(whole)})\n")
        self.__log(timing_lines(began))

    def __log(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.message(message)

    def __parameter(self, name: str) -> Parameter:
        if name not in self.__values:
            raise ValueError(
                f"Parameter not found: {name}; {self.__algorithm} has {', '.join(self.__values)}"
            )
        return PARAMETERS[self.__algorithm][name]


class Trainer(BaseTrainer):
    """A `BaseTrainer` that records its log in `logparser`.

    If `verbose`, each part of the log goes to an ``on_`` method, which prints it unless overridden.
    """

    logparser: Any = None

    def message(self, message: str) -> None:
        """Pass a piece of the log to `logparser`, and any event that it completes to its method."""
        parser = self.logparser
        if (event := parser.feed(message)) and self.verbose:
            details = {
                "featgen_progress": [parser.featgen_percent],
                "iteration": [parser.last_iteration],
            }
            getattr(self, f"on_{event}")(parser.last_log, *details.get(event, ()))

    def on_start(self, log: str) -> None:
        """Take the first message."""
        print(log, end="")

    def on_featgen_progress(self, log: str, percent: int) -> None:
        """Take a mark of progress in choosing the features."""
        print(log, end="")

    def on_featgen_end(self, log: str) -> None:
        """Take the messages that follow the choice of features."""
        print(log, end="")

    def on_prepared(self, log: str) -> None:
        """Take the messages before the first iteration."""
        print(log, end="")

    def on_prepare_error(self, log: str) -> None:
        """Take the messages of a solver that could not start."""
        print(log, end="")

    def on_iteration(self, log: str, info: Iteration) -> None:
        """Take the messages of an iteration, and its record."""
        print(log, end="")

    def on_optimization_end(self, log: str) -> None:
        """Take the messages after the last iteration."""
        print(log, end="")

    def on_end(self, log: str) -> None:
        """Take the messages about the model file."""
        print(log, end="")

    def _before_train(self) -> None:
        self.logparser = TrainLogParser()


def _text_of(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode()
    if not isinstance(label, str):
        raise TypeError(f"a label must be a string, found {label!r:.60}; pass str(label)")
    return label
