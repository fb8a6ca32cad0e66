"""The estimator. Its attributes are those that sklearn-crfsuite's pickles hold."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from loglin_core.compat.pycrfsuite import Tagger, Trainer
from loglin_core.compat.pycrfsuite._dumpparser import ParsedDump
from loglin_core.compat.pycrfsuite._logparser import TrainLogParser
from loglin_core.compat.sklearn_crfsuite._fileresource import FileResource
from loglin_core.compat.sklearn_crfsuite.compat import BaseEstimator
from loglin_core.compat.sklearn_crfsuite.metrics import flat_accuracy_score
from loglin_core.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer
from loglin_core.support.errors import not_fitted
from loglin_core.support.estimator import estimator, parameter_defaults
from loglin_core.support.types import Path

Sequence = Iterable[object]  # of items
Labels = Iterable[str]
_NOT_FOR_TRAINER = ("algorithm", "verbose", "model_filename", "keep_tempfiles", "trainer_cls")
_CLOSED = dict.fromkeys(("_opened", "_tagger", "_info_cached"))
_MISSING = iter(())  # stands for a sequence that X or y lacks
_RENAMED = {
    "min_freq": "feature.minfreq",
    "all_possible_states": "feature.possible_states",
    "all_possible_transitions": "feature.possible_transitions",
    "pa_type": "type",
}


@estimator
class CRF(BaseEstimator):
    """A chain model with sklearn-crfsuite's parameters. None stands for the algorithm's default.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}
        "lbfgs", the default, and "l2sgd" maximise the likelihood; "ap" is the averaged perceptron;
        "pa" and "arow" train a structured SVM. Setting another algorithm's parameter is an error.
    min_freq : float
        Leave out features whose absolute values sum to less.
    all_possible_states, all_possible_transitions : bool
        Whether pairs that the data lacks have weights too.
    c1, c2 : float
        The objective is the summed negative log-likelihood + ``c1 * |w|_1 + c2 * |w|^2``.
    max_iterations : int
    delta : float
        Stop when the objective has less than this share left to fall.
    epsilon : float
        "ap" stops when a smaller share of the sequences is wrong in a pass.
    c, variance, gamma : float
        The SVM's C is `c` for "pa", and ``variance / gamma`` for "arow".
    num_memories, period, linesearch, max_linesearch, pa_type, error_sensitive, averaging
        Accepted, without effect.
    calibration_eta, calibration_rate, calibration_samples, calibration_candidates
        Likewise, and so is `calibration_max_trials`.
    verbose : bool
    model_filename : path, optional
        A model to use, and where `fit` writes. By default a temporary file, which pickles include.
    keep_tempfiles : bool
    trainer_cls : type, optional
        A subclass of `pycrfsuite.Trainer`.

    Attributes
    ----------
    training_log_ : the trainer's `logparser`
        Like the other attributes that end in ``_``, it is None until there is a model.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: Path | None = None
    keep_tempfiles: bool = False
    trainer_cls: type[Trainer] | None = None

    def __post_init__(self) -> None:
        self.modelfile = self._new_file()
        self.training_log_: TrainLogParser | None = None
        self._opened: FileResource | None = None  # the file that the next two come from
        self._tagger: Tagger | None = None
        self._info_cached: ParsedDump | None = None

    def fit(
        self,
        X: Iterable[Sequence],
        y: Iterable[Labels],
        X_dev: Iterable[Sequence] | None = None,
        y_dev: Iterable[Labels] | None = None,
    ) -> Self:
        """Train the model. A failure leaves an earlier one whole.

        Parameters
        ----------
        X, y : iterables of sequences
            Items as for `pycrfsuite.ItemSequence`, and their labels. Each is read once.
        X_dev, y_dev : iterables of sequences, optional
            Their scores after each iteration go into `training_log_`.

        Returns
        -------
        self
        """
        if (X_dev is None) != (y_dev is None):
            raise ValueError("held-out data needs both X_dev and y_dev, but only one was given")
        trainer = self._get_trainer()
        _append(trainer, X, y, "X")
        if X_dev is not None and y_dev is not None:
            _append(trainer, X_dev, y_dev, "X_dev", 1)
        file = self._new_file()
        trainer.train(file.ensure_name(), holdout=-1 if X_dev is None else 1)
        log = getattr(trainer, "logparser", None)
        vars(self).update(modelfile=file, training_log_=log, **_CLOSED)
        return self

    def predict(self, X: Iterable[Sequence]) -> NDArray[np.object_]:
        """Return an array of each sequence's labels, which is 2-D if all are of one length."""
        return np.array(list(map(self._fitted_tagger().tag, X)), dtype=object)

    def predict_single(self, xseq: Sequence) -> list[str]:
        """Return the best labels of one sequence."""
        return self._fitted_tagger().tag(xseq)

    def predict_marginals(self, X: Iterable[Sequence]) -> NDArray[np.object_]:
        """Return an array of each sequence's marginals, shaped as in `predict`."""
        return np.array(list(map(self._fitted_tagger().marginals, X)), dtype=object)

    def predict_marginals_single(self, xseq: Sequence) -> list[dict[str, float]]:
        """Return ``{label: probability}`` for each item of one sequence."""
        return self._fitted_tagger().marginals(xseq)

    def score(self, X: Iterable[Sequence], y: Iterable[Labels]) -> float:
        """Return the share of items that are labelled right."""
        return flat_accuracy_score(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger | None:
        """The `pycrfsuite.Tagger` of the model."""
        is_open = self._tagger is not None and self._opened is self.modelfile
        if not is_open and self.modelfile.name is not None:
            tagger = Tagger()
            tagger.open(self.modelfile.name)
            vars(self).update(_opened=self.modelfile, _tagger=tagger, _info_cached=None)
        return self._tagger

    @property
    def classes_(self) -> list[str] | None:
        """The labels, in the order in which training met them."""
        return None if self.tagger_ is None else self.tagger_.labels()

    @property
    def size_(self) -> int | None:
        """The bytes of the model file."""
        return None if self._info is None else int(self._info.header["size"])

    @property
    def num_attributes_(self) -> int | None:
        """The number of `attributes_`."""
        return None if self._info is None else len(self._info.attributes)

    @property
    def attributes_(self) -> list[str] | None:
        """The attributes that have a weight other than zero."""
        return None if self._info is None else list(self._info.attributes)

    @property
    def state_features_(self) -> dict[tuple[str, str], float] | None:
        """The weights keyed (attribute, label), to six decimals."""
        return None if self._info is None else self._info.state_features

    @property
    def transition_features_(self) -> dict[tuple[str, str], float] | None:
        """The weights keyed (from, to), to six decimals."""
        return None if self._info is None else self._info.transitions

    @property
    def _info(self) -> ParsedDump | None:
        if (tagger := self.tagger_) is not None and self._info_cached is None:
            vars(self).update(_opened=self.modelfile, _tagger=tagger, _info_cached=tagger.info())
        return self._info_cached

    def _fitted_tagger(self) -> Tagger:
        if (tagger := self.tagger_) is None:
            raise not_fitted("this CRF is not fitted yet; call fit first")
        return tagger

    def _new_file(self) -> FileResource:
        return FileResource(self.model_filename, self.keep_tempfiles, ".crfsuite", "model")

    def _get_trainer(self) -> Trainer:
        params = {
            _RENAMED.get(name, name.replace("calibration_", "calibration.")): getattr(self, name)
            for name in parameter_defaults(CRF)
            if name not in _NOT_FOR_TRAINER and getattr(self, name) is not None
        }
        kind = self.trainer_cls or LinePerIterationTrainer
        return kind(algorithm=self.algorithm, params=params, verbose=self.verbose)

    def __sklearn_is_fitted__(self) -> bool:
        return self.modelfile.name is not None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | _CLOSED

    def __setstate__(self, state: dict[str, Any]) -> None:
        CRF.__init__(self)  # pickles of early releases lack some of the parameters
        if "model_filename" not in state and not state["modelfile"].auto:
            self.model_filename = state["modelfile"].name
        vars(self).update(state)


def _append(
    trainer: Trainer, X: Iterable[Sequence], y: Iterable[Labels], name: str, *group: int
) -> None:
    for k, (xseq, yseq) in enumerate(zip_longest(X, y, fillvalue=_MISSING)):
        if xseq is _MISSING or yseq is _MISSING:
            more = "fewer" if xseq is _MISSING else "more"
            raise ValueError(f"{name} has {more} sequences than its labels; only {k} pair up")
        try:
            trainer.append(xseq, yseq, *group)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"sequence {k} of {name}: {error}") from error
