"""Turns whatever users pass as X into the few forms that encoders read.

| Form | Made by | From |
|---|---|---|
| `Corpus` of column numbers | `as_matrix` | arrays, sparse matrices, rows of numbers, frames |
| `Items` | `as_items` | feature dicts, lists of attributes, frames |
| `Columns` | `as_columns` | frames, dicts, named tuples, rows without names |
| strings | `as_texts` | lists, series, tables of one column |

Each function reads X once, and checks it against the `Schema` that training saw. If X is `nested`,
it holds one such input for each sequence.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from numbers import Number, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from loglin_core._native.features import match_columns
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.schema import (
    ColumnType,
    Schema,
    warn_of_ignored_names,
    warn_of_missing_names,
)
from loglin_core.support.arrays import (
    Floats,
    Offsets,
    as_floats,
    is_frame,
    is_sparse,
    refuse_masked,
    starts_of,
)
from loglin_core.support.arrow import arrow_column
from loglin_core.support.columns import (
    Column,
    Frame,
    Series,
    Table,
    as_collection,
    as_table,
    cells_of,
    is_series,
)
from loglin_core.support.normalization import Form, normalized
from loglin_core.support.sparse import checked_sparse
from loglin_core.support.types import Sparse

Kind = Literal["frame", "matrix", "items"]
Items = Iterable[Iterable[object]]  # sequences of items; input that is not nested is one sequence


class Columns(NamedTuple):
    """A table whose columns have been given their types."""

    types: dict[str, ColumnType]  # the schema's columns, and then any new ones
    numbers: Floats  # a column for each of the type "number"
    others: dict[str, Column]
    starts: Offsets | None


def detect(X: object, nested: bool) -> tuple[Kind, object]:
    """Return the kind of some training data, and X with whatever was read of it put back."""
    if not nested:
        kind, X = _detect_rows(X)
        if kind != "matrix" and isinstance(X, np.ndarray) and X.ndim == 2:
            _refuse_shared_strings(X)
        return kind or "items", X
    kind, seen = None, []
    for sequence in (rest := iter(as_collection(X, "sequences"))):
        kind, sequence = _detect_rows(sequence)
        seen.append(sequence)
        if kind:
            break
    return kind or "items", chain(seen, rest)


def _detect_rows(rows: object) -> tuple[Kind | None, object]:
    """Look at the first row that is not empty. The kind is None if there is no such row."""
    if is_frame(rows) or is_sparse(rows):
        return "matrix" if is_sparse(rows) else "frame", rows
    if hasattr(type(rows), "columns"):  # reading it as an array would lose its names
        raise TypeError(f"X is a lazy {type(rows).__name__}; collect or compute it first")
    if hasattr(rows := cells_of(rows), "__array__"):
        refuse_masked(rows, "X")
        rows = np.asarray(rows)
        if rows.dtype.kind not in "OUS":
            return None if rows.shape == (0,) else "matrix", rows
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        return "items", rows
    kind: Kind | None = None
    seen = []
    for row in (rest := iter(rows)):
        seen.append(row := list(row) if isinstance(row, Iterator) else row)
        if len(cells := row if isinstance(row, list | tuple | np.ndarray) else [row]):
            kind = "matrix" if any(isinstance(c, Number | np.bool_) for c in cells) else "items"
            break
    return kind, rows if isinstance(rows, np.ndarray) else chain(seen, rest)


def _refuse_shared_strings(array: np.ndarray) -> None:
    """Refuse an array of strings whose columns would be confused if rows were attribute lists."""
    seen: set[str] = set()
    for column in array.T.tolist():
        if shared := seen.intersection(map(str, column)):
            raise ValueError(
                f"X is an array of strings with {min(shared)!r:.60} in several columns; pass a "
                "DataFrame if each column is a variable, or X.tolist() if each row is a list of "
                "attributes"
            )
        seen.update(map(str, column))


def as_matrix(X: object, nested: bool, width: int | None) -> tuple[Corpus, int | None]:
    """Return a corpus whose attributes are column numbers, and the number of columns."""
    matrices, lengths = [], []
    for i, part in enumerate(as_collection(X, "matrices") if nested else [X]):
        name = f"sequence {i}" if nested else "X"
        matrix = _one_matrix(part, name)
        lengths.append(matrix.shape[0])
        if not lengths[-1]:
            continue
        if not (width := width or matrix.shape[1]):
            raise ValueError(
                f"{name} has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
            )
        if matrix.shape[1] != width:
            raise ValueError(
                f"{name} has {matrix.shape[1]} features, but the model is expecting {width} "
                "features as input (columns)"
            )
        matrices.append(matrix)
    corpus = Corpus.of_matrices(matrices or [np.empty((0, width or 0))])
    return replace(corpus, starts=starts_of(lengths)) if nested else corpus, width


def _one_matrix(X: object, name: str) -> "Floats | Sparse":
    if is_frame(X):
        warn_of_ignored_names((frame := Frame(X)).names)
        X = frame.floats(frame.names) if all(map(frame.is_numeric, frame.names)) else X
    elif not is_sparse(X) and (is_series(X) or not hasattr(X, "__array__") or _holds_vectors(X)):
        X = rows = list(as_collection(X, "rows"))
        if rows and any(isinstance(cell, str | dict) for cell in np.ravel(rows[0])):
            raise TypeError(
                f"expected rows of numbers, but {name} holds {rows[0]!r:.60}; to mix numbers "
                "and strings, train and predict on dicts or on a DataFrame"
            )
    matrix = checked_sparse(X, name) if is_sparse(X) else as_floats(X, name)
    if matrix.ndim != 2 and matrix.shape != (0,):
        raise ValueError(
            f"{name} must be a 2-D matrix, found shape {matrix.shape}. Reshape your data, with "
            "reshape(-1, 1) for one feature or reshape(1, -1) for one row"
        )
    return matrix


def _holds_vectors(X: object) -> bool:
    """Tell a column whose cells may be vectors, such as embeddings."""
    return type(X) is np.ndarray and X.ndim == 1 and X.dtype == object


def as_items(X: object, nested: bool, schema: Schema) -> Items:
    """Yield each sequence of feature dicts or attribute lists. A frame's rows become dicts."""
    for i, items in enumerate(as_collection(X, "sequences") if nested else [X]):
        if type(items) is list:
            yield items
        elif is_frame(items):
            yield _as_dicts(Frame(items), schema)
        else:
            role = f" as sequence {i}" if nested else ""
            is_numeric = isinstance(items, np.ndarray) and items.dtype.kind in "biuf" and items.size
            if is_numeric or is_sparse(items):
                raise TypeError(f"the model reads named attributes, but was given a matrix{role}")
            yield as_collection(items, f"items{role}")


