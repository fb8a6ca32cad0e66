"""Which columns of a CoNLL file make a token, which is its label, and which only count.

A column is left out of the tokens only if its name is that of an id, or if it stands before the
words and its values number the sentences, count the tokens or name the documents.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import NOT_A_WORD, NUMBERING, count_in, is_span_label
from loglin_core.formats.conll_layout import LABEL_NAME, SENTENCE_NAME, WORD_NAME, Layout
from loglin_core.formats.grid import Key, Row
from loglin_core.support.regex import deferred

_ID_NAME = deferred(
    r"((token|word|row|doc|document|file|paragraph) ?)?(id|idx|index|no|nr|num|number|#)"
    r"|doc|document|position|unnamed: 0|"
)


class Columns(NamedTuple):
    """The positions of a file's columns, by what they hold."""

    token: list[int]
    label: int | None
    sentence_ids: list[int]  # a new value in one of these starts a sentence
    counters: list[int]  # as does a number that is no greater than the last

    def tokens(self, rows: list[Row]) -> list[tuple[str, ...]]:
        """Return the tokens of a sentence."""
        return [tuple([cells[k] for k in self.token]) for _, cells in rows]

    def without_label(self) -> "Columns":
        """Return the positions in a file that lacks the label's column."""
        token, ids, counters = (
            [k - (self.label is not None and k > self.label) for k in positions]
            for positions in (self.token, self.sentence_ids, self.counters)
        )
        return Columns(token, None, ids, counters)


def find_columns(
    layout: Layout,
    label: Key | None,
    columns: Sequence[Key] | None = None,
    sentence: Key | None = None,
) -> Columns:
    """Find the columns that are stated, and the others by the header or by their values."""
    names = list(map(folded_name, layout.names))
    word = next((k for k, name in enumerate(names) if WORD_NAME.fullmatch(name)), None)
    target = None if label is None else layout.position(label)
    if label == -1:
        target = _default_label(layout, names, word)
    stated = [layout.position(key) for key in columns or ()]
    stated_ids = [] if sentence is None else [layout.position(sentence)]
    if target in (*stated, *stated_ids):
        cause = f"column {target} is the label, so it cannot be in `columns` or `sentence` too"
        raise layout.error(f"{cause}; set `label`")
    if not stated and _is_conllu(layout, label):
        raise layout.error("this is CoNLL-U; use read_conllu, or --format conllu in the command")

    others = [k for k in range(layout.width) if k != target and k not in stated_ids]
    token, ids, counters = list[int](), list[int](), list[int]()
    for k in others:
        name, leads = (None, not token) if word is None else (names[k], k < word)
        before_words = leads and any(_has_letters(layout, j) for j in others if j > k)
        # Before the words, tweet_id numbers something; after them, pos_id is more likely a feature.
        is_id = name is not None and bool(_ID_NAME.fullmatch(name))
        is_id |= leads and (name or "").endswith(" id")
        if name and SENTENCE_NAME.fullmatch(name) and k not in stated:
            ids.append(k)
        elif k in stated or not (is_id or before_words):
            token.append(k)
        elif _numbers_sentences(layout, k, is_id):
            # Numbers that say no more than the blank lines are not followed, which is faster.
            if n_changes(layout, k) or not layout.n_breaks:
                ids.append(k)
        elif _counts_tokens(layout, k):
            if any(b <= a for a, b in _counter_steps(layout, k)) or not layout.n_breaks:
                counters = [k]
        elif not (is_id or _names_documents(layout, k)):
            token.append(k)
    token.sort(key=lambda k: k != word)  # templates and HMMs take the first column for the word
    ids = stated_ids or ids
    return Columns(stated or token, target, ids, [] if ids else counters)


def n_changes(layout: Layout, k: int) -> int:
    """Count the places in the first lines where a column takes a new value with no blank line."""
    return sum(after not in ("", before) for before, after in layout.steps(k))


