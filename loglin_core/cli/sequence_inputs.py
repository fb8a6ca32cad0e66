"""Files of sequences, for the taggers."""

from collections.abc import Iterator
from typing import Any

from loglin_core.cli.inputs import Examples, Format, Predict, batches, located
from loglin_core.formats import conll, conllu, crfsuite_text
from loglin_core.support import schemes
from loglin_core.support.lines import Source, numbered_lines, problem, source_name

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

    options = ("label", "repair", "hidden", "unlabelled")

    def read(self, source: Source) -> Examples:  # noqa: D102
        if self.settings.get("unlabelled"):
            sentences = list(conll.sentences(source, self.encoding))
            X = [self._tokens(tuple(cells) for _, cells in rows) for rows in sentences]
            return self._examples(source, X, None, [[n for n, _ in rows] for rows in sentences])
        X, y, lines = conll.read_all(source, self.encoding, self._label())
        if X and self.settings.setdefault("width", width := len(X[0][0]) + 1) != width:
            cause = f"found {width} columns, but the training file had {self.settings['width']}"
            raise problem(source, lines[0][0], f"{cause}, with its labels")
        return self._examples(source, [self._tokens(x) for x in X], y, lines)

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:  # noqa: D102
        for batch in batches(conll.sentences(source, self.encoding), _BATCH):
            width, trained = len(batch[0][0][1]), self.settings.get("width")
            if trained and width > trained:
                cause = f"found {width} columns, but the training file had {trained}"
                raise problem(
                    source, batch[0][0][0], f"{cause}; for a sentence a line, use --format text"
                )
            # With as many columns as in training, one of them is the label.
            skipped = self._label() % width if width == trained else None
            X = [
                self._tokens(
                    tuple(c for k, c in enumerate(cells) if k != skipped) for _, cells in rows
                )
                for rows in batch
            ]
            with located(source, [[number for number, _ in rows] for rows in batch]):
                predicted = predict(X)
            for rows, labels in zip(batch, predicted, strict=True):
                lines = (
                    [*cells, str(label)] for (_, cells), label in zip(rows, labels, strict=True)
                )
                yield "".join("\t".join(cells) + "\n" for cells in lines) + "\n"

    def _label(self) -> int:
        label = str(self.settings.get("label", -1))
        if not label.removeprefix("-").isdecimal():
            raise ValueError(
                f"in CoNLL files, --label is a column's number from 0; found {label!r}"
            )
        return int(label)


class Conllu(_Sequences):
    """CoNLL-U. Output is the input with the label's field replaced."""

    options = ("label", "columns", "repair", "hidden", "unlabelled")

    def read(self, source: Source) -> Examples:  # noqa: D102
        X, y, lines = [], [], []
        for sentence in conllu.sentences(source, self.encoding):
            X.append(self._items(sentence))
            y.append([line.cells[self._label()] for line in sentence if line.cells])
            lines.append([line.number for line in sentence if line.cells])
        return self._examples(source, X, y, lines)

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:  # noqa: D102
        for batch in batches(conllu.sentences(source, self.encoding), _BATCH):
            with located(source, [[line.number for line in each if line.cells] for each in batch]):
                predicted = predict([self._items(sentence) for sentence in batch])
            for sentence, labels in zip(batch, predicted, strict=True):
                for line, label in zip(
                    [each for each in sentence if each.cells], labels, strict=True
                ):
                    line.cells[self._label()] = str(label)
                yield (
                    "".join(("\t".join(line.cells) or line.text) + "\n" for line in sentence) + "\n"
                )

    def _label(self) -> int:
        return conllu.field(self.settings.get("label", "upos"))

    def _items(self, sentence: list[conllu.Line]) -> list[Any]:
        fields = [
            conllu.field(name.strip()) for name in self.settings.get("columns", "form").split(",")
        ]
        return self._tokens(tuple(line.cells[k] for k in fields) for line in sentence if line.cells)


class Crfsuite(_Sequences):
    """CRFsuite's attributes. Output is a label a line."""

    options = ("repair", "hidden")

    def read(self, source: Source) -> Examples:  # noqa: D102
        return self._examples(source, *crfsuite_text.read_all(source, self.encoding))

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:  # noqa: D102
        for batch in batches(crfsuite_text.sequences(source, self.encoding), _BATCH):
            with located(source, [lines for _, _, lines in batch]):
                predicted = predict([items for items, _, _ in batch])
            for labels in predicted:
                yield "".join(f"{label}\n" for label in labels) + "\n"


class Sentences(_Sequences):
    """A sentence a line, with spaces between its words and no labels. Output is CoNLL."""

    def read(self, source: Source) -> Examples:  # noqa: D102
        read = list(self._sentences(source))
        return self._examples(source, [words for _, words in read], None, _lines(read))

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:  # noqa: D102
        for batch in batches(self._sentences(source), _BATCH):
            with located(source, _lines(batch)):
                predicted = predict([words for _, words in batch])
            for (_, words), labels in zip(batch, predicted, strict=True):
                yield "".join(f"{a}\t{b}\n" for a, b in zip(words, labels, strict=True)) + "\n"

    def _sentences(self, source: Source) -> Iterator[tuple[int, list[str]]]:
        lines = numbered_lines(source, self.encoding)
        return ((number, words) for number, text in lines if (words := text.split()))


def _lines(sentences: list[tuple[int, list[str]]]) -> list[list[int]]:
    return [[number] * len(words) for number, words in sentences]