def _as_dicts(frame: Frame, schema: Schema) -> list[dict[Hashable, object]]:
    """Turn a frame into feature dicts. A missing category is left out, and a missing number NaN."""
    rows: list[dict[Hashable, object]] = [{} for _ in range(len(frame))]
    for name in frame.names:
        column = frame[name]
        if column.first() is None and schema.types.get(str(name)) != "number":
            continue  # a column of nothing but missing cells often has the type of floats
        cells = column.floats().tolist() if column.is_numeric else column.cells()
        for row, cell in zip(rows, cells, strict=True):
            if cell is not None:
                row[name] = cell
    return rows


def as_columns(
    X: object,
    options: ReadOptions,
    schema: Schema,
    texts: Collection[str],
    is_attribute: Callable[[object], bool],
) -> Columns | Corpus | Items:
    """Read the input of a model of frames, of whose columns `texts` hold text.

    A matrix stays a corpus if every column is numeric. Rows stay items if they already name the
    model's attributes, or if they mean the same as feature dicts, which are read faster.
    """
    nested, types = options.nested, schema.types
    parts = list(as_collection(X, "DataFrames")) if nested else [X]
    if any(map(is_frame, parts)):
        table, starts = _join_frames(parts) if nested else (Frame(X), None)
        return _typed_columns(table, starts, options, schema, texts)
    if set(types.values()) == {"number"} and any(map(_is_matrix, parts)):
        corpus = as_matrix(parts if nested else X, nested, len(types))[0]
        warn_of_missing_names(list(types))
        return corpus
    sequences = list(map(_as_rows, parts))
    rows = list(chain.from_iterable(sequences)) if nested else sequences[0]
    is_simple = set(types.values()) <= {"number", "category"}
    if is_simple and match_columns(rows, list(types), [t == "number" for t in types.values()]):
        return sequences
    if all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        keys = dict.fromkeys(chain.from_iterable(rows))
        if any(key not in types and is_attribute(key) for key in keys):
            return sequences
        table = _table_of_dicts(rows, keys, schema, options.normalize)
    elif _are_attribute_lists(rows, types, is_attribute):
        return sequences
    else:
        table = _table_of_rows(rows, schema)
    starts = starts_of(list(map(len, sequences))) if nested else None
    return _typed_columns(table, starts, options, schema, texts)


