"""Turns a trainer's messages into events and records. Pickles know this module by its name."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

Iteration = dict[str, Any]  # the record that `TrainLogParser.iterations` describes
_HEADING = re.compile(r"\*+ (?:Iteration|Epoch) #(\d+) \*+$")
_LABEL = re.compile(r"    (.*): \((\d+), (\d+), (\d+)\) \((\S+), (\S+), (\S+)\)$", re.DOTALL)
_NUMBERS = {
    "Loss": ("loss", float),
    "Feature norm": ("feature_norm", float),
    "Error norm": ("error_norm", float),
    "Active features": ("active_features", int),
    "Line search trials": ("linesearch_trials", int),
    "Line search step": ("linesearch_step", float),
    "Seconds required for this iteration": ("time", float),
}


class LabelScore(NamedTuple):
    """A label's counts on held-out data (right, predicted, gold), and its scores."""

    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class TrainLogParser:
    """Follows the messages of one training run.

    Attributes
    ----------
    iterations : list of dict
        Each has ``num``, ``loss``, ``feature_norm``, ``active_features``, ``time`` and ``scores``.
        Held-out data fills ``scores`` with a `LabelScore` for each label, and adds
        ``avg_precision``, ``avg_recall``, ``avg_f1``, ``item_accuracy`` and ``instance_accuracy``;
        the last two are fractions, and are repeated under names that end in ``_float``.
    last_iteration : dict or None
    log : list of str
        Every message.
    events : list of (name, start, end)
        Each event, with its slice of `log`.
    featgen_num_features, featgen_seconds, training_seconds, storing_seconds
    """

    def __init__(self) -> None:
        self.state: str | None = None
        self.featgen_percent = -2
        self.featgen_num_features: int | None = None
        self.featgen_seconds: float | None = None
        self.training_seconds: float | None = None
        self.storing_seconds: float | None = None
        self.iterations: list[Iteration] = []
        self.last_iteration: Iteration | None = None
        self.log: list[str] = []
        self.events: list[tuple[str, int, int]] = []

    @property
    def last_log(self) -> str:
        """The messages of the last event."""
        return "".join(self.log[slice(*self.events[-1][1:])])

    def feed(self, line: str) -> str | None:
        """Take a message, and name the event that it completes, if any."""
        self.log.append(line)
        event = self._advance(line.removesuffix("\n"))
        if event:
            # These two are known to be over only once the next part has begun.
            end = len(self.log) - (event in ("prepared", "optimization_end"))
            self.events.append((event, self.events[-1][2] if self.events else 0, end))
        return event

    def _advance(self, text: str) -> str | None:
        before, (name, _, value) = self.state, text.partition(": ")
        if before in (None, "STARTING"):
            self.state = "FEATGEN" if text == "Feature generation" else "STARTING"
            return None if before else "start"
        if before == "FEATGEN":
            return self._note_features(text, name, value)
        if heading := _HEADING.match(text):
            self.state, self.last_iteration = "ITERATION", {"num": int(heading[1]), "scores": {}}
            self.iterations.append(self.last_iteration)
            return "prepared" if before == "AFTER_FEATGEN" else None
        if before == "ITERATION":
            if not text:
                self.state = "AFTER_ITERATION"
                return "iteration"
            _note_iteration(self.iterations[-1], text, name, value)
        elif before == "STORING":
            if name == "Seconds required":
                self.storing_seconds = float(value)
            return None if text else "end"
        elif name == "Total seconds required for training":
            self.training_seconds = float(value)
        elif text == "Storing the model":
            self.state = "STORING"
            return "optimization_end"
        elif before == "AFTER_FEATGEN" and "terminated with error" in text:
            self.state = "AFTER_ITERATION"
            return "prepare_error"
        return None

    def _note_features(self, text: str, name: str, value: str) -> str | None:
        if text == "." or text.isdigit():
            self.featgen_percent += 2
            return "featgen_progress"
        if name == "Number of features":
            self.featgen_num_features = int(value)
        elif name == "Seconds required":
            self.state, self.featgen_seconds = "AFTER_FEATGEN", float(value)
            return "featgen_end"
        return None


def _note_iteration(record: Iteration, text: str, name: str, value: str) -> None:
    if row := _LABEL.match(text):
        counts = map(int, row.groups()[1:4])
        scores = (None if "*" in cell else float(cell) for cell in row.groups()[4:])
        record["scores"][row[1]] = LabelScore._make([*counts, *scores])
    elif name in _NUMBERS:
        key, kind = _NUMBERS[name]
        record[key] = kind(value)
    elif name.startswith("Macro-average"):
        means = map(float, value.strip("()").split(","))
        record.update(zip(("avg_precision", "avg_recall", "avg_f1"), means, strict=True))
    elif name in ("Item accuracy", "Instance accuracy"):
        right, _, total = value.split()[:3]
        key, share = name.lower().replace(" ", "_"), Fraction(int(right), int(total))
        record.update({key: share, f"{key}_float": float(share)})
