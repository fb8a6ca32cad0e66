"""Raw text as rows of word n-gram counts or tf-idf weights."""

from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from loglin_core._native.features import RowReader, StringTable, TextRows, count_terms, weigh_terms
from loglin_core.features.adapter import as_names, as_texts, text_columns
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions
from loglin_core.features.schema import check_known
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, is_frame
from loglin_core.support.columns import Frame
from loglin_core.support.errors import counting_from, not_fitted
from loglin_core.support.estimator import Estimator, as_output, estimator, set_output
from loglin_core.support.normalization import Form, normal_form
from loglin_core.support.stored import Record, array_field, expect, field
from loglin_core.support.types import Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_NO_WORDS = "the texts hold no word of two or more letters or digits"


class TextEncoder(NamedEncoder, kind="text-encoder"):
    """Reads strings. A term's idf is fixed by the first batch of texts that holds it."""

    def __init__(self, ngrams: int, tfidf: bool, normalize: str | None) -> None:
        super().__init__()
        self.normalize = normal_form(normalize)  # it applies unless the model's is None
        self.marks = True  # whether combining marks belong to words; not in files of version 1
        self.ngrams = checks.count(ngrams, "ngrams", 1, 16)
        self.tfidf = checks.flag(tfidf, "tfidf")
        self.idf: Floats = np.empty(0)
        # The number of texts in the last batch, and the document frequency of each term it added.
        self._batch = 0, np.empty(0, np.int64)

    def absorb(self, other: Self) -> None:
        known = len(self) - len(self._batch[1])
        places = self.table.add(other.table)[known:] - known
        counts = np.pad(self._batch[1], (0, len(self) - len(self.idf)))
        counts[places] += other._batch[1]
        self._set_idf(known, self._batch[0] + other._batch[0], counts)

    def learn(self, pieces: Iterable[tuple[int, object]], options: ReadOptions) -> None:
        """Grow by one batch of texts, which comes in pieces, each after its first text's number."""
        known, n_texts, counts = len(self), 0, np.zeros(len(self), np.int64)
        form = options.normalize and self.normalize
        for first, X in pieces:
            table = StringTable()
            with counting_from(first):
                offsets, ids, *_ = count_terms(
                    as_texts(X), self.ngrams, table, True, options.n_threads, form, self.marks
                )
            places = self.table.add(table)
            counts = np.pad(counts, (0, len(self) - len(counts)))
            counts[places] += np.bincount(ids, minlength=len(table))
            n_texts += len(offsets) - 1
        if not len(self):
            raise ValueError(_NO_WORDS)
        self._set_idf(known, n_texts, counts[known:])

    def pruned(self, kept: Flags) -> None:
        return None  # every term counts towards a row's length

    def read(self, X: object, options: ReadOptions) -> Corpus:
        texts, known = as_texts(X), len(self.table)
        table = StringTable() if options.grow else self.table
        form = options.normalize and self.normalize
        offsets, ids, counts, n_unknown = count_terms(
            texts, self.ngrams, table, options.grow, options.n_threads, form, self.marks
        )
        if options.grow:
            if known:
                ids = self.table.add(table)[ids]
            elif len(table):
                self.table = table
            else:
                raise ValueError(_NO_WORDS)
            self._set_idf(known, len(offsets) - 1, np.bincount(ids)[known:])
        values = weigh_terms(offsets, ids, counts, self.idf if self.tfidf else None)
        corpus = Corpus(offsets, ids, values)
        if options.warns:
            check_known(corpus, n_unknown)
        return corpus

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        form, idf = form and self.normalize, self.idf if self.tfidf else None
        return None if nested else TextRows(self.ngrams, self.table, form, self.marks, idf)

    def _set_idf(self, known: int, n_texts: int, counts: Offsets) -> None:
        self._batch = n_texts, counts
        self.idf = np.append(self.idf[:known], np.log((1 + n_texts) / (1 + counts)) + 1)

    def to_record(self) -> Record:
        names = "ngrams", "tfidf", "normalize", "marks", "table", "idf"
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(record["ngrams"], record["tfidf"], record.get("normalize"))
        self.marks = checks.flag(record.get("marks", False), "marks")
        self.table = field(record, "table", StringTable)
        self.idf = array_field(record, "idf", np.float64, len(self.table))
        expect(((record["idf"] >= 1) & (record["idf"] < 100)).all(), "idf")
        return self


