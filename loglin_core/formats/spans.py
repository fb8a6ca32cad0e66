"""Texts with labelled spans, as doccano, Label Studio and Prodigy export them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from loglin_core.formats.json_records import json_records
from loglin_core.support import checks
from loglin_core.support.lines import Source, problem, source_name, warn_at
from loglin_core.support.regex import deferred
from loglin_core.support.spans import Labelled, checked_spans
from loglin_core.support.stored import Record

OFFSETS = ("characters", "utf-16")
_SPAN_FIELDS = ("spans", "label", "labels", "entities", "ents", "annotations")
_TOOLS_FIELD = deferred("_.*|id|answer|annotator|created_at|updated_at")
# Start, end, label, and the text that the export quotes or None. `checked_spans` checks the types.
_Marked = tuple[int, int, object, object]


class _Annotated(NamedTuple):
    line: int
    name: str  # of the record, for messages
    text: str
    spans: list[_Marked]


def read_spans(
    path: Source, text: str | None = None, offsets: str | None = None, encoding: str = "utf-8-sig"
) -> tuple[list[str], list[list[Labelled]]]:
    """Read doccano's JSONL, Label Studio's JSON or JSON-MIN, or Prodigy's JSONL.

    Records that were rejected, ignored, cancelled or never annotated are left out, with a warning.

    Parameters
    ----------
    path : path
    text : str, optional
        The field that holds the text, if that is not "text" and does not show.
    offsets : {"characters", "utf-16"}, optional
        What the file's offsets count. Tools that run in a browser may count an emoji as two. It is
        needed only where the quoted texts and the ends of words do not show that.
    encoding : str

    Returns
    -------
    texts : list of str
    spans : list of list of (start, end, label)
        The offsets count the characters of Python's strings.

    Raises
    ------
    ValueError
        If a span overlaps another, lies outside its text, or is not the text that it quotes.
    """
    return read_all(path, text, offsets, encoding)[:2]


def read_all(
    path: Source, key: str | None, offsets: str | None, encoding: str
) -> tuple[list[str], list[list[Labelled]], list[int]]:
    """Also return the line on which each record starts."""
    records, skipped = [], []
    for k, (line, record) in enumerate(json_records(path, encoding), 1):
        name = f"record {k}" + (f" (id {record['id']!r:.40})" if "id" in record else "")
        try:
            if (spans := _marked(record, key)) is None:
                skipped.append(line)
            else:
                records.append(_Annotated(line, name, text_of(record, key), spans))
        except ValueError as error:
            raise problem(path, line, f"{name}: {error}") from None
        except (TypeError, LookupError, AttributeError):
            cause = "its spans are not laid out as doccano, Label Studio or Prodigy writes them"
            raise problem(path, line, f"{name}: {cause}") from None
    if not any(record.spans for record in records):
        raise ValueError(f"{source_name(path)} holds no accepted record with a labelled span")
    if skipped:
        cause = f"{len(skipped):,} record(s) were rejected, skipped or never annotated"
        warn_at(path, skipped[0], f"{cause}, and are left out; this is the first")
    unit = _unit(path, records) if offsets is None else checks.choice(offsets, "offsets", OFFSETS)
    checked = []
    for each in records:
        try:
            checked.append(_in_characters(each, unit))
        except (TypeError, ValueError) as error:
            raise problem(path, each.line, f"{each.name}: {error}") from None
    return [record.text for record in records], checked, [record.line for record in records]


def text_of(record: Record, key: str | None) -> str:
    """Return a record's text. Label Studio keeps it under "data", by a name of the user's."""
    fields = record["data"] if _is_task(record, key) else record
    names = [name for name, value in fields.items() if isinstance(value, str)]
    # A lone string is the text, unless it is the tool's own or the record's "text" is null.
    is_lone = len(names) == 1 and "text" not in fields and not _TOOLS_FIELD.fullmatch(names[0])
    wanted = [key] if key else ["text", "data", *names[:is_lone]]
    for name in wanted:
        for found in sorted(names, key=lambda other: other != name):
            if found.lower() == name.lower():
                return str(fields[found])
    advice = f"; set `text` to one of {names!r:.200}" if names else ""
    raise ValueError(f"it has no text named {wanted[0]!r}{advice}")


def _is_task(record: Record, key: str | None) -> bool:
    """Tell a task of Label Studio from a record that has its own text, and other data beside it."""
    if not isinstance(record.get("data"), dict):
        return False
    return (key or "text").lower() not in map(str.lower, record)


def _is_declined(item: Record) -> bool:
    """Tell whether Prodigy's user turned down a record or a span. Other answers are the data's."""
    return str(item.get("answer")).strip().lower() in ("reject", "ignore")


def _marked(record: Record, key: str | None) -> list[_Marked] | None:
    """Return a record's spans, or None if it is not to be used."""
    if _is_declined(record):
        return None
    if _is_task(record, key):
        return _of_task(record.get("annotations", record.get("completions")) or [])
    if "annotation_id" in record and not record["annotation_id"]:
        return None
    found, versions = [], dict[str, set[tuple[object, ...]]]()
    first_tag = None  # several Labels tags together make one version
    for name, value in record.items():
        is_usual = name.lower() in _SPAN_FIELDS
        if isinstance(value, list) and value:
            # In Label Studio's JSON-MIN, the name is that of the user's Labels tag.
            is_min = isinstance(value[0], dict) and {"start", "labels"} <= value[0].keys()
            if is_min or (is_usual and not isinstance(value[0], str)):
                spans = [span for each in value for span in _of_span(each)]
                found += spans
                first_tag = first_tag or (name if is_min else None)
                if spans:
                    owner = first_tag if first_tag and is_min else name
                    versions.setdefault(owner, set()).update(span[:3] for span in spans)
    if any(version != next(iter(versions.values())) for version in versions.values()):
        raise ValueError(f"its fields {list(versions)} hold different spans; keep one of them")
    return found


