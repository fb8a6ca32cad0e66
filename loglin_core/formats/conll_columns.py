"""Which columns of a CoNLL file make a token, which is its label, and which only count."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from operator import ne
from typing import NamedTuple

from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import NUMBERING, count_in, is_span_label
from loglin_core.formats.conll_layout import LABEL_HEAD, SENTENCE_HEAD, WORD_HEAD, Layout
from loglin_core.support import checks
from loglin_core.support.lines import problem
from loglin_core.support.regex import deferred

Key = int | str
_ID_HEAD = deferred(
    r"((token|word|row|doc|document|file|paragraph) ?)?(id|idx|index|no|nr|num|number|#)"
    r"|doc|document|position|unnamed: 0|"
)
_NOT_A_WORD = deferred("[0-9]+[-.][0-9]+")


class Columns(NamedTuple):
    """The positions of a file's columns, by what they hold."""

    kept: list[int]
    label: int | None
    sentence: list[int]  # a new value in one of these starts a sentence
    counters: list[int]  # as does a number that is no greater than the last


def choose(
    layout: Layout,
    label: Key | None,
    columns: Sequence[Key] | None = None,
    sentence: Key | None = None,
) -> Columns:
    """Find the columns that are named, and the others by the header or by their values."""
    names = [folded_name(name) for name in layout.header or ()]
    word = next((k for k, name in enumerate(names) if WORD_HEAD.fullmatch(name)), None)
    target = None if label is None else position(layout, label)
    if label == -1 and names:
        target = _last_label(layout, names, word)
    elif label == -1 and _has_spans(layout, 0) and not _has_spans(layout, -1):
        cause = "the labels seem to be in the first column, not the last; set `label` to a number"
        raise problem(layout.path, first_line(layout), f"{cause} from 0")
    given = None if columns is None else [position(layout, key) for key in columns]
    numbered = [] if sentence is None else [position(layout, sentence)]
    if target in numbered or target in (given or ()):
        cause = f"column {target} is the label, so it cannot be in `columns` or `sentence` too"
        raise problem(layout.path, first_line(layout), f"{cause}; set `label`")
    if given is None:
        _refuse_conllu(layout, label)

    others = [k for k in range(layout.width) if k != target and k not in numbered]
    kept, found, counters = list[int](), list[int](), list[int]()
    for k in others:
        name = names[k] if names and word is not None else None
        leads = k < word if word is not None else not kept
        # Before the words, tweet_id numbers something; after them, pos_id is more likely a feature.
        is_named = name is not None and bool(
            _ID_HEAD.fullmatch(name) or (leads and name.endswith(" id"))
        )
        has_words = (is_named or leads) and _has_words(layout, [j for j in others if j > k])
        if name is not None and SENTENCE_HEAD.fullmatch(name) and k not in (given or ()):
            found.append(k)
        elif k in (given or ()) or not (is_named or has_words):
            kept.append(k)
        elif _numbers_sentences(layout, k, is_named):
            found += [k] * _marks_sentences(layout, k, ne)
        elif _counts_tokens(layout, k):
            counters += [k] * _marks_sentences(layout, k, _starts_again)
        elif not (is_named or _names_documents(layout, k)):
            kept.append(k)
    kept.sort(key=lambda k: k != word)  # templates and HMMs take the first column for the word
    if sentence is not None:
        return Columns(given or kept, target, numbered, [])
    return Columns(given or kept, target, found, [] if found else counters[-1:])


def position(layout: Layout, key: Key) -> int:
    """Return the position of a column that is given by name or by number."""
    if not isinstance(key, str):
        if not -layout.width <= checks.count(key, "a column", -(2**31)) < layout.width:
            cause = f"there are {layout.width} columns, so none is number {key}"
            raise problem(layout.path, first_line(layout), cause)
        return int(key) % layout.width
    header = layout.header or []
    found = [k for k, name in enumerate(header) if name == key]
    found = found or [k for k, name in enumerate(header) if folded_name(name) == folded_name(key)]
    if len(found) != 1:
        cause = f"{'more than one' if found else 'no'} column is named {key!r}"
        raise problem(layout.path, first_line(layout), f"{cause}; give its number from 0")
    return found[0]


def first_line(layout: Layout) -> int:
    """Return the line of the first token."""
    return next((number for number, cells in layout.sample if cells), 1)


def n_breaks(layout: Layout) -> int:
    """Count the places in the first lines where blank lines stand between tokens."""
    return sum(filled for filled, _ in groupby(bool(cells) for _, cells in layout.sample)) - 1


