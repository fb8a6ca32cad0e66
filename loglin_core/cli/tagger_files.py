"""Files of sequences, for the taggers."""

from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain

import loglin_core as ll
from loglin_core.cli.conll_matching import columns_for, header_names
from loglin_core.cli.data_files import DataFile, Examples, Scores, Settings, label_scores, located
from loglin_core.features.labels import sorted_labels
from loglin_core.formats import conll, conllu, crfsuite_text
from loglin_core.formats.conll_cells import conll_text
from loglin_core.formats.conll_columns import Columns
from loglin_core.formats.grid import LineNumbers, Row
from loglin_core.formats.weights import given_weights
from loglin_core.models.chains.generative import JointTagger
from loglin_core.support import schemes
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import source_name
from loglin_core.support.text import escaped
from loglin_core.support.types import Label

_BATCH = 500  # sequences tagged at a time
AnyTagger = ll.CRF | ll.MEMM | ll.StructuredPerceptron | ll.StructuredSVM | ll.HMM | ll.FeatureHMM
_UPOS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()  # noqa: SIM905
_Sentence = list[tuple[str, ...]]


def can_score_spans(labels: Collection[Label]) -> bool:
    """Tell whether labels mark spans in one scheme, and warn if only most of them do."""
    if None in labels or not schemes.mark_spans(labels):
        return False
    try:
        schemes.roles_of(sorted_labels(labels))
    except ValueError as error:
        cause = str(error).partition("; ")[0]  # without its advice, which is for Python
        warn(f"spans are not scored, since {cause}", InputWarning)
        return False
    return True


def tagger_scores(model: AnyTagger, examples: Examples) -> Scores:
    """Return what `evaluate` reports of a tagger."""
    y, predicted, classes = examples.y, model.predict(examples.X), model.classes_
    if isinstance(model, JointTagger) and not any(isinstance(label, str) for label in classes):
        return {"many_to_one": ll.metrics.many_to_one(y, predicted)}  # its states have no names
    gold = list(chain.from_iterable(y))
    scores = label_scores(classes, gold, chain.from_iterable(predicted))
    if can_score_spans({*map(str, classes), *gold}):
        spans = ll.metrics.span_report(y, predicted)
        scores |= {f"span_{k}": spans.micro[k] for k in ("precision", "recall", "f1")}
        scores["spans"] = spans
    return scores


class _TaggerFile(DataFile[AnyTagger]):
    def scores(self, model: AnyTagger, examples: Examples) -> Scores:
        return tagger_scores(model, examples)

    def _streamed(self, pairs: Iterable[tuple[_Sentence, list[str]]]) -> Examples:
        def relabelled() -> Iterator[tuple[_Sentence, list[str | None]]]:
            for batch in self.batches(pairs, _BATCH):
                X, y, *_ = self._examples([x for x, _ in batch], [y for _, y in batch], [])
                yield from zip(X, y, strict=True)

        return self.read() if self.settings.unlabelled else Examples(relabelled(), None, [])

    def _examples(self, X: Sized, y: list[list[str]] | None, lines: LineNumbers) -> Examples:
        """Apply the flags that concern labels."""
        if not X:
            raise ValueError(f"{source_name(self.source)} holds no tokens")
        if y is None or self.settings.unlabelled:
            return Examples(X, None, lines)
        if self.settings.repair:
            y = schemes.repair(y)
        if (hidden := self.settings.hidden) is not None:
            return Examples(X, [[None if k == hidden else k for k in row] for row in y], lines)
        return Examples(X, y, lines)

    def _inputs(self, X: list[_Sentence]) -> list[_Sentence] | list[list[str]]:
        return [[token[0] for token in x] for x in X] if self.settings.words else X


