"""What rare words say about the labels of unseen ones.

Each class of words (by shape, case variants and suffix) gets the label distribution of its rare
words, interpolated with that of the next wider class, after Brants (2000).
"""

from collections import Counter, defaultdict

import numpy as np

from loglin_core.features.symbols import UNKNOWN, SymbolEncoder, classes_of, is_class
from loglin_core.support.arrays import Floats, Offsets

# Chosen on the development set of the English Web Treebank.
RARE = 10  # the most occurrences of a word that is taken to behave like unseen ones
BACKOFF = 8.0  # the weight of a class's parent, in words
MIN_WORDS = 2  # in a class that is kept


class UnknownWords:
    """The classes of a vocabulary. Making them adds them to the `encoder`, as symbols.

    `totals` are the symbols' counts, and `labelled` their counts with each known label.
    """

    def __init__(self, encoder: SymbolEncoder, totals: Floats, labelled: Floats | None) -> None:
        words = [k for k, name in enumerate(encoder.names) if totals[k] and not is_class(name)]
        hints = {} if labelled is None else _hints(encoder, words, labelled)
        paths = {k: classes_of(encoder.names[k], hints.get(k)) for k in words}
        rare = [k for k in words if totals[k] <= RARE]
        sizes = Counter(name for k in rare for name in paths[k])
        encoder.add([UNKNOWN, *(name for name, size in sizes.items() if size >= MIN_WORDS)])

        self._n = len(encoder)
        depth = max(map(len, paths.values()), default=1)
        self._words, self._rare = np.array(words, int), totals[words] <= RARE
        self._paths = np.full((len(words), depth), -1)  # each word's classes, widest first
        for row, path in zip(self._paths, paths.values(), strict=True):
            kept = [number for number in map(encoder.number, path) if number >= 0]
            row[: len(kept)] = kept
        self._narrowest = self._paths[np.arange(len(words)), (self._paths >= 0).sum(axis=1) - 1]
        self._once = totals[words] <= 1
        self.classes = np.array([k for k, name in enumerate(encoder.names) if is_class(name)])

    def wider(self) -> Offsets:
        """Return each word's narrowest class and each class's next wider one, or -1."""
        wider, inside = np.full(self._n, -1), self._paths[:, 1:] >= 0
        wider[self._paths[:, 1:][inside]] = self._paths[:, :-1][inside]
        wider[self._words] = self._narrowest
        return wider

    def prior(self, counts: Floats, alpha: float) -> Floats:
        """Return pseudo-counts for all symbols, given the (symbols, states) counts of words.

        A word gets `alpha` occurrences, spread over the states as its class is. The classes get
        as many as there are words seen once, which estimates how often the next word is new.
        """
        n_states = counts.shape[1]
        rare = counts[self._words]
        rare = rare / np.maximum(rare.sum(axis=1, keepdims=True), 1) * self._rare[:, None]
        shares = np.full((self._n, n_states), 1 / n_states)
        for depth, level in enumerate(self._paths.T):
            inside = level >= 0
            classes, firsts, members = np.unique(level[inside], True, True)
            sums = np.zeros((len(classes), n_states))
            np.add.at(sums, members, rare[inside])
            sums += BACKOFF * shares[self._paths[inside, depth - 1][firsts] if depth else classes]
            shares[classes] = sums / sums.sum(axis=1, keepdims=True)
        prior: Floats = alpha * shares
        prior[self._words] = alpha * shares[self._narrowest]
        mass = np.bincount(self._narrowest[self._once], minlength=self._n)[self.classes] + 0.1
        prior[self.classes] = min(1, 10 * alpha) * mass[:, None] * shares[self.classes]
        return prior


def _hints(encoder: SymbolEncoder, words: list[int], counts: Floats) -> dict[int, int]:
    """Note each lower-cased word's usual state. Return, for each word, that of its other cases."""
    cases = defaultdict(list)
    for k in words:
        if isinstance(word := encoder.names[k], str) and counts[k].any():
            cases[word.lower()].append(k)
    hints, usual = {}, counts.argmax(axis=1).tolist()
    for lower, group in cases.items():
        encoder.hints[lower] = usual[group[0]]
        if len(group) > 1:
            total = counts[group].sum(axis=0)
            encoder.hints[lower] = int(total.argmax())
            hints.update({k: int((total - counts[k]).argmax()) for k in group})
    return hints
