"""Matches the columns of a CoNLL file with the flags, and with those of the training file.

Training records its file's `width`, the `names` in its header, and the `positions` of `Columns`.
"""

from loglin_core.cli.inputs import Settings, key_of
from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import NUMBERING
from loglin_core.formats.conll_columns import Columns, Key, choose, first_line, position
from loglin_core.formats.conll_layout import Layout
from loglin_core.support.lines import problem
from loglin_core.support.stored import expect


def names_in(settings: Settings, labelled: bool) -> list[str]:
    """Return names that show a line to be the header."""
    if "positions" in settings and (names := settings.get("names")):
        return [str(names[k]) for k in _trained(settings).kept]
    label, columns, sentence = _keys(settings)
    keys = [label if labelled else None, sentence, *(columns or ())]
    return [key for key in keys if isinstance(key, str)]


def columns_of(layout: Layout, settings: Settings, labelled: bool) -> Columns:
    """Return a file's columns. Unless it must be `labelled`, it may lack the label's."""
    label, columns, sentence = _keys(settings)
    if "width" not in settings:
        label = -1 if labelled and label is None else label
        found = choose(layout, None if settings.get("unlabelled") else label, columns, sentence)
        if labelled:
            settings |= {"width": layout.width, "positions": list(found)}
            settings["names"] = layout.header or []
            words = [cells[k] for _, cells in layout.sample if cells for k in found.kept[:1]]
            # Words that are numbers must not be taken for a counter in a later file.
            if len(found.kept) == layout.width - 1 and all(map(NUMBERING.fullmatch, words)):
                settings.setdefault("columns", ",".join(map(str, found.kept)))
        return found
    trained, width = _trained(settings), settings["width"]
    assert trained.label is not None
    if named := _by_name(layout, trained, settings.get("names") or [], labelled):
        return named
    by_place = None
    if layout.width == width or (layout.width == width - 1 and not labelled):
        by_place = trained if layout.width == width else _without_label(trained, trained.label)
        if "positions" not in settings or columns is not None or sentence is not None:
            return by_place
    own = choose(layout, None)
    if by_place and _has_same_numbering(layout, by_place, own):
        return by_place._replace(sentence=own.sentence, counters=own.counters)
    n = len(trained.kept)
    if len(own.kept) == n + 1 and layout.header:
        return choose(layout, -1)
    if len(own.kept) == n + 1 or (len(own.kept) == n and not labelled and not layout.header):
        had = sorted([*trained.kept, *[trained.label] * (len(own.kept) - n)])
        now = dict(zip(had, own.kept, strict=True))
        return own._replace(kept=[now[k] for k in trained.kept], label=now.get(trained.label))
    if len(own.kept) <= n and not labelled:
        return own
    if by_place:  # its words only happen to look like a counter
        return by_place
    cause = f"found {layout.width} columns, but the training file had {width}"
    hint = ", with its labels" if labelled else "; for a sentence a line, use --format text"
    raise problem(layout.path, first_line(layout), cause + hint)


def _keys(settings: Settings) -> tuple[Key | None, list[Key] | None, Key | None]:
    label, columns, sentence = map(settings.get, ("label", "columns", "sentence"))
    return (
        None if label is None else key_of(label),
        None if columns is None else list(map(key_of, columns.split(","))),
        None if sentence is None else key_of(sentence),
    )


def _trained(settings: Settings) -> Columns:
    """Return the training file's columns. Version 1 files had all but the label in their tokens."""
    width, label = settings.get("width", 0), key_of(settings.get("label", "-1"))
    expect(0 < width < 2**20, "settings in the model file")
    if "positions" not in settings and isinstance(label, int):
        return Columns([k for k in range(width) if k != label % width], label % width, [], [])
    found = Columns(*settings.get("positions", ()))
    places = [*found.kept, found.label, *found.sentence, *found.counters]
    is_sound = all(isinstance(k, int) and 0 <= k < width for k in places)
    expect(is_sound and len(settings.get("names", ())) in (0, width), "settings in the model file")
    return found


def _by_name(layout: Layout, trained: Columns, names: list[str], labelled: bool) -> Columns | None:
    """Match columns by the two headers, if this one has the names that are needed."""
    header = [folded_name(name) for name in layout.header or ()]
    present = {k: name for k, name in enumerate(names) if header.count(folded_name(name)) == 1}
    if not present.keys() >= {*trained.kept, *[trained.label] * labelled}:
        return None
    label = None if trained.label is None else present.get(trained.label)
    found = choose(layout, label, [present[k] for k in trained.kept])
    sentence = {position(layout, present[k]) for k in trained.sentence if k in present}
    return found._replace(sentence=sorted({*found.sentence, *sentence}))


def _without_label(columns: Columns, label: int) -> Columns:
    kept, sentence, counters = (
        [k - (k > label) for k in each]
        for each in (columns.kept, columns.sentence, columns.counters)
    )
    return Columns(kept, None, sentence, counters)


def _has_same_numbering(layout: Layout, trained: Columns, own: Columns) -> bool:
    """Tell whether the columns that only counted in training do so here, and no others."""
    rows = [cells for _, cells in layout.sample if cells]
    counted = set(range(layout.width)) - {*trained.kept, trained.label}
    if not set(trained.kept) <= set(own.kept):
        return False
    return all(
        k not in own.kept or all(NUMBERING.fullmatch(row[k]) for row in rows) for k in counted
    )
