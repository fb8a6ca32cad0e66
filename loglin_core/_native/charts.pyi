from typing import Any

from loglin_core.support.arrays import Floats, Ids, Offsets

_Forest = tuple[Ids, list[int], list[float]]

class Parser:
    def __init__(self, rules: Any) -> None: ...
    def chart_bytes(self, n: int) -> float: ...
    def has_cycles(self) -> bool: ...
    def run(
        self,
        batch: Any,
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
    ) -> list[_Forest]: ...
    def generate(self, n: int, longest: int, seed: int) -> tuple[_Forest, Ids, list[int]]: ...
