from collections.abc import Iterable
from typing import Any

from loglin_core.support.arrays import Ids, Offsets

def encode(sequences: Iterable[Any], numbers: dict[Any, int], noun: str) -> tuple[Ids, Offsets]: ...
def decode(ids: Ids, starts: Offsets, symbols: list[Any]) -> list[list[Any]]: ...
def count_pairs(
    corpus: object, n_attributes: int, rows_by_label: list[Ids]
) -> tuple[Offsets, Ids, Ids]: ...
