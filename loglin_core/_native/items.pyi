from collections.abc import Iterable

from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Floats, Ids, Offsets

LARGEST_VALUE: float

class ItemReader:
    n_rows: int
    blocks: dict[str, tuple[list[int], list[Floats]]]
    def __init__(self, table: StringTable, grow: bool) -> None: ...
    def read(self, items: Iterable[object]) -> None: ...
    def finish(self) -> tuple[Offsets, Ids, Floats | None]: ...