@dataclass
class Conll(_TaggerFile):
    """Columns. Output is the input with one more column."""

    flags = ("label", "columns", "sentence", "separator", "repair", "hidden", "unlabelled")
    token_width: int | None = None  # the number of columns that the fitted model reads
    by_position: bool = False  # whether templates refer to columns by their numbers in the file

    def adapt_to(self, model: AnyTagger) -> None:
        if not isinstance(model, ll.HMM | ll.FeatureHMM):
            self.token_width = model.state_.encoder.schema.width

    def read(self) -> Examples:
        labelled = not self.settings.unlabelled
        file, columns = self._open(labelled, whole=labelled)
        self._check_positions(file, columns)
        if labelled:
            X, y, lines = file.labelled(columns)
            return self._examples(self._inputs(X), y, lines)
        sentences = list(file.sentences(columns))
        X = list(map(columns.tokens, sentences))
        return self._examples(self._inputs(X), None, list(map(_line_numbers, sentences)))

    def stream(self) -> Examples:
        file, columns = self._open(labelled=True, whole=False)
        self._check_positions(file, columns)
        return self._streamed(file.pairs(columns))

    def _check_positions(self, file: conll.ConllFile, columns: Columns) -> None:
        if self.by_position and self.settings.columns is None:
            if columns.token != [k for k in range(file.layout.width) if k != columns.label]:
                raise ValueError(
                    f"{source_name(self.source)} has a column that only counts, or its words are "
                    "not first; say with --columns which columns the templates' numbers stand for"
                )
            self.by_position = False  # later files are matched with this one

    def predictions(self, model: AnyTagger) -> Iterator[str]:
        try:
            file, columns = self._open(labelled=False, whole=False)
        except conll.EmptyFileError:
            return
        if columns.label is None and self.token_width == len(columns.token) - 1:
            columns = columns._replace(token=columns.token[:-1], label=columns.token[-1])
        header = file.layout.names
        if header and columns.token != list(range(len(header) - (columns.label is not None))):
            yield "\t".join([*map(escaped, header), "predicted\n"])  # it says which are the words
        for batch in self.batches(file.sentences(columns), _BATCH):
            with located(self.source, list(map(_line_numbers, batch))):
                predicted = model.predict(self._inputs(list(map(columns.tokens, batch))))
            yield _tagged(([cells for _, cells in rows] for rows in batch), predicted)

    def _open(self, labelled: bool, whole: bool) -> tuple[conll.ConllFile, Columns]:
        separator = self.settings.separator
        separator = separator and {"tab": "\t", "space": " "}.get(separator, separator)
        names = header_names(self.settings, labelled)
        file = conll.ConllFile(self.source, self.encoding, separator, names, whole)
        return file, columns_for(file.layout, self.settings, labelled)


class Conllu(_TaggerFile):
    """CoNLL-U. Output is the input with the label's fields replaced."""

    flags = ("label", "columns", "repair", "hidden", "unlabelled")

    def adapt_to(self, model: AnyTagger) -> None:
        trained = model.reader_settings or {}
        is_stated = self.settings.label or trained.get("format") == "conllu"
        if trained.get("format") == "conllu":
            _check_fields(self._fields()[1], str(trained.get("label", "upos")))
        # Joined fields are refused later.
        names = [label for label in model.classes_ if isinstance(label, str) and "|" not in label]
        if not is_stated and (others := [name for name in names if name not in _UPOS]):
            cause = f"labels such as {others[0]!r:.40} are taken for UPOS"
            warn(f"{cause}; name the model's fields with --label and --columns", InputWarning)

    def scores(self, model: AnyTagger, examples: Examples) -> Scores:
        if self._fields()[1] == conllu.fields_of(["upos"]):
            for label in (label for label in model.classes_ if "|" in str(label)):
                raise ValueError(
                    f"the label {label!r:.60} joins several fields; name them in --label"
                )
        return super().scores(model, examples)

    def read(self) -> Examples:
        X, y, lines = conllu.read_all(self.source, self.encoding, *self._fields())
        if X and not self.settings.unlabelled and set().union(*y) == {"_"}:
            name = self.settings.label or "upos"
            raise self.error(f"no word has a value for {name}; set --label")
        return self._examples(self._inputs(X), y, lines)

    def predictions(self, model: AnyTagger) -> Iterator[str]:
        return self.tagged(model, conllu.sentences(self.source, self.encoding))

    def tagged(self, model: AnyTagger, sentences: Iterable[conllu.Sentence]) -> Iterator[str]:
        """Yield the sentences with the model's labels."""
        columns, label = self._fields()
        for batch in self.batches(sentences, _BATCH):
            with located(self.source, [list(sentence.words) for sentence in batch]):
                predicted = model.predict(self._inputs([x.tokens(columns) for x in batch]))
            for sentence, labels in zip(batch, predicted, strict=True):
                yield sentence.relabelled(label, labels)

    def _fields(self) -> tuple[list[conllu.Field], list[conllu.Field]]:
        label = conllu.writable_fields((self.settings.label or "upos").split(","))
        return conllu.fields_of((self.settings.columns or "form").split(",")), label


