"""Training problems: blocks of features, joined to the kernel that sums over outcomes.

A problem's flat weights are those of its blocks, end to end. The first block holds the attributes
of the rows (tokens, examples or candidates); what the later ones mean depends on the kind of
problem. Solvers learn all that they need about those from `Problem.layout`.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Weights for pairs of an attribute and a column of scores, and the rows that they score.

    A block without a corpus is shared by all examples, and its weights are its scores.
    """

    index: FeatureIndex
    corpus: Corpus | None = None


class WeightLayout(NamedTuple):
    """What a problem's weights are, without its examples. All its shards have the same layout.

    Attributes
    ----------
    indexes
        The index of each block.
    n_intercepts
        So many weights at the end are unpenalised intercepts, one for each label.
    is_ranking
        Whether each example is a choice among its rows, so that only their differences matter.
    biases
        For each label, penalised weights that add a constant to its score in every row if they all
        rise by that constant. Empty where there are none.
    """

    indexes: tuple[FeatureIndex, ...]
    n_intercepts: int = 0
    is_ranking: bool = False
    biases: tuple[Offsets, ...] = ()


@dataclass(frozen=True, eq=False)
class Problem:
    """Weighted training examples. Example i holds rows ``starts[i]:starts[i + 1]``, or row i."""

    kernel: ClassVar[str]
    blocks: tuple[FeatureBlock, ...]
    sample_weights: Floats
    starts: Offsets | None = None
    _: KW_ONLY
    gold: LabelSets | None = None  # what is known of each row's label
    fixed_scores: Floats | None = None  # (rows, labels), added to the first block's scores
    # The first block's columns that each label sums, where labels share any.
    label_columns: FeatureIndex | None = None

    @property
    def n_labels(self) -> int:
        """The number of scores in a row."""
        columns = self.label_columns
        return self.blocks[0].index.n_labels if columns is None else columns.n_attributes

    @property
    def corpus(self) -> Corpus:
        """The attributes of the rows."""
        assert self.blocks[0].corpus is not None
        return self.blocks[0].corpus

    @property
    def layout(self) -> WeightLayout:
        """The layout of the weights."""
        return WeightLayout(tuple(block.index for block in self.blocks))

    @property
    def can_be_infinite(self) -> bool:
        """Whether finite weights can make Z diverge."""
        return False

    def row_weights(self) -> Floats:
        """Return the weight of each row's example."""
        if self.starts is None:
            return self.sample_weights
        return np.repeat(self.sample_weights, np.diff(self.starts))

    def with_attributes(self, corpus: Corpus, index: FeatureIndex | None = None) -> Self:
        """Replace the first block's corpus, and perhaps its index."""
        first = FeatureBlock(self.blocks[0].index if index is None else index, corpus)
        return replace(self, blocks=(first, *self.blocks[1:]))

    def with_hamming_cost(self, cost: float) -> Self:
        """Add `cost` to the score of each wrong label, as loss-augmented decoding does."""
        costs = cost * self._mistakes()
        fixed = self.fixed_scores
        return replace(self, fixed_scores=costs if fixed is None else costs + fixed)

    def _mistakes(self) -> Floats:
        assert self.gold is not None
        labels = np.arange(self.n_labels)
        return np.asarray(self.gold.codes[:, None] != labels, np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainProblem(Problem):
    """Sequences of labels. The second block is the transitions: (labels + 2, labels).

    It has a row for each previous label, then one for the start and one for the end. An
    optional third block has a corpus, and scores the step into each of its rows: its column
    ``previous * labels + label``. Its row at the start of a sequence is ignored.
    """

    kernel = "chain"
    constraints: Floats  # fixed scores of the transitions
    normalization: str = "global"  # or "local", or "none"

    @property
    def layout(self) -> WeightLayout:
        if self.label_columns is not None:  # no transition acts on a shared column alone
            return super().layout
        # Every position is entered by exactly one transition, or from the start.
        attributes, transitions = (block.index for block in self.blocks[:2])
        numbers = attributes.size + np.arange(1.0, transitions.size + 1)
        entries = transitions.table(numbers, 0, transitions.n_labels + 1).astype(np.int64) - 1
        is_complete = ((entries >= 0) | (self.constraints[:-1] < 0)).all(axis=0)
        biases = tuple(column[column >= 0] for column in np.where(is_complete, entries, -1).T)
        return super().layout._replace(biases=biases)


@dataclass(frozen=True, eq=False, kw_only=True)
class SecondOrderProblem(ChainProblem):
    """Sequences whose triples of labels have scores too, in the blocks that `contexts` lists."""

    kernel = "second-order"
    contexts: object  # a LabelContexts
    # Unless all labels are: the offsets of each row's candidates, their labels, and fixed scores.
    candidates: tuple[Offsets, Ids, Floats] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceProblem(Problem):
    """A choice among a row's labels or, with `starts` and one label, among an example's rows.

    One label without `starts` is a choice between that label (code 0) and one that scores 0
    (code 1). The second block, if there is one, is the unpenalised intercepts: (1, labels).
    """

    kernel = "softmax"
    targets: Floats | None = None  # in place of `gold`: a distribution for each example
    any_of: Flags | None = None  # the examples whose target only marks acceptable choices

    @property
    def layout(self) -> WeightLayout:
        n_intercepts = sum(block.index.size for block in self.blocks[1:])
        return WeightLayout(super().layout.indexes, n_intercepts, self.starts is not None)

    def _mistakes(self) -> Floats:
        mistakes = super()._mistakes()
        is_binary = mistakes.shape[1] == 1 and self.starts is None
        return 2 * mistakes - 1 if is_binary else mistakes  # relative to the class that scores 0


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilabelProblem(ChoiceProblem):
    """A yes or a no for each label of a row. Its entry in `gold` is the set of all that it has."""

    kernel = "multilabel"

    def _mistakes(self) -> Floats:
        assert self.gold is not None
        return np.where(self.gold.sets == 0, -1.0, 1.0)[-2 - self.gold.codes]  # relative to a no


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeProblem(Problem):
    """Parse trees, with a row for each word. The second block is the weights of the rules."""

    kernel = "chart"
    rules: object  # the grammar, as the chart parser takes it
    sentences: object  # a batch of charts
    node_starts: Offsets  # the first of each gold tree's nodes
    nodes: np.ndarray  # a row (symbol, rule, start, end) for each
    has_cycles: bool = False  # of unary rules

    @property
    def can_be_infinite(self) -> bool:
        return self.has_cycles
