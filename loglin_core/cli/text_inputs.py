"""Files of plain sentences, for language models, and of pairs of them, for aligners."""

from collections.abc import Iterator
from itertools import zip_longest

from loglin_core.cli.inputs import Examples, Format, Predict, batches
from loglin_core.formats.alignments import pharaoh, read_alignments
from loglin_core.formats.sentences import Lines
from loglin_core.support.lines import Source, problem, sentence_lines, source_name

_BATCH = 20_000


class PlainText(Format):
    """A sentence a line, which the model streams."""

    def read(self, source: Source) -> Examples:
        return Examples(Lines(source, self.encoding), None, [])


class ParallelText(Format):
    """Two parallel files, or lines of ``source ||| target``. Output is a line of links for each."""

    options = ("target", "links", "links_base")

    def read(self, source: Source) -> Examples:
        """Return the two sides as X and y; with gold links, the sides and the links."""
        gold, pairs = self.settings.pop("links", None), list(self._pairs(source))
        sides = [Lines([pair[k] for pair in pairs]) for k in (0, 1)]
        if gold is None:
            return Examples(sides[0], sides[1], [])
        base = self.settings.pop("links_base", None)
        return Examples(sides, read_alignments(gold, self.encoding, len(pairs), base), [])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for batch in batches(self._pairs(source), _BATCH):
            aligned = predict(*map(Lines, zip(*batch, strict=True)))
            yield "".join(pharaoh(links) + "\n" for links in aligned)

    def _pairs(self, source: Source) -> Iterator[tuple[str, str]]:
        lines, target = sentence_lines(source, self.encoding), self.settings.pop("target", None)
        for number, text in lines if target is None else ():
            sides = text.split("|||" if "|||" in text else "\t")
            if len(sides) != 2 and text.strip():
                cause = f"expected `source ||| target`, or a second file; found {text!r:.60}"
                raise problem(source, number, cause)
            yield sides[0], sides[-1]
        counts = [0, 0]
        for ours, theirs in zip_longest(
            lines, sentence_lines(target, self.encoding) if target else ()
        ):
            counts = [counts[0] + bool(ours), counts[1] + bool(theirs)]
            if ours and theirs:
                yield ours[1], theirs[1]
        if counts[0] != counts[1]:
            raise ValueError(
                f"{source_name(source)} has {counts[0]} lines, but {target} has {counts[1]}"
            )
