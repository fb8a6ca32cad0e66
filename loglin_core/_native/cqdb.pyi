import numpy as np
from numpy.typing import NDArray

from loglin_core._native.strings import StringTable
from loglin_core.support.arrays import Offsets

def unpack(data: memoryview, n: int) -> tuple[NDArray[np.uint8], Offsets]: ...
def pack(names: StringTable) -> bytearray: ...
