"""The lexicons, word clusters and word vectors that templates look tokens up in."""

from collections.abc import Iterable, Mapping

import numpy as np

from loglin_core._native.features import Lexicon, StringTable, WordMap
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import check_values
from loglin_core.features.patterns import Step, View
from loglin_core.features.regex import Regex
from loglin_core.support.arrays import Floats, Ids, as_floats
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form, normalized, normalized_table
from loglin_core.support.stored import Record

Vectors = tuple[StringTable, Floats]  # the words, and a row for each
Clusters = tuple[StringTable, Ids, StringTable]  # the words, each one's cluster, and their names


class WordLists:
    """Holds the lists as they were given, and compiles each once for a Unicode normal form."""

    def __init__(
        self,
        lexicons: Mapping[str, object],
        vectors: Mapping[str, object],
        clusters: Mapping[str, object],
    ) -> None:
        self._phrases = {name: _phrases(name, given) for name, given in lexicons.items()}
        self._vectors = {name: _vectors(name, given) for name, given in vectors.items()}
        self._clusters = {name: _clusters(name, given) for name, given in clusters.items()}
        self._compiled: dict[object, object] = {}
        self._compiled_lexicons: dict[tuple[str, bool, Form], Lexicon] = {}
        self._compiled_vectors: dict[tuple[str, Form], Vectors] = {}

    def argument(self, steps: tuple[Step, ...], form: Form) -> object:
        """Return the last step's argument, as `TokenColumn.derived` takes it."""
        function, argument = steps[-1]
        if function in ("in", "unless"):
            return self._lexicon(steps, form)
        if function != "cluster" and not isinstance(argument, Regex):
            return argument
        if (argument, form) not in self._compiled:
            if isinstance(argument, Regex):
                self._compiled[argument, form] = Regex(
                    argument[0], normalized(argument[1], form)
                ).machine()
            else:
                words, numbers, names = self._clusters[str(argument)]
                self._compiled[argument, form] = WordMap(*_normalized(words, numbers, form), names)
        return self._compiled[argument, form]

    def _lexicon(self, steps: tuple[Step, ...], form: Form) -> Lexicon:
        """Return the lexicon that the last step names, in lower case if an earlier step asks."""
        key = name, lower, _ = str(steps[-1][1]), ("lower", 0) in steps, form
        if key not in self._compiled_lexicons:
            phrases = ([normalized(word, form) for word in words] for words in self._phrases[name])
            lexicon = Lexicon(map(str.lower, words) if lower else words for words in phrases)
            self._compiled_lexicons[key] = lexicon
        return self._compiled_lexicons[key]

    def vectors(self, steps: tuple[Step, ...], form: Form) -> Vectors:
        """Return the vectors that the last step names."""
        key = name, _ = str(steps[-1][1]), form
        if key not in self._compiled_vectors:
            self._compiled_vectors[key] = _normalized(*self._vectors[name], form)
        return self._compiled_vectors[key]

    def compile(self, views: Iterable[View], form: Form) -> None:
        """Compile now whatever some views use."""
        for _, steps in views:
            for k, (function, _name) in enumerate(steps, 1):
                (self.vectors if function == "vector" else self.argument)(steps[:k], form)

    def entries(self) -> Record:
        """Return what goes into the record of the templates."""
        lexicons = {name: StringTable(map("\0".join, v)) for name, v in self._phrases.items()}
        return {"lexicons": lexicons, "vectors": self._vectors, "clusters": self._clusters}


def as_strings(values: object, what: str) -> list[str]:
    """List a collection, and refuse anything in it that is not a string."""
    listed = list(as_collection(values, what))
    for value in listed:
        if not isinstance(value, str):
            raise TypeError(f"{what} must be strings, found {value!r:.60}")
    return listed


def _normalized(words: StringTable, rows: np.ndarray, form: Form) -> tuple[StringTable, np.ndarray]:
    """Put words into a normal form, and keep their rows. Of equivalent words, the first counts."""
    if (merged := normalized_table(words, form)) is None:
        return words, rows
    words, numbers = merged
    return words, rows if len(words) == len(rows) else rows[np.unique(numbers, True)[1]]


def _clusters(name: str, given: object) -> Clusters:
    if isinstance(given, tuple) and len(given) == 3 and isinstance(given[0], StringTable):
        WordMap(*given)  # which checks what a file holds
        return given
    if not isinstance(given, Mapping):
        raise TypeError(f"clusters[{name!r}] must be a dict from words to their clusters")
    names = StringTable()
    numbers = names.add(map(str, given.values()))
    return StringTable(as_strings(given.keys(), f"the words of clusters[{name!r}]")), numbers, names


def _phrases(name: str, phrases: object) -> list[list[str]]:
    what = f"phrases in lexicon {name!r}"
    return sorted(
        phrase.split() if isinstance(phrase, str) else as_strings(phrase, f"the words of {what}")
        for phrase in as_collection(phrases, what)
    )


def _vectors(name: str, pair: object) -> Vectors:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"vectors[{name!r}] must be a pair (words, matrix)")
    words = pair[0] if isinstance(pair[0], StringTable) else as_strings(pair[0], "words")
    matrix = as_floats(pair[1], f"vectors[{name!r}]")
    if matrix.ndim != 2 or len(matrix) != len(words):
        raise ValueError(f"vectors[{name!r}] has {len(words)} words, but shape {matrix.shape}")
    check_values(Corpus.of_dense(matrix), lambda column: f"{name}:{column}")
    if isinstance(words, StringTable):  # from a model file
        return words, matrix
    table = StringTable()
    _, firsts = np.unique(table.add(words), return_index=True)  # a repeated word keeps its first
    return table, matrix[firsts]
