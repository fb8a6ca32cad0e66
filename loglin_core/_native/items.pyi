from collections.abc import Iterable

from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Floats, Ids, Offsets

LARGEST_VALUE: float

class ItemReader:
    n_rows: int
    n_unknown: int
    blocks: dict[str, tuple[list[int], list[Floats]]]
    def __init__(
        self, table: StringTable | None, grow: bool, crfsuite: bool = False, nfc: bool = False
    ) -> None: ...
    def read(self, items: Iterable[object]) -> None: ...
    def take(self, other: ItemReader) -> None: ...
    def rows(self) -> list[list[tuple[str, float]]]: ...
    def finish(self) -> tuple[Offsets, Ids, Floats | None]: ...
