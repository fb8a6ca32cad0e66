"""Finds the columns of a CoNLL file from the flags, or by matching them with those of training."""

from loglin_core.cli.data_files import Settings
from loglin_core.formats.cells import folded_name
from loglin_core.formats.conll_cells import NUMBERING
from loglin_core.formats.conll_columns import Columns, find_columns
from loglin_core.formats.conll_layout import Layout
from loglin_core.formats.grid import Key, parse_key
from loglin_core.support.stored import expect


def header_names(settings: Settings, labelled: bool) -> list[str]:
    """Return names that show a line to be the header."""
    if settings.positions and settings.names:
        return [str(settings.names[k]) for k in _training_columns(settings).token]
    label, columns, sentence = _flagged(settings)
    keys = [label if labelled else None, sentence, *(columns or ())]
    return [key for key in keys if isinstance(key, str)]


def columns_for(layout: Layout, settings: Settings, labelled: bool) -> Columns:
    """Return a file's columns. Unless it must be `labelled`, it may lack the label's.

    The first labelled file is the training file, and its columns are recorded in `settings`.
    """
    if settings.width is not None:
        trained = _training_columns(settings)
        by_name = _by_name(layout, trained, settings.names or [], labelled)
        return by_name or _by_order(layout, trained, settings, labelled)
    label, columns, sentence = _flagged(settings)
    label = -1 if labelled and label is None else label
    found = find_columns(layout, None if settings.unlabelled else label, columns, sentence)
    if labelled:
        settings.width, settings.positions = layout.width, list(found)
        settings.names = layout.names
        # Words that are numbers must not be taken for a counter in a later file.
        if len(found.token) == layout.width - 1 > 0 and _is_numbering(layout, found.token[0]):
            settings.columns = settings.columns or ",".join(map(str, found.token))
    return found


def _flagged(settings: Settings) -> tuple[Key | None, list[Key] | None, Key | None]:
    label, columns, sentence = settings.label, settings.columns, settings.sentence
    return (
        None if label is None else parse_key(label),
        None if columns is None else list(map(parse_key, columns.split(","))),
        None if sentence is None else parse_key(sentence),
    )


def _training_columns(settings: Settings) -> Columns:
    width, label = settings.width or 0, parse_key(settings.label or "-1")
    expect(0 < width < 2**20, "settings in the model file")
    if settings.positions is None and isinstance(label, int):  # version 1: all but the label
        return Columns([k for k in range(width) if k != label % width], label % width, [], [])
    found = Columns(*settings.positions or ())
    positions = [*found.token, found.label, *found.sentence_ids, *found.counters]
    fits = all(isinstance(k, int) and 0 <= k < width for k in positions)
    expect(fits and len(settings.names or ()) in (0, width), "settings in the model file")
    return found


def _by_name(layout: Layout, trained: Columns, names: list[str], labelled: bool) -> Columns | None:
    """Match the columns by the two headers, if this one has the names that are needed."""
    header = [folded_name(name) for name in layout.names]
    shared = {k: name for k, name in enumerate(names) if header.count(folded_name(name)) == 1}
    label = None if trained.label is None else shared.get(trained.label)
    if not shared.keys() >= set(trained.token) or (labelled and label is None):
        return None
    found = find_columns(layout, label, [shared[k] for k in trained.token])
    ids = {layout.position(shared[k]) for k in trained.sentence_ids if k in shared}
    return found._replace(sentence_ids=sorted({*found.sentence_ids, *ids}))


def _by_order(layout: Layout, trained: Columns, settings: Settings, labelled: bool) -> Columns:
    """Match the columns by their order. Either file may have counters that the other lacks."""
    in_place = trained if layout.width == settings.width else None
    if layout.width + 1 == settings.width and not labelled:
        in_place = trained.without_label()
    if in_place and (settings.positions is None or settings.columns or settings.sentence):
        return in_place  # the user chose them
    found = find_columns(layout, None)  # whose token is all that is not a counter
    if in_place and set(in_place.token) <= set(found.token):
        counters = set(found.token) - {*in_place.token, in_place.label}
        if all(_is_numbering(layout, k) for k in counters):
            return in_place._replace(sentence_ids=found.sentence_ids, counters=found.counters)
    n_extra = len(found.token) - len(trained.token)  # 1 is the label
    if n_extra == 1 and layout.names:
        return find_columns(layout, -1)
    if n_extra == 1 or (n_extra == 0 and not labelled and not layout.names):
        before = sorted(k for k in [*trained.token, *[trained.label] * n_extra] if k is not None)
        now = dict[int | None, int](zip(before, found.token, strict=True))
        return found._replace(token=[now[k] for k in trained.token], label=now.get(trained.label))
    if n_extra <= 0 and not labelled:
        return found
    if in_place:  # its words only happen to look like a counter
        return in_place
    hint = ", with its labels" if labelled else "; for a sentence a line, use --format text"
    cause = f"found {layout.width} columns, but the training file had {settings.width}{hint}"
    raise layout.error(cause)


def _is_numbering(layout: Layout, k: int) -> bool:
    return all(map(NUMBERING.fullmatch, layout.column(k)))
