from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from loglin_core._native.engine import Scorer
from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Floats, Ids, Offsets

def shape(word: str) -> str: ...

class Column:
    values: StringTable
    ids: Ids
    def __init__(self, values: StringTable, ids: Ids) -> None: ...
    def view(self, function: str, size: int) -> Column: ...

def read_columns(
    sequences: Iterable[Any],
    n_columns: int,
    normalize: Callable[[StringTable], tuple[StringTable, Ids] | None],
) -> tuple[Offsets, list[Column], tuple[int, int]]: ...

class Lexicon:
    def __init__(self, phrases: Iterable[Iterable[str]]) -> None: ...
    def tag(self, column: Column, starts: Offsets) -> Column: ...

class TokenScorer(Scorer):
    built: bool
    def __init__(
        self,
        patterns: Sequence[object],
        views: list[Any],
        table: StringTable,
        pairs: object,
        weights: Floats,
    ) -> None: ...
    def rows(self, columns: Mapping[Any, Column], starts: Offsets) -> tuple[Offsets, Ids]: ...

def expand(
    patterns: Sequence[object],
    columns: Mapping[Any, Column],
    starts: Offsets,
    table: StringTable,
    grow: bool,
    n_threads: int,
) -> tuple[Offsets, Ids]: ...
def count_terms(
    texts: Iterable[str],
    order: int,
    table: StringTable,
    grow: bool,
    n_threads: int,
    form: str | None,
    marks: bool,
) -> tuple[Offsets, Ids, Ids, int]: ...
