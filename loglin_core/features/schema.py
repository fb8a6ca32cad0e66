"""What training saw of a model's input, and the checks of later input against it.

Input that cannot be interpreted is refused. Input that the model can read, though probably not as
it was meant, gets an InputWarning.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from numbers import Real
from typing import Literal, Self, get_args

import numpy as np

from loglin_core._native.features import FEW_EXAMPLES as FEW_EXAMPLES
from loglin_core._native.features import FEW_ITEMS as FEW_ITEMS
from loglin_core.features.corpus import Corpus
from loglin_core.support import checks, stored
from loglin_core.support.arrays import Flags, Ids
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import Form, normalized
from loglin_core.support.stored import Record, expect

# A "code" is a category that is written as a number. "other" is whatever else a dict may hold.
ColumnType = Literal["number", "category", "code", "text", "other"]
_USUAL_TYPES: dict[type, ColumnType] = {
    str: "category",
    **dict.fromkeys((float, int), "number"),
    **dict.fromkeys((bool, dict, list), "other"),  # False often stands for "no such string"
}
FeatureDict = Mapping[object, object]
_DECIMAL = re.compile(r"-?\d+\.\d+")

MOST_KEYS = 256  # dicts with more are bags of words, whose keys are open-ended
MOST_CATEGORIES = 100  # in a column that counts as a closed set


@dataclass(frozen=True)
class Schema:
    """The names, types and width of the training data. What is not known of it is not checked."""

    width: int | None = None  # the columns of a row of a matrix, or of a token
    # A frame's columns in order, or the keys that every feature dict had.
    types: dict[str, ColumnType] = field(default_factory=dict)
    optional: list[str] | None = None  # the other keys of feature dicts, unless they are open-ended
    categories: dict[str, list[str]] = field(default_factory=dict)  # of columns with a closed set
    arrays: dict[str, int] = field(default_factory=dict)  # the lengths of arrays in feature dicts

    @classmethod
    def of_dicts(cls, sample: Sequence[FeatureDict], form: Form) -> Self:
        """Describe feature dicts by a sample of them."""
        keys = dict.fromkeys(chain.from_iterable(sample))
        types: dict[str, ColumnType] = {}
        for key in sample[0]:
            if all(key in item for item in sample):
                kinds = set(map(_column_type, {type(item[key]) for item in sample}))
                types[_name_of(key, form)] = kinds.pop() if len(kinds) == 1 else "other"
        # A handful of bags of words can share their keys by chance, but their values are numbers.
        enough = len(sample) >= 10 or (len(sample) > 1 and "category" in types.values())
        if not enough or len(keys) > min(MOST_KEYS, 5 * len(types)):
            return cls(types=types)
        names = dict.fromkeys(_name_of(key, form) for key in keys)
        return cls(types=types, optional=[name for name in names if name not in types])

    def joined(self, other: Self) -> Self:
        """Return what holds for the data of both schemas."""
        types: dict[str, ColumnType] = {
            name: kind if other.types[name] == kind else "other"
            for name, kind in self.types.items()
            if name in other.types
        }
        optional = None
        if self.optional is not None and other.optional is not None:
            keys = dict.fromkeys([*self.types, *self.optional, *other.types, *other.optional])
            optional = [key for key in keys if key not in types]
        categories = {
            name: sorted({*values, *other.categories[name]})
            for name, values in self.categories.items()
            if name in other.categories
        }
        width = self.width if self.width == other.width else None
        return type(self)(width, types, optional, categories, self.arrays | other.arrays)

    def with_categories(self, name: str, value_of: Callable[[int], str], codes: Ids) -> Self:
        """Record a column's usual values, if a few that recur fill nine tenths of its cells."""
        counts = np.bincount(codes[codes >= 0])
        usual = np.flatnonzero(counts >= 5)
        if not 0 < len(usual) <= MOST_CATEGORIES or counts[usual].sum() < 0.9 * counts.sum():
            return self
        values = sorted(map(value_of, usual.tolist()))
        return replace(self, categories=self.categories | {name: values})

    def check_array(self, name: str, length: int) -> None:
        """Refuse an array in a feature dict that has another length."""
        if self.arrays.get(name, length) != length:
            raise ValueError(
                f"feature {name!r} held arrays of {self.arrays[name]} values in training, "
                f"but now has {length}"
            )

    def check_columns(self, found: Mapping[str, ColumnType | None]) -> None:
        """Refuse a frame that lacks a column or holds another type in it. None fits any."""
        for name, trained in self.types.items():
            if name not in found:
                raise ValueError(
                    f"the DataFrame lacks the column {name!r}, which the model reads; "
                    f"it has {list(found)!r:.200}"
                )
            kind = found[name] or trained
            if trained in ("number", "category") and (trained == "number") != (kind == "number"):
                then, now = ("numbers" if k == "number" else "categories" for k in (trained, kind))
                raise ValueError(
                    f"column {name!r} held {then} in training, but now holds {now}; "
                    "convert it to the type that it had"
                )

    def check_numbers(self, keys: Collection[str]) -> None:
        """Warn if dicts that stand for the rows of a frame all leave out a numeric column."""
        if absent := [k for k, kind in self.types.items() if kind == "number" and k not in keys]:
            _warn(f"no row has the numeric columns {absent!r:.200}, so they are taken to be 0")

    def is_usual(self, item: object) -> bool:
        """Tell quickly whether an item is a dict with the usual keys and types."""
        if not isinstance(item, dict):
            return False
        types = map(_USUAL_TYPES.get, map(type, map(item.get, self.types)))
        return list(types) == list(self.types.values())

    def check_dicts(
        self, sample: Sequence[FeatureDict], n: int, form: Form, is_known: Callable[[str], bool]
    ) -> None:
        """Warn if a sample of n feature dicts shows a key renamed, left out or of another type."""
        if self.is_usual(sample[0]):
            return
        items = sample[:1] if self.optional is None else sample  # bags of words have many keys
        merged = {key: value for item in reversed(items) for key, value in item.items()}
        examples = {_name_of(key, form): value for key, value in merged.items()}

        def has_weights(name: str) -> bool:
            value = examples[name]
            return is_known(f"{name}:{normalized(value, form)}" if isinstance(value, str) else name)

        for name, trained in self.types.items():
            kinds = {trained, _column_type(type(value := examples.get(name)))}
            if kinds == {"number", "category"} and value and not has_weights(name):
                _warn(
                    f"feature {name!r} held {'numbers' if trained == 'number' else 'strings'} in "
                    f"training, but is now {value!r:.60}, which the model has no weight for; "
                    "convert it to the type that it had"
                )
                return
        absent = [name for name in self.types if name not in examples]
        if not absent or self.optional is None:
            return
        seen = {*self.types, *self.optional}
        new = [name for name in examples if name not in seen and not has_weights(name)]
        if new or n >= FEW_ITEMS:  # a few items may all leave out a 0 or a missing value
            instead = f" and has {new!r:.200}, which it has no weights for" if new else ""
            _warn(
                f"the model was fitted on dicts with the keys {absent!r:.200}, but X lacks "
                f"those{instead}"
            )

    def check_tokens(
        self, widths: tuple[int, int] | None, n_read: int, tuple_length: int | None
    ) -> None:
        """Warn of tokens with other columns than in training; see `tokens.Tokens`."""
        if tuple_length is not None and tuple_length == self.width != 1:
            _warn(
                f"each sequence of X is a tuple of {self.width} strings, as each token was in "
                "training; if X is one sentence, pass [X]"
            )
        for width in widths or ():
            # Bare words are fine if the templates read only the word.
            if self.width not in (None, width) and not width == n_read == 1:
                _warn(
                    f"the model was fitted on tokens of {self.width} column(s), but X has tokens "
                    f"of {width}; the templates read the first {n_read} by position, so pass the "
                    "columns that training had"
                )
                return

    def check_categories(
        self, name: str, value_of: Callable[[int], str], codes: Ids, known: Flags
    ) -> None:
        """Warn if a column with a closed set of values now has mostly others, or a renamed one."""
        if name in self.categories and len(new := np.flatnonzero(~known)):
            flags, usual = known[filled := codes[codes >= 0]], self.categories[name]
            if len(flags) < FEW_ITEMS:
                return
            counts = np.bincount(filled, minlength=len(known))
            is_renamed = seems_renamed(len(usual), counts[known].tolist(), counts[new].tolist())
            if is_renamed or (len(new) > 1 and flags.mean() < 0.2):
                _warn(
                    f"column {name!r} held values such as {usual[:5]!r:.100} in "
                    f"training, but {1 - flags.mean():.0%} of it is now others, such as "
                    f"{list(map(value_of, new[:5].tolist()))!r:.100}; check the order of the "
                    "columns, and how their values are written"
                )

    def entry(self) -> Record:
        """Return the schema's entry in an encoder's record."""
        return {"schema": asdict(self)}

    @classmethod
    def of_entry(cls, encoder_record: Record) -> Self:
        """Take a schema from an encoder's record. Files of version 1 have none."""
        if "schema" not in encoder_record:
            return cls()
        self = cls(**(record := stored.field(encoder_record, "schema", dict)))
        if self.width is not None:
            checks.count(self.width, "width")
        stored.field(record, "arrays", dict)
        stored.field(record, "optional", list | None)
        lists = [self.optional or [], *stored.field(record, "categories", dict).values()]
        expect(all(isinstance(values, list) for values in lists), "schema")
        names = [*stored.field(record, "types", dict), *self.categories]
        expect(all(isinstance(name, str) for name in chain(names, *lists)), "schema")
        expect(all(kind in get_args(ColumnType) for kind in self.types.values()), "schema")
        return self