def _of_task(annotations: list[Record]) -> list[_Marked] | None:
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    done = [each for each in done if each.get("ground_truth")] or done
    results = [list(filter(_marks_span, each["result"])) for each in done]
    for each in done:
        _refuse_unlabelled_regions(each["result"])
    if len({result.get("to_name") for result in sum(results, [])}) > 1:  # noqa: RUF017
        raise ValueError("its spans lie in several texts, but one is needed")
    versions = [[span for r in each for span in _of_span(r["value"])] for each in results]
    if len({frozenset(span[:3] for span in version) for version in versions}) > 1:
        raise ValueError("its annotations differ; mark one as the ground truth, or delete the rest")
    return versions[0] if versions else None


def _refuse_unlabelled_regions(results: list[Record]) -> None:
    """Refuse a region that has only a taxonomy, a choice or the like, and so would be lost."""
    regions: dict[tuple[int, int], list[Record]] = {}
    for result in results:
        if {"start", "end"} <= set(value := result.get("value") or {}):
            regions.setdefault((value["start"], value["end"]), []).append(result)
    for region, marks in regions.items():
        if not any(map(_marks_span, marks)):
            raise ValueError(
                f"the region {region!r:.40} is of the type {marks[0].get('type')!r:.40}, but only "
                "those of a Labels tag can be read"
            )


def _marks_span(result: Record) -> bool:
    return result.get("type") == "labels" or {"start", "labels"} <= set(result.get("value") or ())


def _of_span(span: "Record | list[int]") -> Iterator[_Marked]:
    if isinstance(span, list):
        yield span[0], span[1], _label(span[2]), span[3] if len(span) > 3 else None
    elif not _is_declined(span):
        start, end = (span[k] if k in span else span[f"{k}_offset"] for k in ("start", "end"))
        for label in span["labels"] if "labels" in span else [span["label"]]:
            yield start, end, _label(label), span.get("text")


def _label(label: object) -> object:
    return str(label) if type(label) is int else label  # doccano once exported their ids


def _in_characters(record: _Annotated, unit: str) -> list[Labelled]:
    text, spans = record.text, record.spans
    if unit == "utf-16" and _has_wide_characters(text):
        units = accumulate((1 + (character > "\uffff") for character in text), initial=0)
        places = {at: k for k, at in enumerate(units)}
        for span in spans:
            if span[0] not in places or span[1] not in places:
                raise ValueError(
                    f"the span {span[:3]!r:.60} lies outside its text, or cuts an emoji"
                )
        spans = [(places[span[0]], places[span[1]], *span[2:]) for span in spans]
    checked = checked_spans([span[:3] for span in spans], text)
    for start, end, label, quoted in spans:
        # Label Studio writes a line break within a quotation as a backslash and an n.
        if quoted not in (None, found := text[start:end], found.replace("\n", "\\n")):
            raise ValueError(
                f"the span {(start, end, label)!r:.60} quotes {quoted!r:.60}, but the text has "
                f"{found!r:.60} there"
            )
    return checked


def _has_wide_characters(text: str) -> bool:
    return not text.isascii() and max(text) > "\uffff"


def _unit(path: Source, records: list[_Annotated]) -> str:
    """Tell what the offsets count, by the records in which that makes a difference."""
    costs, first = dict.fromkeys(OFFSETS, (0, 0)), None
    for record in records:
        if not _has_wide_characters(record.text):
            continue
        readings = {unit: _attempt(record, unit) for unit in OFFSETS}
        if readings["characters"] != readings["utf-16"]:
            first = first or record
            for unit, spans in readings.items():
                n_ragged = sum(_is_ragged(record.text, *span[:2]) for span in spans or ())
                costs[unit] = costs[unit][0] + (spans is None), costs[unit][1] + n_ragged
    best, other = sorted(OFFSETS, key=costs.__getitem__)
    is_clear = costs[best][0] < costs[other][0] or 2 * costs[best][1] < costs[other][1]
    if first is not None and not is_clear:
        cause = "its offsets may count an emoji as one or as two; set `offsets` to 'characters' or"
        raise problem(path, first.line, f"{first.name}: {cause} 'utf-16'")
    return best


def _attempt(record: _Annotated, unit: str) -> list[Labelled] | None:
    try:
        return _in_characters(record, unit)
    except (TypeError, ValueError):
        return None


def _is_ragged(text: str, start: int, end: int) -> bool:
    """Tell whether a span cuts a word, or starts or ends in a space."""
    pairs = (text[at - 1 : at + 1] for at in (start, end) if 0 < at < len(text))
    return text[start].isspace() or text[end - 1].isspace() or any(map(str.isalnum, pairs))
