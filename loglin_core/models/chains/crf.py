"""The conditional random field, and its locally normalised relative."""

import os
from dataclasses import KW_ONLY
from typing import Self

from loglin_core.features.templates import Templates
from loglin_core.formats import crfsuite_binary, text_models
from loglin_core.models import linear_methods, tuning
from loglin_core.models.chains import foreign, tagger
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.constraints import Constraints
from loglin_core.models.chains.word_clusters import WordClusters
from loglin_core.models.training import Loss
from loglin_core.support.estimator import estimator
from loglin_core.support.lines import write_lines
from loglin_core.support.memory import Memory
from loglin_core.support.types import Path, RandomState


@estimator
class CRF(LinearTagger, kind="crf"):
    """A linear-chain conditional random field.

    `X` is an iterable of sequences. An item is a feature dict or a list of attribute strings, or
    with `templates` a word or a tuple of columns; a sequence may also be a (T, D) matrix. In `y`, a
    label may be None (hidden) or a set (one of these).

    Parameters
    ----------
    templates : Templates, "rich", "words" or "chunking", optional
        Makes the attributes from raw tokens. With its `transitions`, those depend on the input.
    order : {1, 2}
        With 2, triples of labels have weights too. With more than 16 labels, a classifier then
        first prunes each token's labels to a few candidates.
    label_parts : str, optional
        A separator. With "|", ``NOUN|Case=Nom`` also gets the weights of ``NOUN`` and ``Case=Nom``.
    span_scheme : "iobes", optional
        Train on IOBES inside, and predict only well-formed spans, in the labels of `y`.
    clusters : WordClusters or dict, optional
        A fitted one, or its `clusters_`. The clusters of the words join the templates.
    pairs : {"observed", "all"}
        Which (attribute, label) pairs get a weight, and which (attribute, from, to) triples.
    transition_pairs : {"all", "observed"}
        Which transitions get a weight. The others score 0.
    boundaries : bool
        Whether the first and the last label have start and end weights.
    min_count : int
        Leave out observed pairs, or with ``pairs="all"`` attributes, that occur less often.
    constraints : "iob2", "iobes" or list of (from, to), optional
        The transitions that are allowed. In a pair, None stands for the start or the end.
    l1, l2 : float
        The objective is the summed negative log-likelihood + ``l1 * |w|_1 + l2 * |w|^2``.
        ``l2="auto"`` chooses it on held-out data, and keeps it in `l2_`.
    solver : str
        "auto", "lbfgs", "owlqn", "dual", "sgd", "cg", "newton-cg", "gd", "gis" or "iis".
    tol : float
        Stop when the estimated remaining decrease is below ``tol * max(1, |objective|)``.
    max_iter : int, optional
        The most iterations: by default 3,000, or for a stochastic solver at least 300 epochs.
    patience : int, optional
        Stop after so many iterations without a better validation score, and keep the best weights.
    warm_start : bool
        Start from the fitted model, keeping its labels and attributes and adding new ones.
    n_threads : int, optional
        By default, the cores that this process may use.
    random_state : int or None
        Seeds the order in which stochastic solvers visit the data, and the split of ``l2="auto"``.
    verbose : bool
        Show a progress bar on standard error.
    normalize : "NFC" or None
        Put words and attributes into this Unicode normal form, so that an accented letter is the
        same whether it is one character or two. Labels stay as they are written.
    memory : int or str, optional
        The bytes that `fit` may keep of the data, such as "500MB". It then reads a piece at a
        time, and puts the rest into temporary files.

    Examples
    --------
    >>> crf = CRF("words").fit([["Ann", "runs"], ["it", "sleeps"]], [["N", "V"], ["N", "V"]])
    >>> crf.predict([["Bob", "sings"]])
    [['N', 'V']]
    """

    templates: Templates | str | None = None
    _: KW_ONLY
    order: int = 1
    label_parts: str | None = None
    span_scheme: str | None = None
    clusters: WordClusters | dict[int, dict[str, int]] | None = None
    pairs: str = "observed"
    transition_pairs: str = "all"
    boundaries: bool = True
    min_count: int = 1
    constraints: Constraints = None
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"
    memory: Memory = None

    predict_marginals = tagger.predict_marginals
    predict_top_k = tagger.predict_top_k
    predict_spans = tagger.predict_spans
    log_probability = tagger.log_probability
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors
    l2_ = tuning.l2_

    def _loss(self) -> Loss:
        return Loss.likelihood(self)

    @classmethod
    def from_crfsuite(cls, path: Path, encoding: str = "utf-8") -> Self:
        """Open a model that CRFsuite, python-crfsuite or `to_crfsuite` wrote.

        It takes dicts or lists of attributes. `classes_` keeps the file's order, so that ties fall
        as in CRFsuite, and the parameters are those of CRFsuite's default model.

        Parameters
        ----------
        path : path
            It may be gzipped.
        encoding : str
            Of the labels and attributes.

        Returns
        -------
        CRF

        Raises
        ------
        ValueError
            If the file is damaged.
        """
        data = crfsuite_binary.read_bytes(path)
        state = foreign.from_crfsuite(crfsuite_binary.decode(data, os.fspath(path), encoding))
        return cls(transition_pairs="observed", boundaries=False, normalize=None).set_state(state)

    @classmethod
    def from_wapiti(cls, path: Path, encoding: str = "utf-8") -> Self:
        """Open a model of Wapiti's type "crf" or "maxent".

        It takes tokens with the columns of Wapiti's data or, if the model has no patterns, lists of
        attributes. `classes_` keeps the file's order, so that ties fall as in Wapiti.

        Parameters
        ----------
        path : path
            It may be gzipped.
        encoding : str
            Of the training data.

        Returns
        -------
        CRF

        Raises
        ------
        ValueError
            If the file is damaged, or is of the type that `MEMM.from_wapiti` opens.
        """
        if (model := text_models.read_wapiti(path, encoding)).is_memm:
            raise ValueError(f"{path} is of Wapiti's type memm; open it with MEMM.from_wapiti")
        state = foreign.from_text_model(model)
        return cls(model.templates, boundaries=False, normalize=None).set_state(state)

    @classmethod
    def from_crfpp(cls, path: Path, encoding: str = "utf-8", cost_factor: float = 1.0) -> Self:
        """Open the text model that CRF++ writes with ``crf_learn -t``.

        It takes tokens with the columns of CRF++'s data.

        Parameters
        ----------
        path : path
            It may be gzipped.
        encoding : str
            Of the training data.
        cost_factor : float
            Multiplies the weights, as ``crf_test -c`` does. Like that program, this ignores the
            factor that the file states.

        Returns
        -------
        CRF

        Raises
        ------
        ValueError
            If the file is damaged, or is a binary model.
        """
        model = text_models.read_crfpp(path, encoding, cost_factor)
        state = foreign.from_text_model(model)
        return cls(model.templates, boundaries=False, normalize=None).set_state(state)

    def to_crfsuite(self, path: Path) -> None:
        """Write the weights that are not zero as a CRFsuite model.

        That format holds attributes, but no way to make them. A model with templates then needs
        the items that `Templates.attributes` returns. Column j of a matrix becomes the attribute
        ``"j"``, and element j of an array under a key becomes ``"key:j"``.

        Parameters
        ----------
        path : path
            It is gzipped if it ends in `.gz`. A failure leaves an earlier file whole.

        Raises
        ------
        ValueError
            If the model has start or end weights (train with ``boundaries=False``), constraints,
            transitions that depend on the input, `order`, `label_parts` or `span_scheme`, a label
            that is not a string, or a NUL in a name.
        """
        write_lines(path, [crfsuite_binary.encode(foreign.to_crfsuite(self.state_))])


