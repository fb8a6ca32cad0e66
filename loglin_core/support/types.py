"""Names for the types of arguments that many public functions take."""

import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Label: TypeAlias = Hashable  # a class, a tag, the state of a variable
Path: TypeAlias = str | os.PathLike[str]
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"
