"""A ranker's input: cases, each of which is a choice among candidates."""

from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.models.linear import Linear
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, as_floats, position, split
from loglin_core.support.columns import as_collection


class Cases(NamedTuple):
    """A row for each candidate, with its fixed score."""

    corpus: Corpus
    offsets: Floats

    @classmethod
    def read(cls, encoder: Encoder, X: object, offset: object, options: ReadOptions) -> Self:
        """Read the candidates and their offsets."""
        corpus = encoder.read(X, options)
        sizes = np.diff(corpus.bounds)
        if not sizes.all():
            raise ValueError(f"case {np.argmin(sizes)} has no candidates")
        offsets = np.zeros(corpus.n_rows)
        if offset is not None:
            given = [as_floats(case, "offset") for case in as_collection(offset, "offsets")]
            if [case.shape for case in given] != [(size,) for size in sizes]:
                raise ValueError("offset must have a list for each case, of a score a candidate")
            offsets = np.concatenate([offsets[:0], *given])
            for row in np.flatnonzero(~(offsets <= 1e100))[:1]:
                raise ValueError(
                    f"{position(row, corpus.starts, 'case')}: the offset is {offsets[row]}"
                )
        return cls(corpus, offsets)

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
            raise ValueError(f"case {case}: every candidate has an offset of -inf")
        rows = np.flatnonzero(scores == self.spread(tops))
        return rows[np.searchsorted(rows, self.starts[:-1])]

    def choices(self, chosen: object) -> tuple[Floats, Flags, Floats]:
        """Return each candidate's share, which cases are sets, and each case's total weight."""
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