@estimator
class MEMM(LinearTagger, kind="memm"):
    """A maximum-entropy Markov model: each label is a softmax choice, given the one before.

    It takes the input of `CRF`, and all its parameters but `order`. It cannot let later items
    overturn an earlier choice, which is called label bias, so it needs templates that look ahead.
    """

    _normalization = "local"
    order = 1

    templates: Templates | str | None = None
    _: KW_ONLY
    label_parts: str | None = None
    span_scheme: str | None = None
    clusters: WordClusters | dict[int, dict[str, int]] | None = None
    pairs: str = "observed"
    transition_pairs: str = "all"
    boundaries: bool = True
    min_count: int = 1
    constraints: Constraints = None
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"
    memory: Memory = None

    predict_marginals = tagger.predict_marginals
    predict_top_k = tagger.predict_top_k
    predict_spans = tagger.predict_spans
    log_probability = tagger.log_probability
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors
    l2_ = tuning.l2_

    def _loss(self) -> Loss:
        return Loss.likelihood(self)

    @classmethod
    def from_wapiti(cls, path: Path, encoding: str = "utf-8") -> Self:
        """Open a model of Wapiti's type "memm".

        Parameters
        ----------
        path, encoding
            As for `CRF.from_wapiti`.

        Returns
        -------
        MEMM
        """
        if not (model := text_models.read_wapiti(path, encoding)).is_memm:
            raise ValueError(f"{path} is not of Wapiti's type memm; open it with CRF.from_wapiti")
        state = foreign.from_text_model(model)
        return cls(model.templates, boundaries=False, normalize=None).set_state(state)
