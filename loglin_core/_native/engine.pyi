from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from loglin_core.support.arrays import Flags, Floats, Ids, Offsets

def cpu_supports(variant: str) -> bool: ...
def open_variant(path: Path) -> None: ...
def use_allocator(address: int) -> None: ...
def normalize_rows(scores: Floats, probabilities: Floats | None, n_threads: int) -> Floats: ...
def take_logs(values: Floats, n_threads: int) -> Floats: ...
def multiply_rows(corpus: object, matrix: Floats, n_threads: int) -> Floats: ...
def filter_chains(
    scores: Floats, starts: Offsets, transitions: Floats, log_belief: Floats | None, n_threads: int
) -> tuple[Floats, Floats, Floats]: ...
def score_series(tables: object, series: object, n_threads: int) -> Floats: ...
def count_series(
    tables: object,
    series: object,
    labels: object,
    weights: Floats,
    transitions: Floats,
    margin: int,
    n_threads: int,
) -> tuple[float, Floats, Floats] | None: ...
def exchange_words(
    following: object, preceding: object, n_classes: int, classes: Ids, n_threads: int
) -> float: ...

class Scorer:
    def __init__(
        self, pairs: object, weights: object, label_columns: object = None, is_shared: bool = False
    ) -> None: ...
    def scores(self, corpus: object, n_threads: int) -> Floats: ...
    def best(
        self,
        corpus: object,
        intercepts: Floats,
        n_threads: int,
        forbidden: Scorer | None = None,
        present: object = None,
    ) -> Ids: ...

class ChainKernel:
    second_order: object
    def __init__(self, transitions: Floats, second_order: object = None) -> None: ...

