from typing import Any

from loglin_core.support.arrays import Floats, Ids, Offsets

MODELS: tuple[str, ...]
SYMMETRIZATIONS: tuple[str, ...]
LONGEST: int
ZERO_STEP: int
STEPS: int
FERTILITIES: int
JUMPS_AT: int
HEADS_AT: int
TAILS_AT: int
SPURIOUS_AT: int
FERTILITIES_AT: int

def cooccurrences(text: Any) -> tuple[Offsets, Ids]: ...
def run(
    text: Any,
    tables: Any,
    positions: Offsets,
    counted: str,
    n_threads: int,
    *,
    counts: tuple[Floats, Floats] | None = ...,
    links: Ids | None = ...,
    posteriors: Floats | None = ...,
) -> float: ...

class Sampler:
    def __init__(
        self, text: Any, links: Ids | None, alpha: float, null: float, tension: float, seed: int
    ) -> None: ...
    def take_counts(self, own: Floats) -> tuple[Offsets, Offsets]: ...

def sweep(samplers: list[Sampler], stage: int, keep: bool, n_threads: int) -> float: ...
def symmetrize(text: Any, forward: Ids, reverse: Ids, how: str) -> tuple[Ids, Offsets]: ...
