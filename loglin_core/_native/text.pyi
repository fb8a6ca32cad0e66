from collections.abc import Iterator
from typing import Any

from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Ids, Offsets

class Batch:
    def __init__(self, rest: Iterator[Any], number: int, lines: bool, characters: bool) -> None: ...
    def __len__(self) -> int: ...
    def numbers(self, table: StringTable, grow: bool) -> tuple[Ids, Offsets]: ...
