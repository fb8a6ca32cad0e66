"""The list in which a tagger returns the labels of each sequence."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from loglin_core.support.types import Label


class Predictions(list[list[Label]]):
    """A list that `numpy.concatenate` can join to others, though its items differ in length.

    That is how scikit-learn's ``cross_val_predict`` joins its folds. The result is an array of
    lists, or a matrix if they are all of one length. In any other use, numpy sees a plain list.
    """

    __slots__ = ()

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        arguments: Sequence[Sequence["Predictions"]],
        options: Mapping[str, object],
    ) -> object:
        if not all(issubclass(kind, Predictions | np.ndarray) for kind in types):
            return NotImplemented
        joins_folds = function is np.concatenate and len(arguments) == 1
        if joins_folds and options.get("axis", 0) == 0 and set(types) == {Predictions}:
            items = [item for fold in arguments[0] for item in fold]
            if len(set(map(len, items))) > 1:
                return np.fromiter(items, object, len(items))
        return inspect.unwrap(function)(*arguments, **options)
