"""Feature dicts and lists of attribute strings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from loglin_core._native.items import ItemReader
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, Reading, as_collection, check_values
from loglin_core.support.arrays import Floats, as_floats, is_frame, is_sparse, position

_RAW_HINT = {
    True: "; to tag raw tokens, give the model templates, such as templates='words'",
    False: "; to classify raw text, give the model features=TextFeatures()",
}


class ItemEncoder(NamedEncoder, kind="item-encoder"):
    """Reads items that name their attributes."""

    def read(self, X: Any, how: Reading) -> Corpus:  # noqa: D102
        if is_frame(X) and not how.nested:
            X = X.to_dict("records")
        reader, starts = ItemReader(self.table, how.grow), [0]
        for sequence in as_collection(X, "sequences") if how.nested else [X]:
            if type(sequence) is not list:
                _check_items(sequence, f" as sequence {len(starts) - 1}" if how.nested else "")
            try:
                reader.read(sequence)
            except (TypeError, ValueError, OverflowError) as error:
                where = position(reader.n_rows, np.array(starts) if how.nested else None)
                hint = _RAW_HINT[how.nested] if "attributes, found '" in str(error) else ""
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{where}: {error}{hint}") from error
            starts.append(reader.n_rows)
        corpus = Corpus(*reader.finish())
        if how.nested:
            corpus = replace(corpus, starts=np.array(starts, np.int64))
        if reader.blocks:
            corpus = check_values(self._add_blocks(corpus, reader.blocks.items(), how), self.name)
        return corpus

    def _add_blocks(
        self,
        corpus: Corpus,
        blocks: Iterable[tuple[str, tuple[list[int], list[Floats]]]],
        how: Reading,
    ) -> Corpus:
        """Make dense columns of the arrays that most rows have, and sparse entries of the rest."""
        entries = []
        for key, (rows, arrays) in blocks:
            width = len(arrays[0])
            odd = next((r for r, a in zip(rows, arrays, strict=True) if len(a) != width), None)
            if odd is not None:
                raise ValueError(
                    f"{position(odd, corpus.starts)}: the array of feature {key!r} does not have "
                    f"{width} values, as the first one has"
                )
            ids = self.table.numbers([f"{key}:{j}" for j in range(width)], how.grow)
            values = as_floats(arrays, f"feature {key!r}")
            if 2 * len(rows) >= corpus.n_rows and len(set(rows)) == len(rows):
                block = values
                if len(rows) < corpus.n_rows:
                    block = np.zeros((corpus.n_rows, width))
                    block[rows] = values
                corpus = corpus.with_dense(ids, block)
            else:
                known = ids[ids >= 0]
                repeated = np.repeat(rows, len(known))
                entries.append((repeated, np.tile(known, len(rows)), values[:, ids >= 0].ravel()))
        if entries:
            corpus = corpus.with_entries(*map(np.concatenate, zip(*entries, strict=True)))
        return corpus


def _check_items(items: Any, role: str) -> None:
    numeric = isinstance(items, np.ndarray) and items.dtype.kind in "biuf" and items.size
    if numeric or is_sparse(items):
        raise TypeError(f"the model reads named attributes, but was given a matrix{role}")
    as_collection(items, f"items{role}")
