from pathlib import Path

from loglin_core.support.arrays import Floats, Ids

def cpu_supports(variant: str) -> bool: ...
def open_variant(path: Path) -> None: ...
def normalize_rows(scores: Floats, probabilities: Floats | None, n_threads: int) -> Floats: ...
def multiply_rows(corpus: object, matrix: Floats, n_threads: int) -> Floats: ...

class Scorer:
    def __init__(self, pairs: object, weights: Floats) -> None: ...
    def scores(self, corpus: object, n_threads: int) -> Floats: ...

def run_chains(
    batch: object,
    *,
    entropy: Floats | None = None,
    marginals: Floats | None = None,
    transition_counts: Floats | None = None,
    best: Ids | None = None,
    given: object = None,
    given_log_z: Floats | None = None,
    spans: tuple[Ids, Floats, Floats] | None = None,
    samples: Ids | None = None,
    n_samples: int = 0,
    seed: int = 0,
    top: list[tuple[Ids, list[float]]] | None = None,
    k: int = 0,
) -> Floats: ...