def column_name(key: Hashable, form: Form) -> str:
    """Return the name that a column has in attributes."""
    return normalized(str(key), form)


def _join_frames(parts: list[Any]) -> tuple[Table, Offsets]:
    frames = {i: Frame(part) for i, part in enumerate(parts) if is_frame(part) and len(part)}
    first = next(iter(frames.values()), None) or Frame(next(filter(is_frame, parts)))
    for i, part in enumerate(parts):
        if len(part) and not (i in frames and set(frames[i].names) == set(first.names)):
            raise ValueError(f"sequence {i} is not a DataFrame with the columns of the first")
    return Frame.concatenate(list(frames.values()) or [first]), starts_of(list(map(len, parts)))


def _is_matrix(X: object) -> bool:
    return is_sparse(X) or (hasattr(X, "__array__") and np.asarray(X).ndim == 2)


def _as_rows(X: object) -> list[Any]:
    """Return rows as a list. Named tuples, as from `itertuples`, become dicts."""
    rows = X if type(X) is list else list(as_collection(X, "rows"))
    return [row._asdict() for row in rows] if rows and hasattr(rows[0], "_asdict") else rows


def _are_attribute_lists(
    rows: list[Iterable[object]], columns: Iterable[str], is_attribute: Callable[[object], bool]
) -> bool:
    """Tell whether rows list names such as `column:value`, as `NaiveBayes.sample` returns them."""
    prefixes = tuple(f"{name}:" for name in columns)
    return all(isinstance(row, list | tuple | set) for row in rows) and all(
        isinstance(cell, str) and (cell.startswith(prefixes) or is_attribute(cell))
        for cell in chain.from_iterable(rows)
    )


def _table_of_dicts(
    rows: list[Mapping[Hashable, object]], found: Iterable[Hashable], schema: Schema, form: Form
) -> Table:
    """Make columns of dicts, in which a number that is left out is 0."""
    keys = {column_name(key, form): key for key in found}
    if keys.keys() <= schema.types.keys():  # beside other keys, an absent one may be a typo
        if rows:
            schema.check_numbers(keys)
        keys = {name: keys.get(name, name) for name in schema.types}
    blanks = [0 if schema.types.get(name) == "number" else None for name in keys]
    columns = [
        Column([row.get(key, blank) for row in rows])
        for key, blank in zip(keys.values(), blanks, strict=True)
    ]
    return Table(keys, columns, len(rows))


def _table_of_rows(rows: list[object], schema: Schema) -> Table:
    """Make columns of rows without names, or of bare texts if the only column holds text."""
    names = list(schema.types)
    if list(schema.types.values()) == ["text"] and all(isinstance(row, str) for row in rows):
        return Table(names, [Column(rows)], len(rows))
    if not all(isinstance(r, list | tuple | np.ndarray) and len(r) == len(names) for r in rows):
        raise TypeError(f"expected a DataFrame or dicts with the columns {names!r:.200}")
    warn_of_missing_names(names)
    return as_table(rows, names)