@estimator
class TextFeatures(Estimator, kind="text-features"):
    """Turns texts into rows of word n-grams.

    Texts are lower-cased, and a word is two or more letters, digits or underscores, with their
    combining marks and any joiners between them. Terms are in sorted order. On text without such
    marks, the default returns the matrix of scikit-learn's ``TfidfVectorizer(sublinear_tf=True)``.
    Texts are strings, a Series, or a table of one column; a missing cell is an empty text.

    Parameters
    ----------
    ngrams : int
        Use phrases of 1 to this many words.
    tfidf : bool
        Weigh a term by ``(1 + log count) * idf`` and scale rows to length 1; else keep counts.
    n_threads : int, optional
    columns : str or list of str, optional
        The columns of a DataFrame that hold text. As a classifier's `features`, each has separate
        ``column:term`` attributes, beside the numbers and categories of the other columns. They are
        by default the string columns that average over two words a cell, or failing that the
        wordiest; a categorical column is never among them. Used alone, it reads one column.
    normalize : "NFC" or None
        As for `CRF`. A classifier normalises texts unless this or its `normalize` is None.
    """

    ngrams: int = 1
    tfidf: bool = True
    n_threads: int | None = None
    _: KW_ONLY
    columns: Hashable | Iterable[Hashable] = None
    normalize: str | None = "NFC"

    def fit(self, X: Inputs, y: object = None) -> Self:
        """Learn the terms of some texts, and their inverse document frequencies.

        Returns
        -------
        self
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Inputs, y: object = None) -> Any:
        """Do `fit` and `transform` in one pass over the texts.

        Returns
        -------
        scipy.sparse.csr_matrix
        """
        encoder, matrix = self._fit(X)
        return as_output(self, matrix, X, encoder.table)

    def transform(self, X: Inputs) -> Any:
        """Return a row for each text, leaving out terms that `fit` did not see.

        Returns
        -------
        scipy.sparse.csr_matrix
        """
        encoder = self._fitted_encoder()
        return as_output(self, self._read(encoder, X), X, encoder.table)

    set_output = set_output

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """Return the term of each column.

        Returns
        -------
        ndarray of str
        """
        return np.array(list(self._fitted_encoder().table), dtype=object)

    @property
    def vocabulary_(self) -> dict[str, int]:
        """A new dict of the column of each term."""
        return {term: column for column, term in enumerate(self._fitted_encoder().table)}

    @property
    def idf_(self) -> Floats:
        """The inverse document frequency of each term."""
        return np.array(self._fitted_encoder().idf)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encoder")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def to_record(self) -> Record:
        record = super().to_record()
        if not isinstance(self.columns, str | list | None):
            record["parameters"]["columns"] = as_names(self.columns)
        return record

    def _fit(self, X: object) -> tuple[TextEncoder, "csr_matrix"]:
        encoder = TextEncoder(self.ngrams, self.tfidf, self.normalize)
        matrix = self._read(encoder, X)
        self._encoder = encoder
        return encoder, matrix

    def _read(self, encoder: TextEncoder, X: object) -> "csr_matrix":
        from scipy.sparse import csr_matrix

        if self.columns is not None and is_frame(X):
            names = text_columns(frame := Frame(X), self.columns)
            X = frame[names[0]].cells("") if len(names) == 1 else X  # several are refused
        n_threads = checks.threads(self.n_threads)
        corpus = encoder.read(X, ReadOptions(False, not len(encoder), n_threads, "NFC", warns=True))
        arrays = (corpus.entry_values(), corpus.ids, corpus.offsets)
        return csr_matrix(arrays, shape=(corpus.n_rows, len(encoder)))

    def _fitted_encoder(self) -> TextEncoder:
        if not self.__sklearn_is_fitted__():
            raise not_fitted("this TextFeatures is not fitted yet; call fit first")
        return self._encoder
