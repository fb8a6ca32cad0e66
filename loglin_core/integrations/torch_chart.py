"""Distributions over trees on padded tensors of span scores, with gradients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from loglin_core._native import engine
from loglin_core.integrations import torch_autograd as autograd
from loglin_core.integrations.torch_autograd import LARGEST, uncompiled
from loglin_core.integrations.torch_grammar import GrammarCharts
from loglin_core.structures.chart_batch import MAX_WORDS
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets
from loglin_core.support.errors import needs
from loglin_core.support.types import RandomState
from loglin_core.trees.tree import Tree
from loglin_core.trees.treebank import as_sentences

with needs("torch"):
    import torch
    from torch import Tensor


class Chart:
    """The distributions over the trees of a padded batch, as `ll.Chart`, on tensors.

    A tree's score is the sum of its nodes' span scores, and of its rules' log weights if there is a
    grammar. Without one, every binary tree is possible, with one label at each of its nodes, those
    over single words too. Such a tree is a tensor of labels by start and end, with -1 where there
    is no node. Under a grammar it is an `ll.Tree`.

    `log_partition`, `entropy`, `marginals` and `log_probability` have first derivatives in the span
    scores. Tensors are on the CPU, and their values are copied at once. Results are float64 if the
    scores are, and else float32.

    A score of ``-inf`` forbids a node. If no tree is possible, `log_partition` and
    `log_probability` are ``-inf``, with a gradient of 0, and the other methods raise.

    Parameters
    ----------
    scores : Tensor, shape (B, N + 1, N + 1, L), or (N + 1, N + 1, L) for one sentence
        ``scores[b, start, end, label]`` is for the words ``start:end``. Only cells with start < end
        count. With one sentence, all other arguments and results lack the axis B too.
    mask : Tensor of bool, or of 0 and 1, shape (B, N), optional
        Marks the real words, which are joined in order wherever the padding lies. A span counts if
        its first and last words are real. By default all are, or as many as `words` has.
    grammar : PCFG, TreeCRF or str, optional
        As for `ll.Chart`. Its weights stay fixed.
    words : list of list of str
        The sentences, if there is a grammar.
    n_threads : int, optional
        By default ``torch.get_num_threads()``.

    Attributes
    ----------
    labels : list
        What the last axis stands for: the grammar's labels, sorted, or else 0, 1, and so on.

    Examples
    --------
    >>> import torch
    >>> scores = torch.zeros(1, 4, 4, 1, requires_grad=True)  # three words have two trees
    >>> Chart(scores).log_partition().exp().tolist()
    [2.0]
    """

    @uncompiled
    def __init__(
        self,
        scores: Tensor,
        mask: Tensor | None = None,
        *,
        grammar: object = None,
        words: Iterable[Iterable[str]] | Iterable[str] | None = None,
        n_threads: int | None = None,
    ) -> None:
        given = autograd.as_scores(scores, "scores")
        if given.ndim not in (3, 4) or not 0 < given.shape[-2] == given.shape[-3]:
            raise ValueError(
                "scores must have shape (B, N + 1, N + 1, L) for N words, or that without B; "
                f"found {given.shape}"
            )
        if (grammar is None) != (words is None):
            raise TypeError("grammar and words go together; pass both, or neither")
        checks.count(given.shape[-1], "the number of labels")
        n = checks.count(given.shape[-2] - 1, "the number of words", 0, MAX_WORDS)
        self._scores, self._batch_shape = scores, given.shape[:-3]
        self._shape = (len(given) if self._batch_shape else 1, *given.shape[-3:])
        self._kind = np.float64 if given.dtype == np.float64 else np.float32
        batch = np.require(given, self._kind, ("C", "A")).reshape(self._shape)
        self._real = autograd.as_mask(mask, (*self._batch_shape, n)).reshape(len(batch), n)
        self._charts: engine.SpanCharts | GrammarCharts
        self.labels: Sequence[object] = range(given.shape[-1])
        if words is None:
            self._charts = engine.SpanCharts(batch, self._real, autograd.threads(n_threads))
        else:
            sentences = self._read_words(words if self._batch_shape else [words], mask is None)
            self._charts = GrammarCharts(batch, self._real, grammar, sentences)
            self.labels = self._charts.labels
        if np.isnan(self._charts.log_z).any():
            is_bad = self._spans()[..., None] & ~(batch <= np.float64(LARGEST))
            raise autograd.bad_score("scores", np.argwhere(is_bad)[0][4 - given.ndim :])

    @uncompiled
    def log_partition(self) -> Tensor:
        """Return log Z, the log of the summed exponentials of all trees' scores.

        Returns
        -------
        Tensor, shape (B,)
        """
        log_z = self._charts.log_z.reshape(self._batch_shape).copy()
        return self._result(log_z, lambda weights: self._charts.gradient(_flat(weights)))

    @uncompiled
    def entropy(self) -> Tensor:
        """Return the entropy of each distribution over trees, in nats.

        Returns
        -------
        Tensor, shape (B,)
        """
        charts, zeros = self._possible(), np.zeros(self._shape[0])
        entropy = charts.entropy().reshape(self._batch_shape)
        return self._result(entropy, lambda weights: charts.gradient(zeros, _flat(weights)))

    @uncompiled
    def marginals(self) -> Tensor:
        """Return the probability of each labelled span, as `ll.Chart.marginals` does.

        Returns
        -------
        Tensor, shaped like `scores`, with 0 for the cells that do not count
        """
        charts, size = self._possible(), self._shape[0]

        def pullback(gradient: np.ndarray) -> np.ndarray:
            direction = np.require(gradient, self._kind, ("C", "A")).reshape(self._shape)
            return charts.gradient(np.zeros(size), None, direction)

        return self._result(charts.gradient(np.ones(size)).reshape(self._scores.shape), pullback)

    @uncompiled
    def log_probability(self, trees: "Tensor | Tree | Iterable[Tree]") -> Tensor:
        """Return the log probability of a tree for each sentence, or of several.

        Parameters
        ----------
        trees : Tensor of int, shape (B, N + 1, N + 1) or (n, B, N + 1, N + 1)
            Each node's label, and a negative number for other spans. Under a grammar, a list of
            Trees, or n such lists.

        Returns
        -------
        Tensor, shape (B,) or (n, B)
        """
        if isinstance(charts := self._charts, GrammarCharts):
            outer, values, cells, owners = self._score_derivations(charts, trees)
        else:
            outer, values, cells, owners = self._score_labels(charts, trees)
        is_possible = values > -np.inf

        def pullback(gradient: np.ndarray) -> np.ndarray:
            weights = np.where(is_possible, _flat(gradient).reshape(values.shape), 0)
            total = charts.gradient(-weights.sum(axis=0))
            np.add.at(total.reshape(-1), cells, weights.take(owners).astype(self._kind))
            return total

        return self._result(values.reshape(outer + self._batch_shape), pullback)

    @uncompiled
    def best(self) -> Any:
        """Return the trees with the highest scores.

        Returns
        -------
        Tensor of int, shape (B, N + 1, N + 1); under a grammar, a list of Trees
        """
        if isinstance(charts := self._possible(), GrammarCharts):
            return charts.best() if self._batch_shape else charts.best()[0]
        return torch.from_numpy(charts.trees(1, True, 0).reshape(self._scores.shape[:-1]))

    @uncompiled
    def sample(self, n: int, random_state: "RandomState | torch.Generator" = None) -> Any:
        """Draw independent trees.

        Parameters
        ----------
        n : int
        random_state : int or generator, optional
            By default PyTorch's.

        Returns
        -------
        Tensor of int, shape (n, B, N + 1, N + 1); under a grammar, n lists of Trees
        """
        n, seed = checks.count(n, "n", 0), autograd.seed(random_state)
        if isinstance(charts := self._possible(), GrammarCharts):
            return [trees if self._batch_shape else trees[0] for trees in charts.sample(n, seed)]
        checks.cells(n * self._shape[0] * self._shape[1] ** 2, "the samples")
        return torch.from_numpy(charts.trees(n, False, seed).reshape(n, *self._scores.shape[:-1]))

    def _read_words(self, words: object, sets_mask: bool) -> list[list[str]]:
        sentences, (size, n) = as_sentences(words), self._real.shape
        if len(sentences) != size:
            raise ValueError(f"scores are for {size} sentences, but words has {len(sentences)}")
        lengths = np.array([*map(len, sentences)], np.int64)
        if sets_mask:
            self._real = np.arange(n) < lengths[:, None]
        for b in np.flatnonzero(self._real.sum(axis=1) != lengths)[:1]:
            what = "scores have room for" if sets_mask else "the mask marks"
            raise ValueError(
                f"sentence {b} has {lengths[b]} words, but {what} {self._real[b].sum()}"
            )
        return sentences

    def _spans(self) -> Flags:
        """Tell which cells count."""
        spans = np.zeros(self._shape[:3], bool)
        spans[:, :-1, 1:] = np.triu(self._real[:, :, None] & self._real[:, None, :])
        return spans

    def _possible(self) -> "engine.SpanCharts | GrammarCharts":
        for b in np.flatnonzero((charts := self._charts).log_z == -np.inf)[:1].tolist():
            if isinstance(charts, GrammarCharts):
                raise ValueError(charts.why_no_parse(b))
            raise ValueError(f"sentence {b} has no possible tree: scores of -inf rule out all")
        return charts

    def _score_labels(
        self, charts: engine.SpanCharts, trees: object
    ) -> tuple[tuple[int, ...], Floats, Offsets, Offsets]:
        """Return any axis n, the (n, B) log probabilities, and the nodes' cells and trees."""
        given = autograd.as_labels(trees, shape := tuple(self._scores.shape[:-1]))
        outer = given.shape[: -len(shape)]
        labels = np.maximum(given, -1, dtype=np.int64, order="C")
        labels = labels.reshape(*(outer or (1,)), *self._shape[:3])
        if labels.max(initial=0) >= self._shape[3]:
            labels = np.where(self._spans(), labels, -1)
            for index in np.argwhere(labels.reshape(given.shape) >= self._shape[3])[:1].tolist():
                raise ValueError(
                    f"labels{index} is {given[*index]}, not from 0 to {self._shape[3] - 1}"
                )
        values, cells = charts.log_probability(labels)
        for _, b in np.argwhere(np.isnan(values))[:1]:
            raise ValueError(
                f"the labels of sentence {b} are no binary tree over its {self._real[b].sum()} "
                "words: every word, the whole sentence and both parts of each longer node need a "
                "label, and all other spans a negative number"
            )
        used = np.flatnonzero(cells >= 0)
        return outer, values, cells.take(used), used // max(cells.shape[2], 1)

    def _score_derivations(
        self, charts: GrammarCharts, trees: Any
    ) -> tuple[tuple[int, ...], Floats, Offsets, Offsets]:
        """Return the same for Trees."""
        if not self._batch_shape:
            trees = [trees] if isinstance(trees, Tree | str) else [[tree] for tree in trees]
        listed = list(trees)
        is_nested = bool(listed) and type(listed[0]) in (list, tuple)
        scored = [charts.log_probability(some) for some in (listed if is_nested else [listed])]
        cells = [np.zeros(0, np.int64), *(nodes for _, some in scored for nodes in some)]
        owners = np.repeat(np.arange(len(cells)) - 1, [*map(len, cells)])
        values = np.array([values for values, _ in scored])
        return (len(listed),) * is_nested, values, np.concatenate(cells), owners

    def _result(self, value: np.ndarray, pullback: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        return autograd.result(value, lambda gradient, _: [pullback(gradient)], [self._scores])


def _flat(weights: np.ndarray) -> Floats:
    return np.array(weights, np.float64, order="C").ravel()
