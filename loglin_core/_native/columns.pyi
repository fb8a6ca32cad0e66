from loglin_core.support.arrays import Offsets

def split_columns(
    text: bytes, tabs: bool, width: int, kept: list[int], label: int
) -> tuple[list[list[tuple[str, ...]]], list[list[str]], Offsets, list[str]] | None: ...
