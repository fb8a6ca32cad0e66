from collections.abc import Iterator
from typing import Any

from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Ids, Offsets

class Batch:
    n_long: int
    def __init__(
        self, rest: Iterator[Any], number: int, lines: bool, characters: bool, form: str | None
    ) -> None: ...
    def __len__(self) -> int: ...
    def numbers(self, table: StringTable, grow: bool) -> tuple[Ids, Offsets]: ...