def _check_fields(fields: list[conllu.Field], trained: str) -> None:
    """Refuse fields into which the parts of the model's labels would be cut wrongly."""
    known = conllu.fields_of(trained.split(","))
    is_moved = any(field in known and known.index(field) != k for k, field in enumerate(fields))
    if len(known) > 1 and (is_moved or len(fields) not in (1, len(known))):
        raise ValueError(f"the model's labels join {trained}, so --label must keep that order")


class Crfsuite(_TaggerFile):
    """CRFsuite's attributes. Output is a label a line."""

    flags = ("repair", "hidden")

    def read(self) -> Examples:
        X, y, lines, weights = crfsuite_text.read_all(self.source, self.encoding)
        return self._examples(X, y, lines)._replace(weights=given_weights(weights))

    def predictions(self, model: AnyTagger) -> Iterator[str]:
        for batch in self.batches(crfsuite_text.sequences(self.source, self.encoding), _BATCH):
            with located(self.source, [sequence.lines for sequence in batch]):
                predicted = model.predict([sequence.items for sequence in batch])
            for labels in predicted:
                yield "".join(f"{escaped(label)}\n" for label in labels) + "\n"


class Sentences(_TaggerFile):
    """A sentence a line, with spaces between its words and no labels. Output is CoNLL."""

    def read(self) -> Examples:
        sentences = list(self._sentences())
        return self._examples([x for _, x in sentences], None, [[n] for n, _ in sentences])

    def predictions(self, model: AnyTagger) -> Iterator[str]:
        for batch in self.batches(self._sentences(), _BATCH):
            with located(self.source, [[number] for number, _ in batch]):
                predicted = model.predict([words for _, words in batch])
            yield _tagged((zip(words) for _, words in batch), predicted)

    def as_conllu(self, model: AnyTagger) -> Iterator[str]:
        """Yield the tagged sentences in CoNLL-U, with the labels in the fields of training."""
        trained = model.reader_settings or {}
        if trained.get("format") != "conllu" or trained.get("columns", "form") != "form":
            raise ValueError(
                "text becomes CoNLL-U only for a model that the command trained on CoNLL-U's words"
            )
        settings = Settings(label=trained.get("label"), words=self.settings.words)
        blank = (conllu.sentence_of(self.source, words) for _, words in self._sentences())
        return Conllu(self.source, self.encoding, settings).tagged(model, blank)

    def _sentences(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, words) for number, text in self.lines() if (words := text.split()))


def _line_numbers(rows: list[Row]) -> list[int]:
    return [number for number, _ in rows]


def _tagged(sentences: Iterable[Iterable[Sequence[str]]], predicted: list[list[Label]]) -> str:
    return conll_text(
        [[*cells, label] for cells, label in zip(rows, labels, strict=True)]
        for rows, labels in zip(sentences, predicted, strict=True)
    )
