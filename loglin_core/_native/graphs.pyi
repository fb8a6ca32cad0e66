from loglin_core.support.arrays import Flags, Floats, Ids, Offsets

class Graph:
    def __init__(
        self,
        sizes: Ids,
        state_starts: Offsets,
        scope_starts: Offsets,
        scopes: Ids,
        table_starts: Offsets,
    ) -> None: ...
    def exact(
        self,
        tables: Floats,
        rows: Ids,
        budget: float,
        n_threads: int,
        *,
        log_z: Floats | None = ...,
        weights: Floats | None = ...,
        marginals: Floats | None = ...,
        counts: Floats | None = ...,
        best: bool = ...,
        draws: Ids | None = ...,
        seed: int = ...,
    ) -> bool: ...
    def gibbs(
        self,
        tables: Floats,
        evidence: Ids,
        states: Ids,
        ladder: Floats,
        n_sweeps: int,
        seed: int,
        n_threads: int,
        *,
        fresh: bool = ...,
        clamped: Flags | None = ...,
        schedule: Floats | None = ...,
        sums: Floats | None = ...,
        log_weights: Floats | None = ...,
        rejections: Floats | None = ...,
        trace: Ids | None = ...,
        thinning: int = ...,
    ) -> tuple[Floats, int]: ...
    def observe(
        self,
        tables: Floats,
        rows: Ids,
        n_threads: int,
        *,
        scores: Floats | None = ...,
        weights: Floats | None = ...,
        counts: Floats | None = ...,
    ) -> None: ...
    def pseudo_likelihood(
        self, tables: Floats, rows: Ids, weights: Floats, n_threads: int
    ) -> tuple[float, Floats]: ...

def run_beliefs(
    weights: Floats,
    n_hidden: int,
    states: Ids,
    schedule: Floats,
    fresh: bool,
    seed: int,
    n_threads: int,
) -> Floats: ...