def select_candidates(
    batch: object, pruner: object, given: object
) -> tuple[Offsets, Ids, Floats]: ...
def run_chains(
    batch: object,
    *,
    entropy: Floats | None = None,
    marginals: Floats | None = None,
    edge_marginals: Floats | None = None,
    transition_counts: Floats | None = None,
    trigram_counts: Floats | None = None,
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

_Tree = TypeVar("_Tree")
MAX_DEPTH: int

def walk(root: _Tree, kind: type[_Tree]) -> list[_Tree | str | None]: ...

class Parser(Generic[_Tree]):
    def __init__(self, weighted: object, tree_type: type[_Tree]) -> None: ...
    def chart_bytes(self, n: int) -> float: ...
    def has_cycles(self) -> bool: ...
    def run(
        self,
        batch: object,
        *,
        log_z: Floats | None = ...,
        entropy: Floats | None = ...,
        weights: Floats | None = ...,
        counts: Floats | None = ...,
        marginals: Floats | None = ...,
        inside: Floats | None = ...,
        outside: Floats | None = ...,
        log_masses: Floats | None = ...,
        prefixes: Floats | None = ...,
        decoding: str | None = ...,
        n_trees: int = ...,
        seed: int = ...,
        given: tuple[Offsets, Ids] | None = ...,
        given_scores: Floats | None = ...,
    ) -> list[tuple[list[_Tree], list[float]]]: ...
    def generate(self, n: int, longest: int, seed: int) -> tuple[list[list[str]], list[_Tree]]: ...
    def sum_trees(
        self,
        layout: object,
        probabilities: Floats,
        starts: Offsets,
        entries: Ids,
        n_threads: int,
        /,
        *,
        weights: Floats | None = ...,
        counts: Floats | None = ...,
        frequencies: Floats | None = ...,
        losses: Floats | None = ...,
    ) -> Floats: ...

class PrunedParser(Generic[_Tree]):
    def __init__(
        self, coarse: Parser[_Tree], levels: object = ..., annotated: object = ...
    ) -> None: ...
    def run(
        self, batch: object, threshold: float, decoding: str, n_trees: int = ...
    ) -> list[list[_Tree]]: ...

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
        betas: Floats,
        n_sweeps: int,
        seed: int,
        n_threads: int,
        *,
        initialize: bool = ...,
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
    def count_pairs(
        self, rows: Ids, weights: Floats, first: int, last: int, n_threads: int
    ) -> list[tuple[Offsets, Floats]]: ...
    def information(self, keys: Offsets, sums: Floats) -> Floats: ...
    def normalize(self, weights: Floats, alpha: float, n_threads: int) -> tuple[Floats, Floats]: ...

class StructureSearch:
    def __init__(
        self,
        variables: Graph,
        rows: Ids,
        weights: Floats,
        equivalent_sample_size: float,
        max_parents: int,
        max_cells: float,
        required: Flags,
        forbidden: Flags,
        n_threads: int,
    ) -> None: ...
    def score(self, graph: Flags) -> float: ...
    def start(self, graph: Flags, seed: int) -> None: ...
    def improve(self) -> bool: ...
    def best(self) -> tuple[float, Flags]: ...
    def is_exact(self) -> bool: ...

class SpanCharts:
    log_z: Floats
    def __init__(self, scores: np.ndarray, mask: Flags, n_threads: int) -> None: ...
    def entropy(self) -> Floats: ...
    def gradient(
        self,
        weights: Floats,
        entropy_weights: Floats | None = ...,
        direction: np.ndarray | None = ...,
    ) -> np.ndarray: ...
    def trees(self, n: int, best: bool, seed: int) -> Offsets: ...
    def log_probability(self, labels: Offsets) -> tuple[Floats, Offsets]: ...

def sample_belief_net(
    weights: Floats,
    n_hidden: int,
    states: Ids,
    schedule: Floats,
    initialize: bool,
    seed: int,
    n_threads: int,
) -> Floats: ...

class Likelihood:
    n_weights: int
    n_penalized: int
    work: int
    fully_observed: bool
    supports_single: bool
    def __init__(self, problem: object, l1: float, l2: float, n_threads: int) -> None: ...
    def evaluate(
        self, weights: Floats, gradient: Floats | None, n_threads: int, single: bool
    ) -> float: ...
    def sum(
        self,
        weights: Floats,
        expected: float,
        observed: float,
        values: str,
        bounds: Floats | None,
        n_threads: int,
    ) -> tuple[float, Floats]: ...
    def masses(self) -> Floats: ...
    def n_dual_variables(self, single: bool) -> int: ...
    def any_negative(self) -> bool: ...
    def hessian_vector(self, weights: Floats, direction: Floats, n_threads: int) -> Floats: ...
    def hessian(self, weights: Floats, n_threads: int) -> Floats | None: ...

class Callback:
    def __init__(
        self,
        function: Callable[..., tuple[float, Floats]],
        n_weights: int,
        n_penalized: int,
        l1: float,
        l2: float,
        scaling: tuple[list[float], bool, bool] | None = None,
    ) -> None: ...

class Solver:
    def __init__(
        self,
        method: str,
        objective: Likelihood | Callback,
        weights: Floats,
        scales: Floats | None,
        seed: int,
        seen: float,
        single: bool,
        column_rates: Floats | None,
        inflation: float,
        n_threads: int,
    ) -> None: ...
    def step(self, n_threads: int) -> tuple[float, float, bool]: ...
    def finish(self) -> None: ...
    def weights(self, n_threads: int) -> Floats: ...

class SdcaShard:
    n_rounds: int
    def __init__(
        self,
        objective: Likelihood,
        l1: float,
        l2: float,
        seed: int,
        single: bool,
        n_shards: int,
        n_threads: int,
    ) -> None: ...
    def describe(self) -> Floats: ...
    def round(self, weights: Floats) -> tuple[Floats, Floats, float]: ...
    def loss_at(self, weights: Floats) -> float: ...

def lasso(
    hessian: Floats, gradient: Floats, weights: Floats, n_penalized: int, l1: float
) -> Floats: ...
