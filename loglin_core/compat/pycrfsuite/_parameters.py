"""CRFsuite's algorithms and their parameters, and what each means to our solvers."""

import math
from typing import NamedTuple

Value = bool | int | float | str
UNLIMITED = 2**31 - 1


class Parameter(NamedTuple):
    """A parameter has the type of its default."""

    default: Value
    help: str

    def convert(self, name: str, value: Value) -> Value:
        """Convert a value or its text to this type. An integer parameter drops a fraction."""
        if isinstance(self.default, str):
            return str(value)
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"the parameter {name} must be a finite number, found {value!r:.60}")
        return number if isinstance(self.default, float) else type(self.default)(int(number))


def _unused(default: Value, what: str) -> Parameter:
    return Parameter(default, f"In CRFsuite, {what}. It has no effect here.")


def _limit(default: int) -> Parameter:
    return Parameter(default, "Training stops after so many iterations at the latest.")


def _delta(default: float) -> Parameter:
    return Parameter(default, "Stop when the objective has less than this share left to fall.")


_FEATURES = {
    "feature.minfreq": Parameter(0.0, "Leave out features whose absolute values sum to less."),
    "feature.possible_states": Parameter(False, "Unseen (attribute, label) pairs get weights too."),
    "feature.possible_transitions": Parameter(False, "Unseen transitions get weights too."),
}
_C2 = Parameter(1.0, "The objective includes c2 times the sum of the squared weights.")
_PERIOD = _unused(10, "the number of iterations over which progress is measured")
_GAP = _unused(0.0, "the mean loss at which training stops")

PARAMETERS = {
    "lbfgs": _FEATURES
    | {
        "c1": Parameter(0.0, "The objective includes c1 times the sum of the absolute weights."),
        "c2": _C2,
        "max_iterations": _limit(UNLIMITED),
        "num_memories": _unused(6, "the length of the history of L-BFGS"),
        "epsilon": _unused(1e-5, "the size of the gradient at which training stops"),
        "period": _PERIOD,
        "delta": _delta(1e-5),
        "linesearch": _unused("MoreThuente", "the kind of line search"),
        "max_linesearch": _unused(20, "the most steps of one line search"),
    },
    "l2sgd": _FEATURES
    | {
        "c2": _C2,
        "max_iterations": _limit(1000),
        "period": _PERIOD,
        "delta": _delta(1e-6),
        "calibration.eta": _unused(0.1, "the first learning rate that is tried"),
        "calibration.rate": _unused(2.0, "the factor between the learning rates that are tried"),
        "calibration.samples": _unused(1000.0, "the number of sequences that rates are tried on"),
        "calibration.candidates": _unused(10, "the number of good learning rates to find"),
        "calibration.max_trials": _unused(20, "the most learning rates to try"),
    },
    "ap": _FEATURES
    | {
        "max_iterations": _limit(100),
        "epsilon": Parameter(0.0, "Stop when a smaller share of the sequences is wrong in a pass."),
    },
    "pa": _FEATURES
    | {
        "type": _unused(1, "the kind of slack"),
        "c": Parameter(1.0, "The structured SVM's C: a higher one fits the data more closely."),
        "error_sensitive": _unused(True, "whether the margin grows with the number of mistakes"),
        "averaging": _unused(True, "whether the weights are averaged over the updates"),
        "max_iterations": _limit(100),
        "epsilon": _GAP,
    },
    "arow": _FEATURES
    | {
        "variance": Parameter(1.0, "The structured SVM's C is variance / gamma."),
        "gamma": Parameter(1.0, "The structured SVM's C is variance / gamma."),
        "max_iterations": _limit(100),
        "epsilon": _GAP,
    },
}
ALIASES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
