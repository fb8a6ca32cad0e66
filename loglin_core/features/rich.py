"""The preset "rich": templates for any language, with word lists from the training data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from loglin_core.features.labels import LabelSequences
from loglin_core.features.patterns import written
from loglin_core.features.templates import Templates
from loglin_core.features.tokens import Tokens
from loglin_core.features.word_lists import WordLists
from loglin_core.support.arrays import is_frame
from loglin_core.support.columns import Frame, cells_of
from loglin_core.support.normalization import Form
from loglin_core.support.types import Label

FREQUENT = 10  # from so many occurrences, a word's own weights say more than its spelling does
USUAL = 5  # and from so many, its labels in training are a fair guide to those that it can have


class WordCounts(NamedTuple):
    """What the preset needs to know of training data. Those of several shards add up."""

    columns: list[list[str]]  # the names of the tokens' columns, in each shard
    inner: Counter[str]  # each word, apart from the starts of sequences
    labelled: Counter[tuple[str, Label]]  # each word in lower case, with its label

    @classmethod
    def of(cls, X: list[object], y: LabelSequences, form: Form) -> Self:
        """Count the words of some sequences."""
        names = _column_names(X)
        tokens = Tokens(X, names[:1], WordLists({}, {}, {}), form)
        y.check_lengths(tokens.starts)
        words, lower = tokens[0, ()], tokens[0, (("lower", 0),)]
        inner = np.delete(np.append(words.ids, [0]), tokens.starts)
        counts = np.bincount(inner, minlength=len(words.values)).tolist()
        n = len(y.distinct)
        keys, times = np.unique(lower.ids.astype(np.int64) * n + y.ids, return_counts=True)
        pairs = ((lower.values[k // n], y.distinct[k % n]) for k in keys.tolist())
        labelled = Counter(dict(zip(pairs, times.tolist(), strict=True)))
        return cls([names], Counter(dict(zip(words.values, counts, strict=True))), labelled)


def rich_templates(counts: WordCounts) -> Templates:
    """Return the preset for data with these counts."""
    columns = min(counts.columns, key=len)
    word, *others = map(written, columns)
    lines = _word_templates(word) + [
        line for name in others for line in _column_templates(word, name)
    ]
    totals, labels = Counter[str](), defaultdict[str, list[tuple[int, str]]](list)
    for (lower, label), n in counts.labelled.items():
        totals[lower] += n
        if label is not None and not isinstance(label, frozenset):
            labels[lower].append((n, str(label)))
    frequent = [[lower] for lower, n in totals.items() if n >= FREQUENT]
    usual = {
        lower: _usual_labels(found)
        for lower, found in labels.items()
        if sum(n for n, _ in found) >= USUAL
    }
    clusters = {"case": _usual_cases(counts.inner), "labels": usual}
    return Templates(lines, columns, {"frequent": frequent}, clusters=clusters)


def _word_templates(word: str) -> list[str]:
    lower = {i: f"{word}[{i}].lower" for i in range(-2, 3)}
    shape = {i: f"{word}[{i}].shape" for i in range(-2, 3)}
    labels = {i: f"{lower[i]}.cluster(labels)" for i in range(-1, 3)}
    rare = f"{lower[0]}.unless(frequent)"
    return [
        *("bias", "first", "last", f"{word}[0]"),
        # The words around it.
        *lower.values(),
        *(f"{lower[i]} {lower[i + 1]}" for i in range(-2, 2)),
        *(f"{lower[i]} {lower[i + 2]}" for i in (-2, -1, 0)),
        # Their shapes.
        *shape.values(),
        *(f"{shape[i]} {shape[i + 1]}" for i in (-1, 0)),
        f"{shape[-1]} {shape[0]} {shape[1]}",
        f"{lower[-1]} {shape[0]}",
        f"{shape[0]} {lower[1]}",
        f"{shape[0]} {lower[0]}.cluster(case)",
        *(f"{shape[i]}.suffix1" for i in (-1, 1)),
        # Spelling.
        f"{lower[0]}.in(frequent)",
        f"{rare}.shape {shape[0]}",
        *(f"{lower[0]}.suffix{n}" for n in range(1, 5)),
        *(f"{rare}.{end}{n}" for end in ("prefix", "suffix") for n in range(1, 5)),
        *(f"{rare}.longer{n}.prefix{n}" for n in range(5, 8)),
        *(f"{rare}.longer{n}.suffix{n}" for n in range(5, 9)),
        f"{rare}.ngrams3",
        *(f"{lower[i]}.suffix3" for i in (-1, 1)),
        *(f"{lower[i]}.suffix2 {lower[i + 1]}.suffix2" for i in (-1, 0)),
        # The labels that the words usually have.
        *labels.values(),
        *(f"{labels[i]} {labels[i + 1]}" for i in (-1, 0)),
        f"{labels[-1]} {lower[0]}",
        f"{lower[0]} {labels[1]}",
    ]


def _column_templates(word: str, column: str) -> list[str]:
    """Return the templates for a further column, such as parts of speech."""
    at, lower = {i: f"{column}[{i}]" for i in range(-2, 3)}, f"{word}[0].lower"
    return [
        *(" ".join(at[i + k] for k in range(n)) for n in (1, 2, 3) for i in range(-2, 4 - n)),
        f"{at[-1]} {at[1]}",
        *(f"{lower} {at[i]}" for i in (-1, 0, 1)),
        *(f"{word}[{i}].lower {at[k]}" for i in (-1, 1) for k in (0, i)),
        *(f"{lower} {at[i]} {at[k]}" for i, k in ((-2, -1), (-1, 1), (1, 2))),
    ]


def _usual_labels(counts: list[tuple[int, str]]) -> str:
    """Name a word's two commonest labels, if they have a fifth of its occurrences each."""
    total = sum(n for n, _ in counts)
    return "/".join(sorted(name for n, name in sorted(counts)[-2:] if 5 * n >= total))


def _usual_cases(inner: Mapping[str, int]) -> dict[str, str]:
    """Say of each word that occurs within sequences whether it is written in lower case."""
    totals, lower = Counter[str](), Counter[str]()
    for word, n in inner.items():
        totals[word.lower()] += n
        lower[word] += n
    return {
        word: "lower" if 10 * lower[word] > 9 * n else "upper" if 10 * lower[word] < n else "mixed"
        for word, n in totals.items()
        if n >= 2
    }


def _column_names(X: list[object]) -> list[str]:
    """Name the columns of the first token: as its frame does, or else by number."""
    for sequence in X:
        if is_frame(sequence):
            return [str(name) for name in Frame(sequence).names]
        cells = cells_of(sequence)
        for token in cells if isinstance(cells, Iterable) else ():
            if isinstance(token, str | bytes | Mapping) or not isinstance(token, Iterable):
                return ["word"]
            n = sum(not isinstance(cell, Mapping) for cell in token)
            return ["word", *(f"column{k}" for k in range(1, n))]
    return ["word"]