def seems_renamed(n_trained: int, known: list[int], new: list[int]) -> bool:
    """Tell by their counts whether one of a few categories has gone, and a new one is common."""
    total, n_left = sum(known) + sum(new), sum(map(bool, known))
    is_common = total >= FEW_ITEMS and 10 * max(new, default=0) >= total
    return is_common and 0 < n_left < n_trained <= 10


def warn_of_missing_names(trained: Sequence[object]) -> None:
    """Warn that X has no column names, if the model was fitted on named columns."""
    if not are_positions(trained):
        _warn(
            f"the model was fitted on a DataFrame with the columns {trained!r:.200}, but X has no "
            "column names, so its columns are taken to be those, in that order; pass a DataFrame"
        )


def warn_of_ignored_names(names: Sequence[object]) -> None:
    """Warn that the column names of X are ignored, since the model was fitted on a matrix."""
    if not are_positions(names):
        _warn(
            f"X has the columns {names!r:.200}, but the model was fitted on a matrix without "
            "names, so they are read by position; fit on a DataFrame to match them by name, "
            "or pass X.to_numpy()"
        )


def check_known(corpus: Corpus, n_unknown: int) -> None:
    """Warn if almost no item of a batch has a known attribute, other than a bias."""
    n, ids = corpus.n_rows, corpus.ids
    if n_unknown < n or len(ids) > n or len(corpus.dense_ids):
        return
    if len(corpus.bounds) <= FEW_EXAMPLES and n < FEW_ITEMS:
        return
    only_a_bias = len(ids) == n and n_unknown >= 2 * n and (ids == ids[0]).all()
    if only_a_bias or 20 * len(ids) < n:
        _warn(
            f"the model knows almost nothing in these {n:,} items: it has no weights for "
            f"{n_unknown:,} of their {n_unknown + len(ids):,} features; check that X is made "
            "as the training data was"
        )


