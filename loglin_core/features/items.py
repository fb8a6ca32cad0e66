"""Feature dicts and lists of attribute strings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from loglin_core._native.features import ItemReader
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions, check_values
from loglin_core.features.schema import FEW_ITEMS, ColumnType, Schema, check_known, types_of
from loglin_core.support.arrays import Floats, as_floats, is_frame, is_sparse, position
from loglin_core.support.columns import Frame, as_collection
from loglin_core.support.normalization import normalized

_SAMPLING = 32  # after n items, the sample skips n / 32, so a million items give about 350
_RAW_HINT = {
    True: "; to tag raw tokens, give the model templates, such as templates='words'",
    False: "; to classify raw text, give the model features=TextFeatures()",
}


class ItemEncoder(NamedEncoder, kind="item-encoder"):
    """Reads items that name their attributes."""

    def read(self, X: Any, options: ReadOptions) -> Corpus:
        reader, starts = (
            ItemReader(self.table, options.grow, False, options.normalize is not None),
            [0],
        )
        sample: list[dict[str, ColumnType]] = []
        absent: list[str] = []
        is_new, due = not self.table, 0
        for sequence in as_collection(X, "sequences") if options.nested else [X]:
            if type(sequence) is not list:
                role = f" as sequence {len(starts) - 1}" if options.nested else ""
                sequence = _items(sequence, role, self.schema)
            if not starts[-1] and self.schema.types:
                sequence, absent = self._checked(sequence, options)
            if absent and starts[-1] < FEW_ITEMS:  # one item may leave out a 0 or a missing value
                sequence = list(sequence)
                for item in sequence[:FEW_ITEMS]:
                    present = types_of(item, options.normalize)
                    absent = [key for key in absent if key not in present]
            try:
                if options.grow and starts[-1] >= due:
                    _read_sampling(reader, sequence, sample, options)
                    due = reader.n_rows + reader.n_rows // _SAMPLING
                else:
                    reader.read(sequence)
            except (TypeError, ValueError, OverflowError) as error:
                where = position(reader.n_rows, np.array(starts) if options.nested else None)
                hint = _RAW_HINT[options.nested] if "attributes, found '" in str(error) else ""
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{where}: {error}{hint}") from error
            starts.append(reader.n_rows)
        corpus = Corpus(
            *reader.finish(), starts=np.array(starts, np.int64) if options.nested else None
        )
        if reader.blocks:
            corpus = check_values(
                self._add_blocks(corpus, reader.blocks.items(), options), self.name
            )
        self.schema.check_absent(absent, reader.n_rows)
        if sample:
            found = replace(Schema.of_items(sample), arrays=self.schema.arrays)
            self.schema = found if is_new else self.schema.joined(found)
        elif reader.n_unknown and options.warns and not is_new:
            check_known(corpus, reader.n_unknown)
        return corpus

    def _checked(
        self, items: Iterable[Any], options: ReadOptions
    ) -> tuple[Iterable[Any], list[str]]:
        """Check the first item, since a wrong key or type is seldom in one alone.

        Return the items, and the usual keys that the first lacks.
        """
        absent = []
        for first in (rest := iter(items)):
            if options.warns and (type(first) is dict or isinstance(first, Mapping)):
                absent = self.schema.check_item(
                    first, options.normalize, lambda k: self.number(k) >= 0
                )
            return items if type(items) is list else chain([first], rest), absent
        return [], absent

    def _add_blocks(
        self,
        corpus: Corpus,
        blocks: Iterable[tuple[str, tuple[list[int], list[Floats]]]],
        options: ReadOptions,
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
            name = normalized(key, options.normalize)
            self.schema.check_array(name, width)
            if options.grow:
                self.schema = replace(self.schema, arrays=self.schema.arrays | {name: width})
            ids = self.table.numbers([f"{name}:{j}" for j in range(width)], options.grow)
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


def _read_sampling(
    reader: ItemReader,
    items: Iterable[Any],
    sample: list[dict[str, ColumnType]],
    options: ReadOptions,
) -> None:
    """Read items, and note the types in a sample of them that grows ever thinner."""
    for item in (rest := iter(items)):
        reader.read([item])
        sample.append(types_of(item, options.normalize))
        reader.read(islice(rest, reader.n_rows // _SAMPLING))


def _items(items: Any, role: str, schema: Schema) -> Iterable[Any]:
    if is_frame(items):
        return _rows_of(Frame(items), schema)
    numeric = isinstance(items, np.ndarray) and items.dtype.kind in "biuf" and items.size
    if numeric or is_sparse(items):
        raise TypeError(f"the model reads named attributes, but was given a matrix{role}")
    return as_collection(items, f"items{role}")


def _rows_of(frame: Frame, schema: Schema) -> list[dict[Any, Any]]:
    """Turn a frame into feature dicts. A missing category is left out, and a missing number NaN."""
    rows: list[dict[Any, Any]] = [{} for _ in range(len(frame))]
    for name in frame.names:
        column = frame[name]
        if column.first() is None and schema.types.get(name) != "number":
            continue  # a column of nothing but gaps is often given the type of floats
        cells = column.floats().tolist() if column.is_numeric else column.cells()
        for row, cell in zip(rows, cells, strict=True):
            if cell is not None:
                row[name] = cell
    return rows
