"""Unicode normalisation, so that canonically equivalent forms of a word are one word.

A model keeps its `normalize` parameter as it was given, and passes `normal_form` of it to whatever
reads text. A saved record that lacks the parameter loads with None; see `Estimator.from_record`.
"""

import unicodedata
from collections.abc import Iterable
from typing import Literal, TypeVar, cast

from loglin_core._native.features import StringTable
from loglin_core.support.arrays import Ids

Form = Literal["NFC"] | None
_Symbol = TypeVar("_Symbol")

# NFC changes no text whose code points are all below U+0300, which starts with this byte in UTF-8.
_FIRST_UNSTABLE_BYTE = 0xCC


def normal_form(normalize: object) -> Form:
    """Check a model's `normalize` parameter."""
    if normalize is None:
        return None
    if not isinstance(normalize, str) or normalize != "NFC":
        raise ValueError(f"normalize must be 'NFC' or None, found {normalize!r:.60}")
    return "NFC"


def normalized(symbol: _Symbol, form: Form) -> _Symbol:
    """Return a string, or the strings in a tuple, in a normal form. Other values are unchanged."""
    if form is None:
        return symbol
    if isinstance(symbol, str):
        return symbol if symbol.isascii() else cast(_Symbol, unicodedata.normalize(form, symbol))
    if isinstance(symbol, tuple):
        return cast(_Symbol, tuple(normalized(part, form) for part in symbol))
    return symbol


def is_normalized(symbols: Iterable[object], form: Literal["NFC"]) -> bool:
    """Tell in one pass whether every symbol is a string in a normal form."""
    try:
        return unicodedata.is_normalized(form, " ".join(cast(Iterable[str], symbols)))
    except TypeError:
        return False


def normalized_names(names: list[_Symbol]) -> tuple[list[_Symbol], Form]:
    """Return the vocabulary of a model that the user writes by hand, and the model's `normalize`.

    That is None if the vocabulary tells equivalent strings apart.
    """
    normal = [normalized(name, "NFC") for name in names]
    return (normal, "NFC") if len(set(normal)) == len(set(names)) else (names, None)


def normalized_table(table: StringTable, form: Form) -> tuple[StringTable, Ids] | None:
    """Return a table of the normalised strings and each old string's number in it.

    Return None if every string is in that form already, which takes one pass over the bytes.
    """
    if form is None:
        return None
    data = table.to_arrays()[0]
    # Every substring of normalised text is normalised, so one test covers all the strings.
    if data.max(initial=0) < _FIRST_UNSTABLE_BYTE or unicodedata.is_normalized(
        form, str(data.data, "utf-8")
    ):
        return None
    merged = StringTable()
    return merged, merged.add(unicodedata.normalize(form, text) for text in table)
