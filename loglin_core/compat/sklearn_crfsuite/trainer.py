"""The estimator's default trainer."""

from loglin_core.compat.pycrfsuite import Trainer
from loglin_core.compat.pycrfsuite._logparser import Iteration

_FIELDS = {
    "num": "Iter {:<3}",
    "time": "time={:<5.2f}",
    "loss": "loss={:<8.2f}",
    "active_features": "active={:<5}",
    "avg_precision": "precision={:.3f} ",
    "avg_recall": "recall={:.3f} ",
    "avg_f1": "F1={:.3f} ",
    "item_accuracy_float": "Acc(item/seq)={:.3f}",
    "instance_accuracy_float": "{:.3f} ",
    "feature_norm": "feature_norm={:.2f}",
}


class LinePerIterationTrainer(Trainer):
    """A trainer that prints one line an iteration, and at the end a table for held-out data."""

    def on_iteration(self, log: str, info: Iteration) -> None:
        """Print the iteration's line."""
        print(" ".join(form.format(info[key]) for key, form in _FIELDS.items() if key in info))

    def on_optimization_end(self, log: str) -> None:
        """Print each label's scores, if data was held out, and then the messages."""
        if scores := (self.logparser.last_iteration or {}).get("scores"):
            rows = [["Label", "Precision", "Recall", "F1", "Support"]]
            for label, score in sorted(scores.items()):
                shares = (f"{s or 0:.3f}" for s in (score.precision, score.recall, score.f1))
                rows.append([label, *shares, str(score.ref)])
            width = max(len(row[0]) for row in rows)
            lines = [
                name.ljust(width) + "".join(f"{c:>11}" for c in cells) for name, *cells in rows
            ]
            rule = "-" * len(lines[0])
            print("=" * len(rule), lines[0], rule, *lines[1:], rule, sep="\n")
        super().on_optimization_end(log)