def _typed_columns(
    table: Table,
    starts: Offsets | None,
    options: ReadOptions,
    schema: Schema,
    texts: Collection[str],
) -> Columns:
    keys = {column_name(key, options.normalize): key for key in table.names}
    if len(keys) < len(table.names):
        raise ValueError("the DataFrame has two columns of the same name")
    found: dict[str, ColumnType | None] = dict.fromkeys(keys)
    types = dict(schema.types)
    for name in keys if options.grow else keys.keys() & types:
        found[name] = "text" if name in texts else _column_type(table, keys[name], types.get(name))
        types.setdefault(name, found[name] or "category")
    schema.check_columns(found)
    numbers = table.floats([keys[name] for name, kind in types.items() if kind == "number"])
    others = {name: table[keys[name]] for name, kind in types.items() if kind != "number"}
    return Columns(types, numbers, others, starts)


def _column_type(table: Table, key: Hashable, trained: ColumnType | None) -> ColumnType | None:
    """Return what a column holds, or None if all its cells are missing."""
    if table.is_numeric(key):
        # A column of nothing but missing cells often has the type of floats.
        return None if trained == "category" and table[key].first() is None else "number"
    if trained in ("category", "code"):  # either may stand for the other
        return trained
    if (first := table[key].first()) is None:
        return None
    if trained == "number" and isinstance(first, bool | np.bool_):
        return trained  # booleans with a missing cell, which is then refused as a NaN
    return "code" if isinstance(first, Real | np.bool_) else "category"


def as_texts(X: object) -> Iterable[str]:
    """Return one text for each row. A missing cell is an empty text, or in Arrow a null."""
    if is_frame(X):
        if len((frame := Frame(X)).names) != 1:
            raise TypeError(
                f"expected one column of texts, found {frame.names!r:.100}; select it, "
                "or use a TextFeatures for each column in a ColumnTransformer"
            )
        return frame[frame.names[0]].cells("")
    if (column := arrow_column(X)) is not None and not column.is_nested:
        return column
    if is_series(X):
        return Series(X).cells("")
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        raise TypeError(
            f"expected texts, found dicts with the keys {list(X[0])!r:.100}; take one column, as "
            "read_csv(text=...) does, or pass a DataFrame to read text beside other columns"
        )
    is_column = isinstance(X, np.ndarray) and X.shape[1:] == (1,)
    return as_collection(np.asarray(X)[:, 0] if is_column else X, "texts")


def as_names(columns: object) -> list[str]:
    """Return one column's name, or several, as a list of strings."""
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return [str(name) for name in columns]
    return [str(columns)]


def text_columns(frame: Frame, columns: object) -> list[Hashable]:
    """Return the columns to read as text: those named in `columns`, or else the wordiest."""
    keys = {str(key): key for key in frame.names}
    if columns is not None:
        if not (wanted := as_names(columns)) or not set(wanted) <= set(keys):
            raise ValueError(
                f"columns must name some of {list(keys)!r:.200}, found {columns!r:.100}"
            )
        return [keys[name] for name in wanted]
    n_words = {}
    for key in frame.names:
        if not frame.is_numeric(key) and not frame[key].is_categorical:
            cells = [cell for cell in frame[key].cells() if cell is not None]
            if cells and all(isinstance(cell, str) for cell in cells):
                n_words[key] = sum(len(cell.split(None, 50)) for cell in cells) / len(cells)
    if not n_words:
        raise ValueError(
            f"none of the columns {list(keys)!r:.200} holds text; "
            "name one with TextFeatures(columns=...), or leave out `features`"
        )
    return [key for key, n in n_words.items() if n > 2] or [max(n_words, key=n_words.__getitem__)]