def _default_label(layout: Layout, names: list[str], word: int | None) -> int:
    """Return the last column, unless the header or the values say that the labels are elsewhere."""
    last = layout.width - 1
    if not names and _has_spans(layout, 0) and not _has_spans(layout, last):
        cause = "the labels seem to be in the first column, not the last"
        raise layout.error(f"{cause}; set `label` to a number from 0")
    if not names or LABEL_NAME.fullmatch(names[last]):
        return last
    likeliest = [k for k, n in enumerate(names) if n in ("label", "labels", "tag", "tags", "ner")]
    if last == word or SENTENCE_NAME.fullmatch(names[last]) or _ID_NAME.fullmatch(names[last]):
        found = likeliest or [k for k, name in enumerate(names) if LABEL_NAME.fullmatch(name)]
        if len(found) == 1:
            return found[0]
    elif not likeliest:
        return last
    cause = f"the last of the columns {layout.names!r:.200} does not seem to hold the labels"
    raise layout.error(f"{cause}; set `label`")


def _has_spans(layout: Layout, k: int) -> bool:
    values = set(layout.column(k))
    return "O" in values and max(map(len, values)) > 2 and all(map(is_span_label, values))


def _has_letters(layout: Layout, k: int) -> bool:
    return any(map(str.isalpha, "".join(layout.column(k))))


def _numbers_sentences(layout: Layout, k: int, is_id: bool) -> bool:
    """Tell a column whose values each cover one run of lines. An empty cell continues a run."""
    values = [cell.strip() for cell in layout.column(k)]
    runs = [value for value, _ in groupby(filter(None, values))]
    numbers = [NUMBERING.fullmatch(value) for value in runs]
    if not runs or len(set(runs)) < len(runs) or not (is_id or (values[0] and all(numbers))):
        return False
    if all(number and len(number[1] or "") > 1 for number in numbers):  # as "Sentence: 1"
        return True
    n_stays = (n_steps := len(layout.steps(k))) - n_changes(layout, k)
    return n_stays > 0 and (2 * n_stays >= n_steps or "" in values)


def _counter_steps(layout: Layout, k: int) -> list[tuple[int, int]]:
    return [(count_in(before) or 0, count_in(after) or 0) for before, after in layout.steps(k)]


def _counts_tokens(layout: Layout, k: int) -> bool:
    """Tell a column of whole numbers that rise, mostly by 1, except where they start again."""
    values = layout.column(k)
    if not values or not all(map(NUMBERING.fullmatch, values)):
        return False
    # Words such as s2 are no numbers, and ranges such as 1-2 do not mix with them.
    shapes = {re.sub("[0-9]+", "", value) for value in values}
    if len(shapes) > 1 or shapes.pop().strip("-."):
        return False
    if not (steps := _counter_steps(layout, k)):  # every sentence has one token
        return len(values) > 1 and set(map(count_in, values)) <= {0, 1}
    n_rises, start = sum(after == before + 1 for before, after in steps), count_in(values[0]) or 0
    return 2 * n_rises >= len(steps) and all(b > a or b == start <= 1 for a, b in steps)


def _names_documents(layout: Layout, k: int) -> bool:
    """Tell a column that never changes within a sentence, before one that counts its tokens."""
    later = range(k + 1, min(k + 3, layout.width - 2))
    is_steady = layout.n_breaks > 0 and not n_changes(layout, k)
    return is_steady and any(n_changes(layout, j) and _counts_tokens(layout, j) for j in later)


def _is_conllu(layout: Layout, label: Key | None) -> bool:
    """Tell CoNLL-U where its MISC field would be the label, or its ranges would be tokens."""
    ids = layout.column(0) if layout.width == 10 else []
    ranges = [cell for cell in ids if not cell.isdecimal()]
    if not ids or not all(map(NOT_A_WORD.fullmatch, ranges)):
        return False
    return bool(ranges) or (label == -1 and all(c == "_" or "=" in c for c in layout.column(-1)))
