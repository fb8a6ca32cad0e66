"""The progress bar of a training run, with an estimate of the time that is left."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any


class ProgressBar:
    """Its total is the number of iterations that the run is now expected to take."""

    def __init__(self, max_iter: int | None) -> None:
        from tqdm import tqdm

        self._max_iter, self._objectives = max_iter, list[float]()
        self._bar = tqdm(total=max_iter, desc="training", unit=" iterations")

    def update(self, record: Mapping[str, Any], tolerance: float) -> None:
        """Show one more iteration."""
        self._objectives.append(record["objective"])
        total = len(self._objectives) + iterations_left(self._objectives[-64:], tolerance)
        total = min(total, self._max_iter or math.inf)
        self._bar.total = math.ceil(total) if total < math.inf else None
        shown = (f"{k} {record[k]:.7g}" for k in ("objective", "validation") if k in record)
        self._bar.set_postfix_str(", ".join([record["solver"], *shown]), refresh=False)
        self._bar.update()

    def close(self, is_finished: bool) -> None:
        """Leave the bar on the screen."""
        if is_finished:
            self._bar.total = self._bar.n
        self._bar.close()


def iterations_left(objectives: Sequence[float], tolerance: float) -> float:
    """Continue the latest falls as a geometric series, until the rest is within the tolerance."""
    lowest, window = list(accumulate(objectives, min)), max(len(objectives) // 4, 1)
    if len(lowest) < 3 or not tolerance > 0:
        return math.inf
    earlier, later = (lowest[-1 - k * window] - lowest[-1 - (k - 1) * window] for k in (2, 1))
    if not 0 < later < earlier < math.inf:
        return math.inf
    rest = 2 * later * max(later / (earlier - later), 0.5)
    return max(window * math.log(rest / tolerance) / math.log(earlier / later), 1)
