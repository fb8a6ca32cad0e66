from loglin_core.support.arrays import Flags, Floats, Ids, Offsets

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

def cooccurrences(text: object) -> tuple[Offsets, Ids]: ...
def run(
    text: object,
    tables: object,
    positions: Offsets,
    counted: str,
    n_threads: int,
    *,
    counts: tuple[Floats, Floats] | None = ...,
    links: Ids | None = ...,
    posteriors: Floats | None = ...,
) -> float: ...
def update_translations(
    tables: object, alpha: float, n_words: int, floors: Floats
) -> tuple[float, Flags]: ...

class Sampler:
    def __init__(
        self, text: object, links: Ids | None, alpha: float, null: float, tension: float, seed: int
    ) -> None: ...
    def take_counts(self, parameter_counts: Floats) -> tuple[Offsets, Offsets]: ...

def sweep(samplers: list[Sampler], stage: int, keep: bool, n_threads: int) -> float: ...
def symmetrize(text: object, forward: Ids, reverse: Ids, name: str) -> tuple[Ids, Offsets]: ...
