"""Splits the lines of a CoNLL file into cells, and writes cells that split back as they were."""

import csv
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from loglin_core.formats.grid import usual_width
from loglin_core.support import schemes
from loglin_core.support.lines import BLANKS, tokens_of
from loglin_core.support.regex import deferred
from loglin_core.support.text import escape, escaped

SEPARATORS = ("\t", ",", ";", "|", " ")
SAMPLE = 500  # lines that settle how a file is read
# A cell that numbers a sentence or a token, such as 7, "Sentence: 7" or WebAnno's 2-7.
NUMBERING = deferred(
    r"(?i:(s|sent(?:ence)?|doc(?:ument)?)[ :_#-]*|[0-9]{1,9}-)?([0-9]{1,18})(?:\.0?)?"
)
NOT_A_WORD = deferred("[0-9]+[-.][0-9]+")  # the id of a range or an empty node in CoNLL-U
WIDE_GAP = deferred(r"[ \t]{2,}|\t")
# Spreadsheets quote the cells of a tab-separated file that hold a quotation mark or a comma.
_NEEDED_QUOTES = deferred(r'"[^",]*(?:""|,)(?:[^"]|"")*"')
_MOST = 0.8  # of the lines, which leaves room for titles and typos


def is_span_label(cell: str) -> bool:
    """Tell O, and labels such as B-PER, from other text."""
    return bool(schemes.parse(cell)[1] != cell)


def count_in(cell: str) -> int | None:
    """Return the number in a cell that numbers a sentence or a token."""
    return int(found[2]) if (found := NUMBERING.fullmatch(cell)) else None


def at_tabs(text: str) -> list[str]:
    """Split at runs of tabs, as in a file that is aligned by eye."""
    return [cell for part in text.split("\t") if (cell := part.strip(BLANKS))]


def at_each(separator: str, text: str) -> list[str]:
    """Split at each separator, so that a cell may be empty, or a space."""
    # A token that is just a quotation mark opens no quoted cell.
    quoted = separator != "\t" and '"' in text and not text.count('"') % 2
    if quoted and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    return [cell.strip(BLANKS) or cell[:1] for cell in cells]


def splitter(separator: str) -> Callable[[str], list[str]]:
    """Return the usual way to split at a separator."""
    return {" ": tokens_of, "\t": at_tabs}.get(separator) or partial(at_each, separator)


def unquoted(cell: str) -> str:
    """Remove the quotation marks around a cell."""
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def needed_quotes(cell: str) -> bool:
    """Tell a cell that a spreadsheet had to quote from a token within quotation marks."""
    return cell[:1] == '"' and bool(_NEEDED_QUOTES.fullmatch(cell))


def separators_of(texts: Sequence[str]) -> list[str]:
    """Return the separator of some lines of tokens, or it and the space if either would do.

    A separator must be on most lines. The space is its rival only if that too splits the lines
    into equal numbers of cells.
    """
    words = list(map(tokens_of, texts))
    for separator in "\t,;|":
        n_lines = sum(separator in text for text in texts)
        if n_lines < _MOST * len(texts):
            continue
        rows = list(map(splitter(separator), texts))
        if separator != "\t" and not (_is_regular(rows) and (n_lines > 1 or len(words[0]) == 1)):
            continue
        is_numbered = " " in (first := "".join(rows[0][:1])) and NUMBERING.fullmatch(first)
        if is_numbered or not _is_regular(words):  # "Sentence: 1" is one cell
            return [separator]
        if separator == "\t":
            return _tab_or_space(rows, words)
        return _mark_or_space(separator, rows, words)
    return [" "]


def _is_regular(rows: Sequence[list[str]]) -> bool:
    width = usual_width(rows)
    return width > 1 and sum(len(row) == width for row in rows) >= _MOST * len(rows)


def _end_in_spans(rows: list[list[str]]) -> bool:
    return all(is_span_label(row[-1]) for row in rows)


def _tab_or_space(rows: list[list[str]], words: list[list[str]]) -> list[str]:
    """Take the space if every line has some between its cells, unless they may be in labels."""
    if any(len(cells) == len(parts) for cells, parts in zip(rows, words, strict=True)):
        return ["\t"]
    if _end_in_spans(words) or any(" " not in row[-1] for row in rows):
        return [" "]
    return ["\t"] if _end_in_spans(rows) else ["\t", " "]


def _mark_or_space(mark: str, rows: list[list[str]], words: list[list[str]]) -> list[str]:
    """Take the space where the mark would leave one in each token, as in "inu N,common"."""
    spaced = [row for row in rows if any(len(tokens_of(cell)) > 1 for cell in row)]
    if 2 * len(spaced) < len(rows):  # the spaces only follow the marks
        return [mark]
    in_tokens = all(len(tokens_of(row[0])) > 1 for row in spaced)
    if not _end_in_spans(rows) and (in_tokens or mark == "|" or _end_in_spans(words)):
        return [" "]
    return [mark, " "]


def conll_text(sentences: Iterable[Iterable[Iterable[object]]]) -> str:
    """Write sentences with a line for each token, and tabs between its cells."""
    written = cache(_written)
    text = "".join(
        "".join(["\t".join(map(written, map(str, cells))) + "\n" for cells in rows]) + "\n"
        for rows in sentences
    )
    sample = [line for line in text.split("\n", SAMPLE)[:SAMPLE] if line.strip(BLANKS)]
    return text.replace(" ", escape(" ")) if sample and separators_of(sample) != ["\t"] else text


def _written(cell: str) -> str:
    text = escaped(cell)
    if text != " " and (text[:1] == " " or needed_quotes(text)):
        text = escape(text[0]) + text[1:]
    return text[:-1] + escape(" ") if text != " " and text[-1:] == " " else text
