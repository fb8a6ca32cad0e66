"""What the first lines of a CoNLL file show: its separator, width, header, titles and comments."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from loglin_core.formats import conll_cells
from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import SEPARATORS, at_each, at_tabs, is_span_label, splitter
from loglin_core.formats.other_formats import refuse_other_formats
from loglin_core.support import checks
from loglin_core.support.lines import BLANKS, Line, Source, problem, tokens_of
from loglin_core.support.regex import deferred
from loglin_core.support.text import unescaped

Row = tuple[int, list[str]]  # a token's line and cells; no cells end a sentence
WORD_HEAD = deferred("(word|token)s?( (text|form))?|(word )?form|text|char(acter)?s?")
LABEL_HEAD = deferred(
    r"([a-z]{2,} )?(labels?|tags?)|[ux]?pos|chunk|ner?|entity|class|bio|iob|predicted"
)
SENTENCE_HEAD = deferred(r"(sent(ence)?|seq(uence)?) ?(id|idx|index|no|nr|num|number|#)?|sid")
_MARKER = deferred(f'[{BLANKS}]*"?-DOCSTART-', re.IGNORECASE | re.ASCII)
_NO_CELLS = deferred(f'[{BLANKS}]*|[,;][,; ]*[,;] *|("",)+""|("";)+""|(""\t)+""')
_COMMENT = deferred(r"#(?: ?[\w. -]+ = | [\w. -]*\w: | new(?:doc|par)$)")
_SEPARATOR_LINE = deferred(r'"?sep=([\t,;|])"?', re.IGNORECASE)
_TITLE_END = deferred(r"[\w.:/()-]+")
_WORD_OR_DATE = deferred(r"\(?(?:[^\W\d_]+|v?[0-9][0-9.:/-]*)[.:)]?")
_WIDE_GAP = deferred(r"[ \t]{2,}|\t")
_MOST_TITLES, _MOST_ABOVE_HEADER = 5, 20


def is_data(text: str) -> bool:
    """Tell a line that may hold a token."""
    return bool(text.strip(BLANKS)) and not _MARKER.match(text) and not _COMMENT.match(text)


class Layout:
    """How to read a file, given its first lines. A line that has all of `names` is a header.

    Attributes
    ----------
    header : list of str, or None
    sample : list of Row
        The first lines, as `rows` reads them.
    doubts : list of str
        What the user should be warned of.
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
        self.path, self.doubts = path, list[str]()
        self.header: list[str] | None = None
        self._start = 0  # the last line that is a title or the header
        if separator is not None:
            checks.choice(separator, "separator", SEPARATORS)
        elif stated := _SEPARATOR_LINE.fullmatch(sample[0][1].strip(" ")):
            separator, self._start = stated[1], sample[0][0]
        data = [(n, text) for n, text in sample if n > self._start and is_data(text)]
        data = [line for line in data if not _NO_CELLS.fullmatch(line[1])] or data or [sample[0]]
        separator = self._find_header(data, separator, names) or separator
        data = [line for line in data if line[0] > self._start] or data
        data = [line for line in data if line[1][:1] != "#"] or data
        texts = [text for _, text in data]
        self.separator = separator or self._choose_separator(data)
        self._measure(texts)
        self._find_titles(data)
        self.is_plain = self._split in (tokens_of, at_tabs) and not (self._start or self._quoted)
        self.sample = list(self.rows(sample))
        self._refuse_sentences_in_rows()

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        """Yield the cells of each line that holds a token or ends a sentence."""
        inside, first = False, True
        comment: Line | None = None  # one that follows a token, so that the sentence must end
        for number, text in lines:
            if number <= self._start:
                continue
            if text[:1] == "#" and self.is_comment(text, inside):
                comment = (number, text) if inside else None
                continue
            cells = self._cells(text)
            if not "".join(cells).strip(BLANKS) or _MARKER.match(text) or cells == self.header:
                inside, comment = False, None
                yield number, []
                continue
            if comment:
                cause = "a comment, or a token that is unlike the others, stands within a sentence"
                raise problem(self.path, comment[0], f"{cause}: {comment[1]!r:.60}")
            if len(cells) != self.width:
                cells = self._mended(text, cells) or self._refuse(number, text, len(cells), first)
            inside, first = True, False
            yield number, list(map(unescaped, cells)) if "<U+" in text else cells

    def is_comment(self, text: str, inside: bool = False) -> bool:
        """Tell a comment from a token that starts with #, whose other cells suit their columns."""
        cells = self._cells(text)
        if len(cells) != self.width and not (cells := self._mended(text, cells)):
            words = self._cells(text)
            lacks_one = len(words) == self.width - 1 and (
                text[1:2].isalnum() if len(words) == 1 else words[-1] in self._seen[-2]
            )
            return not lacks_one
        if not inside and _COMMENT.match(text):
            return True
        if self.width == 1:
            return text[:2] in ("# ", "#\t")
        if inside and cells[0] != "#" and not self._has_spans:
            return False
        if len(self._seen[0]) > 1 and all(map(str.isdecimal, self._seen[0])):
            return not inside or self._is_unlike(cells[-1], -1)  # the first column counts
        if self._is_unlike(cells[-1], -1):
            return True
        others = (k for k in range(1, self.width - 1) if cells[k] != cells[0])
        return not (inside or is_span_label(cells[-1])) and any(
            self._is_unlike(cells[k], k) for k in others
        )

    def _cells(self, text: str) -> list[str]:
        cells = self._split(text)
        if self._quoted:
            cells = list(map(conll_cells.unquoted, cells))
        elif self.separator == "\t" and '"' in text:
            cells = [conll_cells.unquoted(c) if conll_cells.needed_quotes(c) else c for c in cells]
        while len(cells) > self.width and not cells[-1].strip(BLANKS):
            cells.pop()  # spreadsheets add empty columns
        return cells

    def _mended(self, text: str, cells: list[str]) -> list[str]:
        """Return the cells of a line that is typed unlike the others, if it has one reading."""
        if self.separator not in " \t":
            is_separator = text[:1] == self.separator and len(cells) == self.width + 1
            return [self.separator, *cells[2:]] if is_separator and not any(cells[:2]) else []
        words, labels = tokens_of(text), self._seen[-1]
        readings = [at_tabs(text), _WIDE_GAP.split(text.strip(BLANKS)), at_each("\t", text)]
        if words and (words[-1] in labels or is_span_label(words[-1])):
            readings += [words, [" ", *words]] if text[:2] == "  " else [words]
        if len(words) > self.width > 1 and not any(map(is_span_label, words[self.width :])):
            start = words[self.width - 1]  # as in "B-Job Title"
            if len(start) > 2 and is_span_label(start) and start not in labels:
                readings.append([*words[: self.width - 1], " ".join(words[self.width - 1 :])])
        fits = (each for each in readings if len(each) == self.width and each[-1].strip(BLANKS))
        return next(fits, []) if self.width > 1 else []

    def _refuse(self, number: int, text: str, n_cells: int, first: bool) -> list[str]:
        cause = f"found {n_cells} columns where other lines have {self.width}: {text!r:.60}"
        if first:
            cause += "; remove it if it is a title"
        if self.separator == " " and n_cells > self.width:
            cause += "; if a token or a label holds a space, put tabs between the columns"
        raise problem(self.path, number, cause)

    def _find_header(
        self, data: Sequence[Line], separator: str | None, names: Collection[str]
    ) -> str | None:
        """Look for a header, which may lie below titles, and return the separator that it shows."""
        for k, (number, text) in enumerate(data[:_MOST_ABOVE_HEADER]):
            for each in SEPARATORS if separator is None else [separator]:
                split = partial(at_each, each) if each != " " else tokens_of
                cells = [conll_cells.unquoted(cell) for cell in split(text.lstrip("# "))]
                if not _is_header(cells, names):
                    continue
                above, below = (
                    [split(own) for _, own in part if own != text] or [[""]]
                    for part in (data[:k], data[k + 1 :])
                )
                widths = {len(below[0]), *(len(at_tabs(own)) for _, own in data[k + 1 : k + 2])}
                if (each == " " or text[0] == "#") and (k or data[1:]) and len(cells) not in widths:
                    continue  # a title or a comment that speaks of words and tags
                if (
                    sum(len(row) == len(cells) and all(row) and row[0][0] != "#" for row in above)
                    > 1
                ):
                    continue  # what is above it are tokens
                labels = {row[-1] for row in below} - {""}
                # Otherwise these are tokens that happen to be such words.
                if not labels & {cells[-1], *(row[-1] for row in above)}:
                    while not cells[-1].strip(BLANKS):
                        cells.pop()
                    self.header, self._start = cells, number
                    # A header that was typed by hand need not be separated as the lines are.
                    return each if each != " " and len(below[0]) >= len(cells) else None
        return None

    def _choose_separator(self, data: Sequence[Line]) -> str:
        texts = [text for _, text in data]
        found = conll_cells.separators_of(texts)
        if len(texts) < 5 * _MOST_TITLES and not conll_cells.is_regular(texts):
            for n in range(1, min(_MOST_TITLES, len(texts) // 2) + 1):  # without any titles
                found = conll_cells.separators_of(texts[n:]) if found == [" "] else found
        if len(found) > 1:
            readings = " or ".join(f"{splitter(each)(texts[-1])!r:.60}" for each in found)
            raise problem(self.path, data[-1][0], f"this could be {readings}; set `separator`")
        return found[0]

    def _measure(self, texts: Sequence[str]) -> None:
        """Settle how lines are split, and into how many cells."""
        self._split = splitter(self.separator)
        rows = list(map(self._split, texts))
        if self.separator == "\t":
            exact = [at_each("\t", text) for text in texts]
            body = exact[1:] if len(exact[0]) == 1 else exact
            columns = list(zip(*body, strict=False))[:-1]
            n_empty = {sum(not cell.strip() for cell in column) for column in columns}
            # Where all lines have as many tabs, an empty cell keeps its place.
            if len(set(map(len, body))) == 1 and (self.header or n_empty - {0, len(body)}):
                self._split, rows = partial(at_each, "\t"), exact
        self.width = conll_cells.usual_width(rows)[0]
        while self.width > 1 and not any(
            "".join(row[self.width - 1 :]).strip('" ') for row in rows
        ):
            self.width -= 1
        narrowest = min(map(len, rows))
        if self.separator == " " and narrowest > 1:
            is_label = (len(row) == narrowest or len(row[narrowest - 1]) > 2 for row in rows)
            if all(is_label) and all(is_span_label(row[narrowest - 1]) for row in rows):
                self.width = narrowest  # however many of the labels hold a space
        if self.header and len(self.header) != self.width:
            cause = f"the header has {len(self.header)} columns, but the lines have {self.width}"
            raise problem(self.path, self._start, cause)
        words = (cell for row in rows for cell in row if cell and not cell.isdecimal())
        self._quoted = self.separator in " \t" and '"' in texts[-1]
        self._quoted &= all(conll_cells.unquoted(cell) != cell for cell in words)

    def _find_titles(self, data: Sequence[Line]) -> None:
        """Pass over first lines whose last words are nothing like the labels."""
        rows = [self._cells(text) for _, text in data]
        for n in range(min(_MOST_TITLES, len(rows) // 2) if self.width > 1 else 0, 0, -1):
            if any(len(row) == self.width and is_span_label(row[-1]) for row in rows[:n]):
                continue
            self._note(rows[n:])
            if all(map(self._is_title, rows[:n])):
                self._start = data[n - 1][0]
                cause = f"{data[0][1]!r:.60} is taken for a title, and left out"
                self.doubts.append(str(problem(self.path, data[0][0], cause)))
                return
        self._note(rows)
        if not self.header and self._may_be_title(rows[0]):
            cause = f"no other token nearby has the label {rows[0][-1]!r}"
            cause += "; remove the line if it is a title"
            self.doubts.append(str(problem(self.path, data[0][0], cause)))

    def _is_title(self, cells: list[str]) -> bool:
        """Tell a line of words that cannot be a token, given the lines below the titles."""
        is_full = len(cells) == self.width and all(cells)
        words, labels = cells if is_full else tokens_of(" ".join(cells)), self._seen[-1]
        if len(words) < 2 or any(
            len(word) > 2 and word[0].isupper() and is_span_label(word) for word in words
        ):
            return False
        # Below span labels anything else stands out. Among others, np-tl or VER:pres is a label.
        ending = _WORD_OR_DATE if is_full and not self._has_spans else _TITLE_END
        is_tag_set = len(words) == self.width and "".join(labels).isupper() and words[-1].islower()
        return (
            (self._has_spans or is_tag_set or 2 * len(labels) <= labels.total())
            and bool(ending.fullmatch(words[-1].rpartition(" ")[2]))
            and not any(words[-1] in seen for seen in self._seen[1:][-2:])
            and not (len(words) == self.width > 2 and words[-2] in self._seen[-2])
            and self._is_unlike(words[-1], -1)
        )

    def _may_be_title(self, cells: list[str]) -> bool:
        """Tell a first line of words whose label is the only one that does not recur."""
        labels = self._seen[-1]
        return (
            len(cells) > 1
            and labels.total() > 4
            and [label for label, count in labels.items() if count == 1] == cells[-1:]
            and cells[0][:1].isupper()
            and len(cells[-1]) > 2
            and all(seen[cell] == 1 for cell, seen in zip(cells[1:], self._seen[1:], strict=False))
            and cells[-1].isalpha()
            and not cells[-1].isupper()
        )

    def _note(self, rows: Sequence[list[str]]) -> None:
        """Count the values of each column."""
        full = [row for row in rows if len(row) == self.width]
        self._seen = [Counter(row[k] for row in full) for k in range(self.width)]
        labels = self._seen[-1]
        self._has_spans = bool(labels) and all(map(is_span_label, labels))
        self._has_spans &= len(labels) > 1 or labels.total() > 1 or "O" not in labels

    def _is_unlike(self, cell: str, k: int) -> bool:
        """Tell whether a cell is written unlike all that its column is known to hold."""
        seen = self._seen[k]
        if not seen or cell in seen or is_span_label(cell):
            return False
        if k == -1 and self._has_spans:
            return len(seen) > 1 or not cell.isupper()
        if cell.isupper() or not any(map(str.isalnum, cell)):
            return False  # as tags and punctuation are
        return not _kinds_of(cell) <= _kinds_of("".join(seen))

    def _refuse_sentences_in_rows(self) -> None:
        ends = [(number, cells[-1]) for number, cells in self.sample if cells]
        several = [
            number
            for number, cell in ends
            if (" " in cell or "," in cell)
            and len(parts := re.findall(r"[^\s,'\"\[\]]+", cell)) > 1
            and (all(map(is_span_label, parts)) or (cell[0], cell[-1]) == ("[", "]"))
        ]
        if self.separator != " " and 2 * len(several) > len(ends):
            cause = "a line holds the labels of a whole sentence; expected a token a line"
            raise problem(self.path, several[0], cause)


def _is_header(cells: list[str], names: Collection[str]) -> bool:
    folded = [folded_name(cell) for cell in cells]
    # A name alone on a line is more likely a token.
    if names and len(cells) > 1 and {folded_name(name) for name in names} <= set(folded):
        return True
    return any(map(WORD_HEAD.fullmatch, folded)) and any(
        LABEL_HEAD.fullmatch(name) or SENTENCE_HEAD.fullmatch(name) for name in folded
    )


def _kinds_of(text: str) -> set[str]:
    """Return the kinds of character in a text: lower case, other letters, digits, and each mark."""
    return {
        "a" if c.islower() else "A" if c.isalpha() else "0" if c.isdigit() else c for c in set(text)
    }
