"""What the first lines of a CoNLL file show. They are put to five rules, in this order.

1. The *header* is a line that names the columns. Whatever is above it is left out.
2. The *separator* is the one that is stated or that the header shows, else `separators_of`.
3. The *width* is the commonest number of cells. Another line must have one reading of that width.
4. A *title* is a first line whose last word is unlike the labels. It is left out, with a warning.
5. A *comment* starts with #, and has cells that are unlike those of their columns.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise, product

from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import (
    SEPARATORS,
    WIDE_GAP,
    at_each,
    at_tabs,
    is_span_label,
    needed_quotes,
    separators_of,
    splitter,
    unquoted,
)
from loglin_core.formats.grid import Grid, Row, usual_width
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.support import checks
from loglin_core.support.lines import BLANKS, Line, Source, problem, tokens_of, warn_at
from loglin_core.support.regex import deferred
from loglin_core.support.text import unescaped

WORD_NAME = deferred("(word|token)s?( (text|form))?|(word )?form|text|char(acter)?s?")
LABEL_NAME = deferred(
    r"([a-z]{2,} )?(labels?|tags?)|[ux]?pos|chunk|ner?|entity|class|bio|iob|predicted"
)
SENTENCE_NAME = deferred(r"(sent(ence)?|seq(uence)?) ?(id|idx|index|no|nr|num|number|#)?|sid")
_DOCSTART = deferred(f'[{BLANKS}]*"?-DOCSTART-', re.IGNORECASE | re.ASCII)
_EMPTY_ROW = deferred('[,;][,; ]*[,;] *|("",)+""|("";)+""|(""\t)+""')
_METADATA = deferred(r"#(?: ?[\w. -]+ = | [\w. -]*\w: | new(?:doc|par)$)")
_STATED_SEPARATOR = deferred(r'"?sep=([\t,;|])"?', re.IGNORECASE)
_WORD_OR_PATH = deferred(r"[\w.:/()-]+")
_WORD_OR_DATE = deferred(r"\(?(?:[^\W\d_]+|v?[0-9][0-9.:/-]*)[.:)]?")
_MOST_TITLES = 5
_HEADER_LINES = 20  # in which a header is looked for


def is_data(text: str) -> bool:
    """Tell a line that may hold a token."""
    return bool(text.strip(BLANKS)) and not _DOCSTART.match(text) and not _METADATA.match(text)


class Layout(Grid):
    """How to split a file, and the tokens of its first lines. A line with all `names` is a header.

    Attributes
    ----------
    n_breaks : int
        The number of places in the first lines where blank lines stand between tokens.
    is_plain : bool
        Whether the first lines are just cells between spaces or runs of tabs.
    """

    def __init__(
        self,
        path: Source,
        sample: Sequence[Line],
        separator: str | None = None,
        names: Collection[str] = (),
    ) -> None:
        refuse_other_formats(path, sample[:50], "a token a line, in CoNLL columns")
        super().__init__(path, [], 0, [])
        self._start = 0  # the last line that is a title or the header
        if separator is not None:
            checks.choice(separator, "separator", SEPARATORS)
        elif stated := _STATED_SEPARATOR.fullmatch(sample[0][1].strip(" ")):
            separator, self._start = stated[1], sample[0][0]
        data = [(n, text) for n, text in sample if n > self._start and is_data(text)]
        data = [line for line in data if not _EMPTY_ROW.fullmatch(line[1])] or data or [sample[0]]
        if header := _find_header(data, separator, names):
            self._start, cells, shown = header
            self.rename(cells)
            separator = separator or shown
        data = [line for line in data if line[0] > self._start] or data
        data = [line for line in data if line[1][:1] != "#"] or data
        self.separator = separator or _find_separator(path, data)
        self._find_width([text for _, text in data])
        self._values = self._skip_titles(data)

        self.is_plain = self._split in (tokens_of, at_tabs) and not (self._start or self._quoted)
        self._sample = list(self.split(sample))
        self.rows = [row for row in self._sample if row[1]]
        runs = groupby(bool(cells) for _, cells in self._sample)
        self.n_breaks = max(sum(filled for filled, _ in runs) - 1, 0)
        whole = [number for number, cells in self.rows if _is_label_list(cells[-1])]
        if self.separator != " " and 2 * len(whole) > len(self.rows):
            cause = "a line holds the labels of a whole sentence; expected a token a line"
            raise problem(path, whole[0], cause)

    def steps(self, k: int) -> list[tuple[str, str]]:
        """Return a column's cells in each pair of the first tokens that are on adjacent lines."""
        pairs = pairwise(cells for _, cells in self._sample)
        return [(a[k].strip(), b[k].strip()) for a, b in pairs if a and b]

    def split(self, lines: Iterable[Line]) -> Iterator[Row]:
        """Yield the cells of each line that holds a token, and no cells where a sentence ends."""
        inside, is_first = False, True
        comment: Line | None = None  # one that follows a token, so that the sentence must end
        for number, text in lines:
            if number <= self._start:
                continue
            if text[:1] == "#" and self.is_comment(text, inside):
                comment = (number, text) if inside else None
                continue
            cells = self._cells(text)
            if not "".join(cells).strip(BLANKS) or _DOCSTART.match(text) or cells == self.names:
                inside, comment = False, None
                yield number, []
                continue
            if comment:
                cause = "a comment, or a token that is unlike the others, stands within a sentence"
                raise problem(self.path, comment[0], f"{cause}: {comment[1]!r:.60}")
            if (n := len(cells)) != self.width and not (cells := self._refitted(text, cells)):
                cause = f"found {n} columns where other lines have {self.width}: {text!r:.60}"
                if is_first:
                    cause += "; remove it if it is a title"
                if self.separator == " " and n > self.width:
                    cause += "; if a token or a label holds a space, put tabs between the columns"
                raise problem(self.path, number, cause)
            inside, is_first = True, False
            yield number, list(map(unescaped, cells)) if "<U+" in text else cells

    def is_comment(self, text: str, inside: bool = False) -> bool:
        """Tell a comment from a token that starts with #. `inside` says if a token precedes it."""
        values, split = self._values, self._cells(text)
        if not (cells := split if len(split) == self.width else self._refitted(text, split)):
            if len(split) != self.width - 1:
                return True
            # A token that only lacks its label must be refused, not dropped.
            return not (text[1:2].isalnum() if len(split) == 1 else split[-1] in values.columns[-2])
        if not inside and _METADATA.match(text):
            return True
        if self.width == 1:
            return text[:2] in ("# ", "#\t")
        if inside:
            return (cells[0] == "#" or values.has_spans) and values.is_unlike(cells[-1], -1)
        if len(values.columns[0]) > 1 and all(map(str.isdecimal, values.columns[0])):
            return True  # the first column counts
        others = [k for k in range(1, self.width - 1) if cells[k] != cells[0]]
        unlike = (values.is_unlike(cells[k], k) for k in (-1, *others))
        return not is_span_label(cells[-1]) and any(unlike)

    def _cells(self, text: str) -> list[str]:
        cells = self._split(text)
        if self._quoted:
            cells = list(map(unquoted, cells))
        elif self.separator == "\t" and '"' in text:
            cells = [unquoted(cell) if needed_quotes(cell) else cell for cell in cells]
        while len(cells) > self.width and not cells[-1].strip(BLANKS):
            cells.pop()  # spreadsheets add empty columns
        return cells

    def _refitted(self, text: str, cells: list[str]) -> list[str]:
        """Return the cells of a line that is typed unlike the others; none if no reading fits."""
        width, words, labels = self.width, tokens_of(text), self._values.columns[-1]
        if self.separator not in " \t":  # the token may be the separator itself
            is_separator = text[:1] == self.separator and len(cells) == width + 1
            return [self.separator, *cells[2:]] if is_separator and not any(cells[:2]) else []
        readings = [at_tabs(text), WIDE_GAP.split(text.strip(BLANKS)), at_each("\t", text)]
        if words and (words[-1] in labels or is_span_label(words[-1])):
            readings += [words, [" ", *words]] if text[:2] == "  " else [words]
        label = words[width - 1 :]  # which may hold spaces, as "B-Job Title" does
        opens_span = label and len(label[0]) > 2 and is_span_label(label[0])
        if opens_span and label[0] not in labels and not any(map(is_span_label, label[1:])):
            readings.append([*words[: width - 1], " ".join(label)])
        fitting = (row for row in readings if len(row) == width > 1 and row[-1].strip(BLANKS))
        return next(fitting, [])

    def _find_width(self, texts: Sequence[str]) -> None:
        """Settle how lines are split, and into how many cells."""
        self._split = splitter(self.separator)
        if self.separator == "\t" and _has_empty_cells(texts, bool(self.names)):
            self._split = partial(at_each, "\t")
        rows = list(map(self._split, texts))
        width, least = usual_width(rows), min(map(len, rows))
        while width > 1 and not any("".join(row[width - 1 :]).strip('" ') for row in rows):
            width -= 1  # spreadsheets add empty columns
        if self.separator == " " and least > 1:  # most labels may hold a space
            labels = ((row[least - 1], row[least:]) for row in rows)
            if all(is_span_label(start) and (len(start) > 2 or not rest) for start, rest in labels):
                width = least
        if self.names and len(self.names) != width:
            cause = f"the header has {len(self.names)} columns, but the lines have {width}"
            raise problem(self.path, self._start, cause)
        words = (cell for row in rows for cell in row if cell and not cell.isdecimal())
        self.width, self._quoted = width, self.separator in " \t" and '"' in texts[-1]
        self._quoted &= all(unquoted(cell) != cell for cell in words)

    def _skip_titles(self, data: Sequence[Line]) -> "_Values":
        """Pass over the titles, and return the values of the lines below them."""
        rows, (number, text) = [self._cells(text) for _, text in data], data[0]
        for n in range(min(_MOST_TITLES, len(rows) // 2) if self.width > 1 else 0, 0, -1):
            if not any(len(row) == self.width and is_span_label(row[-1]) for row in rows[:n]):
                values = _Values(rows[n:], self.width)
                if all(map(values.is_title, rows[:n])):
                    warn_at(self.path, number, f"{text!r:.60} is taken for a title, and left out")
                    self._start = data[n - 1][0]
                    return values
        values = _Values(rows, self.width)
        if not self.names and values.may_be_title(rows[0]):
            cause = f"no other token nearby has the label {rows[0][-1]!r}"
            warn_at(self.path, number, f"{cause}; remove the line if it is a title")
        return values


class _Values:
    """The values that each column has in the first lines, which show what is no token."""

    def __init__(self, rows: Sequence[list[str]], width: int) -> None:
        full = [row for row in rows if len(row) == width]
        self.columns = [Counter(row[k] for row in full) for k in range(width)]
        labels = self.columns[-1]
        self.has_spans = all(map(is_span_label, labels)) and dict(labels) not in ({}, {"O": 1})

    def is_unlike(self, cell: str, k: int) -> bool:
        """Tell a cell that has a kind of character which its column lacks, or is no span label."""
        seen = self.columns[k]
        if not seen or cell in seen or is_span_label(cell):
            return False
        if k == -1 and self.has_spans:
            return len(seen) > 1 or not cell.isupper()
        is_tag_or_mark = cell.isupper() or not any(map(str.isalnum, cell))
        return not is_tag_or_mark and not _character_kinds(cell) <= _character_kinds("".join(seen))

    def is_title(self, cells: list[str]) -> bool:
        """Tell a line of words that cannot be a token."""
        labels, width = self.columns[-1], len(self.columns)
        is_full = len(cells) == width and all(cells)
        words = cells if is_full else tokens_of(" ".join(cells))
        if len(words) < 2 or any(len(w) > 2 and w[0].isupper() and is_span_label(w) for w in words):
            return False
        last, fits = words[-1], len(words) == width
        if width > 2 and (last in self.columns[-2] or (fits and words[-2] in self.columns[-2])):
            return False  # a token, whose label is missing or rare
        # Below span labels anything else stands out. Among others, np-tl or VER:pres is a label.
        ending = _WORD_OR_DATE if is_full and not self.has_spans else _WORD_OR_PATH
        differs_in_case = fits and "".join(labels).isupper() and last.islower()
        labels_are_known = self.has_spans or differs_in_case or 2 * len(labels) <= labels.total()
        is_word = bool(ending.fullmatch(last.rpartition(" ")[2]))
        return labels_are_known and is_word and self.is_unlike(last, -1)

    def may_be_title(self, cells: list[str]) -> bool:
        """Tell a line of words whose label is the only one that does not recur."""
        labels, label = self.columns[-1], cells[-1]
        rare = [other for other, count in labels.items() if count == 1]
        if len(cells) < 2 or labels.total() < 5 or rare != [label]:
            return False
        is_word = len(label) > 2 and label.isalpha() and not label.isupper()
        later = zip(cells[1:], self.columns[1:], strict=False)
        return cells[0][:1].isupper() and is_word and all(seen[cell] == 1 for cell, seen in later)


def _find_header(
    data: Sequence[Line], separator: str | None, names: Collection[str]
) -> tuple[int, list[str], str | None] | None:
    """Return the header's line and cells, and the separator if the lines below bear it out."""
    lines = enumerate(data[:_HEADER_LINES])
    for (k, (number, text)), mark in product(lines, separator or SEPARATORS):
        split = tokens_of if mark == " " else partial(at_each, mark)
        cells = list(map(unquoted, split(text.lstrip("# "))))
        if not _are_names(cells, names):
            continue
        above = [split(line) for _, line in data[:k] if line != text] or [[""]]
        below = [split(line) for _, line in data[k + 1 :] if line != text] or [[""]]
        widths = {len(below[0]), *(len(at_tabs(line)) for _, line in data[k + 1 : k + 2])}
        if (mark == " " or text[0] == "#") and len(data) > 1 and len(cells) not in widths:
            continue  # a title or a comment that speaks of words and tags
        n_tokens = sum(len(row) == len(cells) and all(row) and row[0][0] != "#" for row in above)
        labels = {row[-1] for row in below} - {""}
        if n_tokens > 1 or any(row[-1] in labels for row in (cells, *above)):
            continue  # a token that happens to be such a word
        while not cells[-1].strip(BLANKS):
            cells.pop()
        # A header that was typed by hand need not be separated as the lines are.
        return number, cells, mark if mark != " " and len(below[0]) >= len(cells) else None
    return None


def _are_names(cells: list[str], names: Collection[str]) -> bool:
    """Tell a line that has the stated names, or names the words and the labels or sentences."""
    folded = set(map(folded_name, cells))
    if names and len(cells) > 1 and folded.issuperset(map(folded_name, names)):
        return True
    return any(map(WORD_NAME.fullmatch, folded)) and any(
        LABEL_NAME.fullmatch(name) or SENTENCE_NAME.fullmatch(name) for name in folded
    )


def _find_separator(path: Source, data: Sequence[Line]) -> str:
    texts = [text for _, text in data]
    found = separators_of(texts)
    # In a short file, a few titles can outvote the tokens.
    if len(texts) < 5 * _MOST_TITLES and len({len(tokens_of(text)) for text in texts}) > 1:
        for n in range(1, min(_MOST_TITLES, len(texts) // 2) + 1):
            found = separators_of(texts[n:]) if found == [" "] else found
    if len(found) > 1:
        readings = " or ".join(f"{splitter(mark)(texts[-1])!r:.60}" for mark in found)
        raise problem(path, data[-1][0], f"this could be {readings}; set `separator`")
    return found[0]


def _has_empty_cells(texts: Sequence[str], has_header: bool) -> bool:
    """Tell two tabs around an empty cell from tabs that align: all lines then have as many."""
    rows = [at_each("\t", text) for text in texts]
    rows = rows[1:] if len(rows[0]) == 1 else rows  # a title
    n_empty = {
        sum(not cell.strip() for cell in column) for column in [*zip(*rows, strict=False)][:-1]
    }
    return len(set(map(len, rows))) == 1 and (has_header or bool(n_empty - {0, len(rows)}))


def _is_label_list(cell: str) -> bool:
    """Tell a cell such as "B-PER O" or "[0, 1]"."""
    parts = re.findall(r"[^\s,'\"\[\]]+", cell) if " " in cell or "," in cell else []
    return len(parts) > 1 and (all(map(is_span_label, parts)) or cell[0] + cell[-1] == "[]")


def _character_kinds(text: str) -> set[str]:
    """Return the kinds of character in a text: lower case, other letters, digits, and each mark."""
    return {
        "a" if c.islower() else "A" if c.isalpha() else "0" if c.isdigit() else c for c in set(text)
    }
