"""Labels that are made of parts, such as ``NOUN|Case=Nom``, and share weights through them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import Ids, starts_of
from loglin_core.support.types import Label


class LabelParts:
    """Splits labels at a separator, and numbers the columns of weights that they need.

    Each label has a column of its own, and each part has one that its labels share. A label without
    a separator, such as NOUN, may be a part of others too. Its own column is then named ``NOUN|``.
    """

    def __init__(self, labels: Sequence[Label], separator: object) -> None:
        if not isinstance(separator, str) or not separator:
            raise ValueError(
                f"label_parts must be a separator such as '|', or None; found {separator!r:.60}"
            )
        self._split = [_split(label, separator) for label in labels]
        uses = Counter(chain.from_iterable(self._split))
        self.names = sorted(uses)
        own = [f"{label}{separator}" if uses[str(label)] > 1 else str(label) for label in labels]
        self._own = own
        self.columns = list(dict.fromkeys([*own, *self.names]))
        self.first_names = sorted({parts[0] for parts in self._split})

    @cached_property
    def label_columns(self) -> FeatureIndex:
        """The columns of each label."""
        pairs = zip(self._own, self._split, strict=True)
        return _listing([[own, *parts] for own, parts in pairs], self.columns)

    @cached_property
    def label_parts(self) -> FeatureIndex:
        """The parts of each label, by their places in `names`."""
        return _listing(self._split, self.names)

    @cached_property
    def first_parts(self) -> Ids:
        """The place of each label's first part in `first_names`, and then one past the last."""
        numbers = {name: k for k, name in enumerate(self.first_names)}
        return np.array([*(numbers[parts[0]] for parts in self._split), len(numbers)], np.int32)


def _split(label: Label, separator: str) -> list[str]:
    if not isinstance(label, str):
        raise ValueError(f"label_parts splits strings, but y has the label {label!r:.60}")
    if not all(parts := label.split(separator)):
        raise ValueError(
            f"the label {label!r:.60} has an empty part when it is split at {separator!r}; "
            "remove the extra separator, or choose another for label_parts"
        )
    return list(dict.fromkeys(parts))


def _listing(rows: list[list[str]], names: list[str]) -> FeatureIndex:
    numbers = {name: k for k, name in enumerate(names)}
    listed = [sorted({numbers[name] for name in row}) for row in rows]
    columns = np.fromiter(chain.from_iterable(listed), np.int32)
    return FeatureIndex(len(rows), len(names), starts_of(list(map(len, listed))), columns)
