"""JSON files of texts and their spans, for a SpanExtractor. Output is JSONL."""

from collections.abc import Iterable, Iterator

import loglin_core as ll
from loglin_core.cli.data_files import DataFile, Examples, Scores, unused_name
from loglin_core.formats import spans
from loglin_core.formats.cells import look_alikes
from loglin_core.formats.json_records import json_line, json_records
from loglin_core.support.lines import warn_at
from loglin_core.support.stored import Record

_BATCH = 200  # texts at a time


def span_scores(model: ll.SpanExtractor, examples: Examples) -> Scores:
    """Return what `evaluate` reports of an extractor."""
    report = model.report(examples.X, examples.y)
    return {
        **{f"span_{k}": report.micro[k] for k in ("precision", "recall", "f1")},
        "spans": report,
    }


def _with_spans(
    model: ll.SpanExtractor, batches: Iterable[list[tuple[Record, str]]]
) -> Iterator[str]:
    for batch in batches:
        lines = []
        for (record, text), found in zip(batch, model.predict([t for _, t in batch]), strict=True):
            listed = [
                {"start": start, "end": end, "label": label, "text": text[start:end]}
                | {"probability": round(share, 4) if share == share else None}
                for start, end, label, share in found
            ]
            if record.get("spans") is not None:
                record[unused_name("earlier_spans", record)] = record["spans"]
            lines.append(json_line(record | {"spans": listed}))
        yield "".join(lines)


class Annotations(DataFile[ll.SpanExtractor]):
    """An export of doccano, Label Studio or Prodigy. Output is each record, with its "spans"."""

    flags = ("text", "offsets")

    def read(self) -> Examples:
        settings = self.settings
        texts, y, lines = spans.read_all(
            self.source, settings.text, settings.offsets, self.encoding
        )
        first_lines = {
            str(span[2]): line
            for line, marked in zip(lines[::-1], y[::-1], strict=True)
            for span in marked
        }
        for label, other in list(look_alikes(first_lines))[:1]:
            warn_at(
                self.source, first_lines[label], f"{label!r:.60} and {other!r:.60} stay two labels"
            )
        return Examples(texts, y, [[line] for line in lines])

    def predictions(self, model: ll.SpanExtractor) -> Iterator[str]:
        return _with_spans(model, self.batches(self.texts(), _BATCH))

    def scores(self, model: ll.SpanExtractor, examples: Examples) -> Scores:
        return span_scores(model, examples)

    def texts(self) -> Iterator[tuple[Record, str]]:
        """Yield each record, and its text. A null is an empty text, as it is in Parquet."""
        key = self.settings.text
        wanted = (key or "text").lower()
        for line, record in json_records(self.source, self.encoding):
            try:
                if key is None and "text" in record:
                    key = "text"  # so a later record without it does not offer another string
                yield record, spans.text_of(record, key)
            except ValueError as error:
                if not any(value is None and k.lower() == wanted for k, value in record.items()):
                    raise self.error(str(error), line) from None
                yield record, ""


class RawTexts(DataFile[ll.SpanExtractor]):
    """A text a line."""

    def read(self) -> Examples:
        raise self.error("plain text has no spans; use the JSON that an annotation tool exports")

    def predictions(self, model: ll.SpanExtractor) -> Iterator[str]:
        records = (({"text": text}, text) for _, text in self.lines())
        return _with_spans(model, self.batches(records, _BATCH))
