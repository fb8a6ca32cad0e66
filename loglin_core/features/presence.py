"""Attributes reduced to whether they are present."""

from typing import Any, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, Reading
from loglin_core.support.stored import Record, field


class PresenceEncoder(Encoder, kind="presence-encoder"):
    """Returns 1 wherever another encoder gives a value above 0."""

    def __init__(self, source: Encoder) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def name(self, number: int) -> Any:
        return self.source.name(number)

    def number(self, name: Any) -> int:
        return self.source.number(name)

    def copy(self) -> Self:
        return type(self)(self.source.copy())

    def absorb(self, other: Self) -> None:
        self.source.absorb(other.source)

    def read(self, X: Any, how: Reading) -> Corpus:
        present = self.source.read(X, how).to_scipy(len(self)) > 0
        return Corpus(present.indptr.astype(np.int64), present.indices.astype(np.int32))

    def to_record(self) -> Record:
        return {"source": self.source}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(field(record, "source", Encoder))
