"""A ranker's input: cases, each of which is a choice among candidates."""

from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.models.choices.long_format import LongCase, LongFormat, layout_of
from loglin_core.models.linear import Linear
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, as_floats, is_frame, position, split
from loglin_core.support.columns import as_collection


class Candidates(NamedTuple):
    """The arguments that describe the candidates. With a layout, X has a row for each."""

    X: object
    offset: object = None
    layout: LongFormat | None = None

    @classmethod
    def of(cls, X: object, offset: object = None, cases: object = None) -> Self:
        """Take the arguments of a ranker's method."""
        if cases is None and is_frame(X):
            raise TypeError(
                "expected a list of cases, found a DataFrame; if it has a row for each candidate, "
                "pass the column that tells its case as `cases`"
            )
        return cls(X, offset, None if cases is None else LongFormat.of(cases))

    def new_encoder(self) -> tuple[Encoder, Self]:
        """Return an empty encoder, and the candidates with whatever was read of them put back."""
        if parts := _long_cases(self.X):
            return encoder_for(parts[0].table, nested=False)[0], self
        encoder, X = encoder_for(self.X, nested=self.layout is None)
        return encoder, self._replace(X=X)

    def case_weights(self, sample_weight: object) -> object:
        """Return the sample weights with an entry for each case."""
        return sample_weight if self.layout is None else self.layout.sample_weights(sample_weight)


def _long_cases(X: object) -> list[LongCase]:
    return X if isinstance(X, list) and X and isinstance(X[0], LongCase) else []


class Cases(NamedTuple):
    """A row for each candidate, with its fixed score."""

    corpus: Corpus
    offsets: Floats
    layout: LongFormat | None = None  # if the choices and the results have an entry for each row

    @classmethod
    def read(cls, encoder: Encoder, given: Candidates, options: ReadOptions) -> Self:
        """Read the candidates and their offsets."""
        (X, offset, layout), by_row = given, options._replace(nested=False)
        if layout is not None:
            corpus = layout.grouped(encoder.read(X, by_row))
        elif parts := _long_cases(X):
            corpus = layout_of(parts).grouped(encoder.read(parts[0].table, by_row), parts[0].n_rows)
        else:
            corpus = encoder.read(X, options)
        sizes = np.diff(corpus.bounds)
        if not sizes.all():
            raise ValueError(f"case {np.argmin(sizes)} has no candidates")
        if offset is None:
            return cls(corpus, np.zeros(corpus.n_rows), layout)
        if layout is not None:
            offsets = layout.column(offset, "offset")
        else:
            lists = [as_floats(case, "offset") for case in as_collection(offset, "offsets")]
            if [case.shape for case in lists] != [(size,) for size in sizes]:
                raise ValueError("offset must have a list for each case, of a score a candidate")
            offsets = np.concatenate([np.empty(0), *lists])
        self = cls(corpus, offsets, layout)
        for row in np.flatnonzero(~(offsets <= 1e100))[:1]:
            raise ValueError(f"{self.position(row)}: the offset is {offsets[row]}")
        return self

    def position(self, row: int) -> str:
        """Say where the user has a candidate, for a message."""
        if self.layout is not None:
            return f"item {self.layout.rows[row]}"
        return position(row, self.corpus.starts, "case")

    def as_given(self, values: Floats) -> list[Floats] | Floats:
        """Return a value of each candidate: in an array for each case, or in one for the rows."""
        return split(values, self.starts) if self.layout is None else self.layout.by_row(values)

    @property
    def starts(self) -> Offsets:
        """The first row of each case, and the end."""
        return self.corpus.bounds

    def scores(self, state: Linear, n_threads: int | None) -> Floats:
        """Return each candidate's score."""
        return state.scores(self.corpus, checks.threads(n_threads))[:, 0] + self.offsets

    def spread(self, values: Floats) -> Floats:
        """Repeat a value of each case for its candidates."""
        return np.repeat(values, np.diff(self.starts))

    def log_softmax(self, scores: Floats) -> Floats:
        """Return each candidate's log probability within its case."""
        shifted = scores - self.spread(scores[self.best(scores)])
        return shifted - self.spread(np.log(np.add.reduceat(np.exp(shifted), self.starts[:-1])))

    def best(self, scores: Floats) -> Offsets:
        """Return the row of each case's first best candidate."""
        tops = np.maximum.reduceat(scores, self.starts[:-1])
        for case in np.flatnonzero(tops == -np.inf)[:1]:
            name = f"case {case}" if self.layout is None else self.layout.name(case)
            raise ValueError(f"{name}: every candidate has an offset of -inf")
        rows = np.flatnonzero(scores == self.spread(tops))
        return rows[np.searchsorted(rows, self.starts[:-1])]

    def choices(self, chosen: object) -> tuple[Floats, Flags, Floats]:
        """Return each candidate's share, which cases are sets, and each case's total weight."""
        if self.layout is not None:
            marks = self.layout.chosen(chosen)
            totals = np.add.reduceat(marks, self.starts[:-1])
            return marks / self.spread(totals), np.zeros(len(totals), bool), totals
        listed, n = list(as_collection(chosen, "choices")), len(self.starts) - 1
        if len(listed) != n or not n:
            raise ValueError(f"there are {n} cases and {len(listed)} choices; each case needs one")
        targets, any_of, totals = np.zeros(len(self.offsets)), np.zeros(n, bool), np.ones(n)
        for i, (choice, shares) in enumerate(zip(listed, split(targets, self.starts), strict=True)):
            if isinstance(choice, float) and choice.is_integer():
                choice = int(choice)
            if isinstance(choice, Integral | set | frozenset):
                indices = choice if isinstance(choice, set | frozenset) else [choice]
                for k in indices:
                    shares[checks.count(k, f"in case {i}, the index", 0, len(shares) - 1)] = 1
                any_of[i] = len(indices) > 1
            else:
                given = as_floats(choice, f"the choice of case {i}")
                if given.shape != shares.shape or not ((given >= 0) & (given <= 1e100)).all():
                    raise ValueError(
                        f"case {i}: expected an index, a set of indices, or {len(shares)} weights "
                        f"that are not negative; found {choice!r:.60}"
                    )
                shares[:], totals[i] = given, given.sum()
            if not shares.any():
                raise ValueError(f"case {i}: no candidate is chosen")
            shares /= shares.sum()
        return targets, any_of, totals
