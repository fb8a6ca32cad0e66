"""The encoder of feature dicts and of lists of attribute strings."""

from dataclasses import replace

import numpy as np

from loglin_core._native.features import ItemReader, ItemRows, RowReader
from loglin_core.features.adapter import Items, as_items
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions, check_values
from loglin_core.features.schema import Schema, check_known
from loglin_core.support.arrays import Floats, as_floats, position
from loglin_core.support.normalization import Form, normalized

_RAW_INPUT_HINT = {
    True: "; to tag raw tokens, set the model's templates, such as templates='words'",
    False: "; to classify raw text, set the model's features=TextFeatures()",
}


class ItemEncoder(NamedEncoder, kind="item-encoder"):
    """Reads items that name their attributes."""

    def read(self, X: object, options: ReadOptions) -> Corpus:
        return self.read_items(as_items(X, options.nested, self.schema), options)

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        is_usual = self.schema.is_usual if self.schema.types else None
        return ItemRows(self.table, nested, is_usual, form)

    def read_items(self, sequences: Items, options: ReadOptions) -> Corpus:
        """Read input that the adapter has already turned into items."""
        n_known, form = len(self.table), options.normalize
        reader, starts = ItemReader(self.table, options.grow, False, form is not None), [0]
        if options.grow or (options.warns and self.schema.types):
            reader.sample = []
        for items in sequences:
            # A wrong key or type is seldom in one item alone, so a usual first item ends the check.
            is_first = reader.sample == [] and not options.grow and type(items) is list and items
            if is_first and self.schema.is_usual(next(iter(items))):
                reader.sample = None
            try:
                reader.read(items)
            except (TypeError, ValueError, OverflowError) as error:
                where = position(reader.n_rows, np.array(starts) if options.nested else None)
                hint = _RAW_INPUT_HINT[options.nested] * ("attributes, found '" in str(error))
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{where}: {error}{hint}") from error
            starts.append(reader.n_rows)
        bounds = np.array(starts, np.int64) if options.nested else None
        corpus = Corpus(*reader.finish(), starts=bounds)
        if reader.arrays:
            corpus = check_values(self._add_arrays(corpus, reader.arrays, options), self.name)
        if options.warns and reader.sample:
            self.schema.check_dicts(
                reader.sample, corpus.n_rows, form, lambda name: 0 <= self.number(name) < n_known
            )
        if options.grow and reader.sample:
            found = replace(Schema.of_dicts(reader.sample, form), arrays=self.schema.arrays)
            self.schema = self.schema.joined(found) if n_known else found
        elif options.warns and reader.n_unknown and n_known:
            check_known(corpus, reader.n_unknown)
        return corpus

    def _add_arrays(
        self,
        corpus: Corpus,
        arrays: dict[str, tuple[list[int], list[Floats]]],
        options: ReadOptions,
    ) -> Corpus:
        """Make dense columns of the arrays that most rows have, and sparse entries of the rest."""
        entries = []
        for key, (rows, vectors) in arrays.items():
            name, width = normalized(key, options.normalize), len(vectors[0])
            for row, vector in zip(rows, vectors, strict=True):
                if len(vector) != width:
                    raise ValueError(
                        f"{position(row, corpus.starts)}: the array of feature {key!r} does not "
                        f"have {width} values, as the first one has"
                    )
            self.schema.check_array(name, width)
            if options.grow:
                self.schema = replace(self.schema, arrays=self.schema.arrays | {name: width})
            ids = self.table.numbers([f"{name}:{j}" for j in range(width)], options.grow)
            values = as_floats(vectors, f"feature {key!r}")
            if 2 * len(rows) < corpus.n_rows or len(set(rows)) < len(rows):
                entries.append((np.repeat(rows, width), np.tile(ids, len(rows)), values.ravel()))
            elif len(rows) < corpus.n_rows:
                block = np.zeros((corpus.n_rows, width))
                block[rows] = values
                corpus = corpus.with_dense(ids, block)
            else:
                corpus = corpus.with_dense(ids, values)
        if entries:
            corpus = corpus.with_entries(*map(np.concatenate, zip(*entries, strict=True)))
        return corpus
