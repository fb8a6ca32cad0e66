"""Names for the types of arguments that many public functions take."""

import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy import sparse


class DataFrame(Protocol):
    """A data frame of pandas, polars or pyarrow."""

    @property
    def columns(self) -> object:
        """The columns or their names, as the library has them."""

    def __len__(self) -> int: ...


Label: TypeAlias = Hashable  # a class, a tag, a symbol, a variable or one of its states
Path: TypeAlias = str | os.PathLike[str]
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"
# CSR stands for all of scipy's sparse formats, whose common base class has no typed methods.
Sparse: TypeAlias = "sparse.csr_array"

# X: a collection or generator of examples, an array, a sparse matrix or a data frame.
Inputs: TypeAlias = "Iterable[object] | ArrayLike | DataFrame"
# y: a label or a label sequence for each example. A label may be None (hidden) or a set of labels.
Targets: TypeAlias = "Iterable[object] | ArrayLike | DataFrame"
SampleWeight: TypeAlias = "ArrayLike | Iterable[float] | None"