def check_known_words(n_unknown: int, n_words: int, n_sentences: int) -> None:
    """Warn if almost no word of some sentences is in the model's vocabulary."""
    is_large = n_sentences >= FEW_EXAMPLES or n_words >= FEW_ITEMS
    if is_large and 20 * (n_words - n_unknown) < n_words:
        _warn(
            f"the model knows almost nothing in this text: {n_unknown:,} of its {n_words:,} words "
            "are unknown; check that it is tokenised and written as the training text was"
        )


def check_numeric_strings(name: str, categories: list[str]) -> None:
    """Warn of measurements that became categories, as when a few cells of a CSV say "n/a"."""
    sample = categories[:100]
    if 2 * sum(bool(_DECIMAL.fullmatch(text)) for text in sample) > len(sample) >= 10:
        _warn(
            f"column {name!r} holds numbers such as {sample[:3]!r:.100}, but its type is not "
            "numeric, so each is a category; convert it to numbers, or to a categorical type if "
            "that is meant"
        )


def _name_of(key: object, form: Form) -> str:
    return normalized(key.decode(errors="replace") if isinstance(key, bytes) else str(key), form)


def _column_type(kind: type) -> ColumnType:
    """Classify the type of a value in a feature dict."""
    if kind in _USUAL_TYPES:
        return _USUAL_TYPES[kind]
    return "category" if issubclass(kind, str) else "number" if issubclass(kind, Real) else "other"


def are_positions(names: Sequence[object]) -> bool:
    """Tell whether these are the default names of pandas or polars for an array's columns."""
    return all(str(name) in (str(k), f"column_{k}") for k, name in enumerate(names))


def _warn(message: str) -> None:
    warn(message, InputWarning)
