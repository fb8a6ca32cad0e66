"""A model's contents as dicts and as text. Pickles know this module by its name."""

from collections.abc import Iterator

import numpy as np

from loglin_core.formats.crfsuite_binary import Contents, Header


class ParsedDump:
    """What `Tagger.info` returns. Weights are rounded to six decimals, as in CRFsuite's dumps.

    Attributes
    ----------
    header : dict
        The fields of the file's header, as strings.
    labels, attributes : dict
        For each name its number, as a string.
    transitions, state_features : dict
        The weights, keyed (from, to) and (attribute, label).
    """

    def __init__(self) -> None:
        self.header: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.attributes: dict[str, str] = {}
        self.transitions: dict[tuple[str, str], float] = {}
        self.state_features: dict[tuple[str, str], float] = {}


def describe(header: Header, contents: Contents) -> ParsedDump:
    """Return a model's header, names and weights as dicts."""
    dump = ParsedDump()
    for name, value in header._asdict().items():
        text = f"0x{value:X}" if name.startswith("off_") else str(value)
        dump.header[name] = value.decode() if isinstance(value, bytes) else text
    dump.labels = {name: str(k) for k, name in enumerate(contents.labels)}
    dump.attributes = {name: str(k) for k, name in enumerate(contents.attributes)}
    names, n = np.array([*dump.attributes, *dump.labels], object), len(dump.attributes)
    rows, labels = np.divmod(contents.keys, len(dump.labels))
    for table, chosen in ((dump.state_features, rows < n), (dump.transitions, rows >= n)):
        keys = zip(names[rows[chosen]], names[n + labels[chosen]], strict=True)
        table.update(zip(keys, contents.weights[chosen].round(6).tolist(), strict=True))
    return dump


def text_of(dump: ParsedDump) -> Iterator[str]:
    """Yield the lines that ``crfsuite dump`` writes."""
    sections = {
        "FILEHEADER": (f"{name}: {value}" for name, value in dump.header.items()),
        "LABELS": (f"{k:>5}: {name}" for name, k in dump.labels.items()),
        "ATTRIBUTES": (f"{k:>5}: {name}" for name, k in dump.attributes.items()),
        "TRANSITIONS": (f"(1) {a} --> {b}: {w:f}" for (a, b), w in dump.transitions.items()),
        "STATE_FEATURES": (f"(0) {a} --> {b}: {w:f}" for (a, b), w in dump.state_features.items()),
    }
    for title, lines in sections.items():
        yield f"{title} = {{\n"
        yield from (f"  {line}\n" for line in lines)
        yield "}\n\n"
