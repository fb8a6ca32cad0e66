"""Splits the lines of a CoNLL file into cells, and writes cells that split back as they were."""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from loglin_core.support import schemes
from loglin_core.support.lines import BLANKS, tokens_of
from loglin_core.support.regex import deferred
from loglin_core.support.text import escape, escaped

Split = Callable[[str], list[str]]
SEPARATORS = ("\t", ",", ";", "|", " ")
SAMPLE = 500  # lines that settle how a file is read
# A cell that numbers a sentence or a token, such as 7, "Sentence: 7" or WebAnno's 2-7.
NUMBERING = deferred(
    r"(?i:(s|sent(?:ence)?|doc(?:ument)?)[ :_#-]*|[0-9]{1,9}-)?([0-9]{1,18})(?:\.0?)?"
)
# Spreadsheets quote the cells of a tab-separated file that hold a quotation mark or a comma.
_NEEDED_QUOTES = deferred(r'"[^",]*(?:""|,)(?:[^"]|"")*"')
_BLANK = deferred(f"[{BLANKS}]")
_MOST = 0.8  # of the lines, which leaves room for titles and slips


def is_span_label(cell: str) -> bool:
    """Tell O, and labels such as B-PER, from other text."""
    return bool(schemes.parse(cell)[1] != cell)


def count_in(cell: str) -> int | None:
    """Return the number in a cell that numbers a sentence or a token."""
    return int(found[2]) if (found := NUMBERING.fullmatch(cell)) else None


def at_tabs(text: str) -> list[str]:
    """Split at runs of tabs, as in a file that is aligned by eye."""
    return [cell for each in text.split("\t") if (cell := each.strip(BLANKS))]


def at_each(separator: str, text: str) -> list[str]:
    """Split at each separator, so that a cell may be empty, or a space."""
    # A token that is just a quotation mark opens no quoted cell.
    quoted = separator != "\t" and '"' in text and not text.count('"') % 2
    if quoted and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    return [cell.strip(BLANKS) or cell[:1] for cell in cells]


def splitter(separator: str) -> Split:
    """Return the usual way to split at a separator."""
    return {" ": tokens_of, "\t": at_tabs}.get(separator) or partial(at_each, separator)


def unquoted(cell: str) -> str:
    """Remove the quotation marks around a cell."""
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def needed_quotes(cell: str) -> bool:
    """Tell a cell that a spreadsheet had to quote from a token within quotation marks."""
    return cell[:1] == '"' and bool(_NEEDED_QUOTES.fullmatch(cell))


def usual_width(rows: Sequence[list[str]]) -> tuple[int, bool]:
    """Return the commonest number of cells, and whether most rows have it."""
    width, n = Counter(map(len, reversed(rows))).most_common(1)[0]
    return width, n >= _MOST * len(rows)


def is_regular(texts: Sequence[str]) -> bool:
    """Tell whether spaces and tabs split all lines into the same number of cells."""
    return len({len(tokens_of(text)) for text in texts}) == 1


def separators_of(texts: Sequence[str]) -> list[str]:
    """Return the separator of some lines of tokens, or two if either would do."""
    words = list(map(tokens_of, texts))
    n_words, regular = usual_width(words)
    regular &= n_words > 1
    if sum("\t" in text for text in texts) >= _MOST * len(texts):
        rows = list(map(at_tabs, texts))
        if not regular or any(len(a) == len(b) for a, b in zip(words, rows, strict=True)):
            return ["\t"]
        if all(NUMBERING.fullmatch(row[0]) and " " in row[0] for row in rows):
            return ["\t"]
        # Every line has spaces too. They separate columns, unless they may be in the labels.
        if all(is_span_label(row[-1]) for row in words) or any(" " not in row[-1] for row in rows):
            return [" "]
        return ["\t"] if all(is_span_label(row[-1]) for row in rows) else ["\t", " "]
    for separator in ",;|":
        if sum(separator in text for text in texts) < max(_MOST * len(texts), 1 + (n_words > 1)):
            continue
        rows = [at_each(separator, text) for text in texts]
        width, is_usual = usual_width(rows)
        if width < 2 or not is_usual:
            continue
        spaced = [row for row in rows if any(_BLANK.search(cell.strip()) for cell in row)]
        is_numbered = " " in rows[0][0] and NUMBERING.fullmatch(rows[0][0])  # as "Sentence: 1"
        if not regular or 2 * len(spaced) < len(rows) or is_numbered:
            return [separator]
        # Both split every line alike. Where each token would hold a space, as "inu N" in
        # "inu N,common", the spaces separate.
        in_tokens = all(_BLANK.search(row[0]) for row in spaced)
        if all(is_span_label(row[-1]) for row in words) and not is_span_label(rows[0][-1]):
            break
        if (in_tokens or separator == "|") and not all(is_span_label(row[-1]) for row in rows):
            break
        return [separator, " "]
    return [" "]


def conll_text(sentences: Sequence[Sequence[Sequence[object]]]) -> str:
    """Write sentences with a line for each token, and tabs between its cells."""
    written: dict[str, str] = {}

    def line(cells: Sequence[object]) -> str:
        texts = list(map(str, cells))
        for text in texts:
            if text not in written:
                written[text] = _written(text)
        return "\t".join(map(written.__getitem__, texts)) + "\n"

    text = "".join("".join(map(line, rows)) + "\n" for rows in sentences)
    sample = [each for each in text.split("\n", SAMPLE)[:SAMPLE] if each.strip(BLANKS)]
    return text.replace(" ", escape(" ")) if sample and separators_of(sample) != ["\t"] else text


def _written(cell: str) -> str:
    text = escaped(cell)
    if text != " " and (text[:1] == " " or needed_quotes(text)):
        text = escape(text[0]) + text[1:]
    return text[:-1] + escape(" ") if text != " " and text[-1:] == " " else text
