"""Files of sequences, for the taggers."""

from collections.abc import Iterator
from typing import Any

from loglin_core.cli.conll_settings import columns_of, names_in
from loglin_core.cli.inputs import Examples, Format, Predict, batches, located
from loglin_core.formats import conll, conllu, crfsuite_text
from loglin_core.formats.conll_cells import conll_text
from loglin_core.formats.conll_columns import Columns
from loglin_core.formats.weights import given_weights
from loglin_core.support import schemes
from loglin_core.support.lines import Source, numbered_lines, source_name
from loglin_core.support.text import escaped

_BATCH = 500  # sequences tagged at a time


class _Sequences(Format):
    def _examples(self, source: Source, X: Any, y: Any, lines: Any) -> Examples:
        if not X:
            raise ValueError(f"{source_name(source)} holds no tokens")
        if y is not None and self.settings.get("repair"):
            y = schemes.repair(y)
        if y is not None and (hidden := self.settings.get("hidden")) is not None:
            y = [[None if label == hidden else label for label in labels] for labels in y]
        return Examples(X, None if self.settings.get("unlabelled") else y, lines)

    def _tokens(self, tokens: Any) -> list[Any]:
        return [token[0] for token in tokens] if self.settings.get("words") else list(tokens)


class Conll(_Sequences):
    """Columns. Output is the input with one more column."""

    options = ("label", "columns", "sentence", "separator", "repair", "hidden", "unlabelled")
    n_columns: int | None = None  # of a token, as the model in use knows it
    by_position = False  # whether templates give columns by their numbers in the file

    def read(self, source: Source) -> Examples:
        labelled = not self.settings.get("unlabelled")
        file = self._open(source, labelled)
        columns = columns_of(file.layout, self.settings, labelled)
        if self.by_position and "columns" not in self.settings:
            if columns.kept != [k for k in range(file.layout.width) if k != columns.label]:
                raise ValueError(
                    f"{source_name(source)} has a column that only counts, or its words are not "
                    "first; say with --columns which columns the template file's numbers stand for"
                )
            self.by_position = False  # later files are matched with this one
        if labelled:
            X, y, lines = file.labelled(columns)
            return self._examples(source, [self._tokens(x) for x in X], y, lines)
        sentences = list(file.sentences(columns))
        X = [self._items(rows, columns) for rows in sentences]
        return self._examples(source, X, None, [[n for n, _ in rows] for rows in sentences])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        try:
            file = self._open(source, labelled=False)
        except conll.EmptyFileError:
            return
        columns, header = columns_of(file.layout, self.settings, labelled=False), file.layout.header
        if columns.label is None and self.n_columns == len(columns.kept) - 1:
            columns = columns._replace(kept=columns.kept[:-1], label=columns.kept[-1])
        if header and columns.kept != list(range(len(header) - (columns.label is not None))):
            yield "\t".join([*map(escaped, header), "predicted\n"])  # it says which are the words
        for batch in batches(file.sentences(columns), _BATCH):
            with located(source, [[number for number, _ in rows] for rows in batch]):
                predicted = predict([self._items(rows, columns) for rows in batch])
            yield conll_text(
                [
                    [[*cells, label] for (_, cells), label in zip(rows, labels, strict=True)]
                    for rows, labels in zip(batch, predicted, strict=True)
                ]
            )

    def _open(self, source: Source, labelled: bool) -> conll.File:
        separator = self.settings.pop("separator", None)  # which says nothing of later files
        separator = {"tab": "\t", "space": " "}.get(separator, separator)
        names = names_in(self.settings, labelled)
        return conll.File(source, self.encoding, separator, names, whole=labelled)

    def _items(self, rows: list[tuple[int, list[str]]], columns: Columns) -> list[Any]:
        return self._tokens(tuple([cells[k] for k in columns.kept]) for _, cells in rows)


class Conllu(_Sequences):
    """CoNLL-U. Output is the input with the label's fields replaced."""

    options = ("label", "columns", "repair", "hidden", "unlabelled")

    def read(self, source: Source) -> Examples:
        X, y, lines = conllu.read_all(source, self.encoding, self._columns(), self._label())
        if X and not self.settings.get("unlabelled") and set().union(*y) == {"_"}:
            name = self.settings.get("label", "upos")
            raise ValueError(f"{source_name(source)}: no word has a value for {name}; set --label")
        return self._examples(source, [self._tokens(x) for x in X], y, lines)

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        columns, fields = self._columns(), self._label()
        for batch in batches(conllu.sentences(source, self.encoding), _BATCH):
            words = [[line for line in sentence if line.cells] for sentence in batch]
            X = [
                self._tokens(tuple([field.of(line.cells) for field in columns]) for line in own)
                for own in words
            ]
            with located(source, [[line.number for line in own] for own in words]):
                predicted = predict(X)
            for sentence, labels in zip(batch, predicted, strict=True):
                yield conllu.relabelled(source, sentence, fields, labels)

    def _label(self) -> list[conllu.Field]:
        fields = conllu.fields_of(self.settings.get("label", "upos").split(","))
        conllu.check_separable(fields)
        return fields

    def _columns(self) -> list[conllu.Field]:
        return conllu.fields_of(self.settings.get("columns", "form").split(","))


class Crfsuite(_Sequences):
    """CRFsuite's attributes. Output is a label a line."""

    options = ("repair", "hidden")

    def read(self, source: Source) -> Examples:
        X, y, lines, weights = crfsuite_text.read_all(source, self.encoding)
        return self._examples(source, X, y, lines)._replace(weights=given_weights(weights))

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for batch in batches(crfsuite_text.sequences(source, self.encoding), _BATCH):
            with located(source, [each.lines for each in batch]):
                predicted = predict([each.items for each in batch])
            for labels in predicted:
                yield "".join(f"{escaped(label)}\n" for label in labels) + "\n"


class Sentences(_Sequences):
    """A sentence a line, with spaces between its words and no labels. Output is CoNLL."""

    def read(self, source: Source) -> Examples:
        read = list(self._sentences(source))
        return self._examples(source, [words for _, words in read], None, _lines(read))

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for batch in batches(self._sentences(source), _BATCH):
            with located(source, _lines(batch)):
                predicted = predict([words for _, words in batch])
            pairs = zip(batch, predicted, strict=True)
            yield conll_text([list(zip(words, own, strict=True)) for (_, words), own in pairs])

    def _sentences(self, source: Source) -> Iterator[tuple[int, list[str]]]:
        lines = numbered_lines(source, self.encoding)
        return ((number, words) for number, text in lines if (words := text.split()))


def _lines(sentences: list[tuple[int, list[str]]]) -> list[list[int]]:
    return [[number] * len(words) for number, words in sentences]