def n_changes(layout: Layout, k: int, differ: Callable[[str, str], bool] = ne) -> int:
    """Count the places in the first lines where a column starts anew with no blank line before."""
    pairs = pairwise(cells for _, cells in layout.sample)
    return sum(bool(a and b and b[k].strip()) and differ(a[k], b[k]) for a, b in pairs)


def _marks_sentences(layout: Layout, k: int, differ: Callable[[str, str], bool]) -> bool:
    """Tell whether a column of numbers says more than the blank lines do."""
    return n_breaks(layout) < 1 or n_changes(layout, k, differ) > 0


def _values(layout: Layout, k: int) -> list[str]:
    return [cells[k].strip() for _, cells in layout.sample if cells]


def _last_label(layout: Layout, names: list[str], word: int | None) -> int:
    """Return the last column, unless the header says that it holds no labels."""
    last, heads = len(names) - 1, [k for k, name in enumerate(names) if LABEL_HEAD.fullmatch(name)]
    if last in heads:
        return last
    plain = [k for k in heads if names[k] in ("label", "labels", "tag", "tags", "ner")]
    if last == word or SENTENCE_HEAD.fullmatch(names[last]) or _ID_HEAD.fullmatch(names[last]):
        if len(plain or heads) == 1:
            return (plain or heads)[0]
    elif not plain:
        return last
    cause = f"the last of the columns {layout.header!r:.200} does not seem to hold the labels"
    raise problem(layout.path, first_line(layout), f"{cause}; set `label`")


def _has_spans(layout: Layout, k: int) -> bool:
    values = set(_values(layout, k))
    return (
        "O" in values and any(len(each) > 2 for each in values) and all(map(is_span_label, values))
    )


def _has_words(layout: Layout, columns: list[int]) -> bool:
    """Tell whether the columns after one of numbers have any text to serve as the words."""
    return any(any(c.isalpha() for cell in _values(layout, k) for c in cell) for k in columns)


def _numbers_sentences(layout: Layout, k: int, is_named: bool) -> bool:
    """Tell a column whose values each cover one run of lines. An empty cell continues a run."""
    values = _values(layout, k)
    if not values or not (is_named or NUMBERING.fullmatch(values[0])):
        return False
    runs = [value for value, _ in groupby(filter(None, values))]
    found = [NUMBERING.fullmatch(value) for value in runs]
    if not runs or len(set(runs)) < len(runs) or not (is_named or all(found)):
        return False
    is_worded = all(each and len(each[1] or "") > 1 for each in found)  # as "Sentence: 1" is
    stays = [b[k] in ("", a[k]) for (_, a), (_, b) in pairwise(layout.sample) if a and b]
    return is_worded or (any(stays) and (2 * sum(stays) >= len(stays) or "" in values))


def _counts_tokens(layout: Layout, k: int) -> bool:
    """Tell a column of whole numbers that rise, mostly by 1, except where they start again."""
    values = _values(layout, k)
    counts = {value: n for value in values if (n := count_in(value)) is not None}
    # Words such as s2 are no numbers, and ranges such as 1-2 do not mix with them.
    shapes = {re.sub("[0-9]+", "", value) for value in values}
    if len(counts) < len(set(values)) or len(shapes) != 1 or "".join(shapes).strip("-."):
        return False
    pairs = pairwise(cells for _, cells in layout.sample)
    steps = [(counts[a[k].strip()], counts[b[k].strip()]) for a, b in pairs if a and b]
    if not steps:
        return len(values) > 1 and max(counts.values()) <= 1
    rises, start = sum(after == before + 1 for before, after in steps), counts[values[0]]
    return 2 * rises >= len(steps) and all(b > a or b == start <= 1 for a, b in steps)


def _starts_again(before: str, after: str) -> bool:
    return (count_in(after) or 0) <= (count_in(before) or 0)


def _names_documents(layout: Layout, k: int) -> bool:
    """Tell a column that never changes within a sentence, before one that counts its tokens."""
    later = range(k + 1, min(k + 3, layout.width - 2))
    is_steady = n_breaks(layout) > 0 and not n_changes(layout, k)
    return is_steady and any(n_changes(layout, j) and _counts_tokens(layout, j) for j in later)


def _refuse_conllu(layout: Layout, label: Key | None) -> None:
    """Refuse CoNLL-U where its MISC field would be the label, or its ranges would be tokens."""
    ids = _values(layout, 0) if layout.width == 10 else []
    if ids and all(each.isdecimal() or _NOT_A_WORD.fullmatch(each) for each in ids):
        is_misc = label == -1 and all(c == "_" or "=" in c for c in _values(layout, -1))
        if is_misc or not all(map(str.isdecimal, ids)):
            cause = "this is CoNLL-U; use read_conllu, or --format conllu in the command"
            raise problem(layout.path, first_line(layout), cause)
