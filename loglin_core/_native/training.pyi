from collections.abc import Callable

from loglin_core.support.arrays import Floats

class Likelihood:
    n_weights: int
    n_penalized: int
    work: int
    n_parts: int
    fully_observed: bool
    def __init__(self, task: object, l1: float, l2: float) -> None: ...
    def evaluate(self, weights: Floats, gradient: Floats | None, n_threads: int) -> float: ...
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
    def use_single(self, wanted: bool) -> bool: ...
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
    ) -> None: ...
    def step(self, n_threads: int) -> tuple[float, float, bool]: ...
    def weights(self, n_threads: int) -> Floats: ...

def lasso(
    hessian: Floats, gradient: Floats, weights: Floats, n_penalized: int, l1: float
) -> Floats: ...
