"""Files of sentences: alone for language models, in pairs for aligners, as trees for grammars."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, zip_longest

import numpy as np

import loglin_core as ll
from loglin_core.cli.data_files import DataFile, Examples, Scores, located
from loglin_core.formats.alignments import pharaoh, read_alignments
from loglin_core.formats.sentences import Lines
from loglin_core.metrics.brackets import compare_trees
from loglin_core.metrics.links import check_inside
from loglin_core.models.grammars.parser import GrammarState, Parser
from loglin_core.support.lines import problem, sentence_lines, source_name, tokens_of, warn_at
from loglin_core.trees import tree

SURELY_A_TREE = re.compile(r"\s*\((\s*\([^\s()]|[^\s()]+ \()")
_MAYBE_A_TREE = re.compile(r"\s*\((\s*$|\)\s*$|\s*\(|[^\s()]+(\s|\(|$))")
_BRACKETED_WORD = re.compile(r"\(\w+")
_Brackets = list["str | _Brackets"]


def language_model_scores(model: ll.NGram | ll.WordClusters, examples: Examples) -> Scores:
    """Return what `evaluate` reports of a language model."""
    if isinstance(model, ll.WordClusters):
        return {"perplexity": model.perplexity(examples.X)}
    # Unknown words may be probable, so a perplexity means little without their share.
    scores = model.state_.score(examples.X, model.normalize, model.n_threads)
    return {"perplexity": scores.perplexity(), "unknown_share": scores.unknown_share()}


class PlainText(DataFile[ll.NGram | ll.WordClusters]):
    """A sentence a line, which the model streams."""

    needs_labels = False

    def read(self) -> Examples:
        return Examples(Lines(self.source, self.encoding), None, [])

    def scores(self, model: ll.NGram | ll.WordClusters, examples: Examples) -> Scores:
        return language_model_scores(model, examples)


class ParallelText(DataFile[ll.Aligner]):
    """Two parallel files, or lines of ``source ||| target``. Output is a line of links for each."""

    flags = ("target", "links", "links_base", "symmetrize")

    def read(self) -> Examples:
        """Return the two sides as X and y; with gold links, both sides and the links."""
        pairs, links = list(self._pairs()), self.settings.links
        sides = [Lines([pair[k] for pair in pairs]) for k in (0, 1)]
        if links is None:
            return Examples(sides[0], sides[1], [])
        gold = read_alignments(links, self.encoding, len(pairs), self.settings.links_base)
        return Examples(sides, gold, [])

    def predictions(self, model: ll.Aligner) -> Iterator[str]:
        for batch in self.batches(self._pairs(), 20_000):
            sources, targets = map(Lines, zip(*batch, strict=True))
            aligned = model.predict(sources, targets, self._symmetrize)
            yield "".join(pharaoh(links) + "\n" for links in aligned)

    def scores(self, model: ll.Aligner, examples: Examples) -> Scores:
        if self.settings.links is None:
            raise ValueError("name the file of gold links with --links")
        sides, (sure, possible) = examples.X, examples.y
        check_inside(possible, np.array([[len(tokens_of(x)) for x in side] for side in sides]))
        predicted = model.predict(sides[0], sides[1], self._symmetrize)
        return {"alignment_error_rate": ll.metrics.alignment_error_rate(sure, predicted, possible)}

    @property
    def _symmetrize(self) -> str:
        return self.settings.symmetrize or "grow-diag-final-and"

    def _pairs(self) -> Iterator[tuple[str, str]]:
        lines, target = sentence_lines(self.source, self.encoding), self.settings.target
        if target is None:
            for number, text in lines:
                sides = text.split("|||" if "|||" in text else "\t")
                if len(sides) != 2 and text.strip():
                    cause = f"expected `source ||| target`, or a second file; found {text!r:.60}"
                    raise self.error(cause, number)
                yield sides[0], sides[-1]
            return
        n_left = n_right = 0
        for left, right in zip_longest(lines, sentence_lines(target, self.encoding)):
            n_left, n_right = n_left + bool(left), n_right + bool(right)
            if left and right:
                yield left[1], right[1]
        if n_left != n_right:
            name = source_name(self.source)
            raise ValueError(f"{name} has {n_left} lines, but {target} has {n_right}")


class Trees(DataFile[Parser[GrammarState]]):
    """Penn trees, a sentence a line, or such lines with unlabelled brackets.

    "auto" tells the first two apart. Output is a tree a line, and ``()`` where there is no parse.
    """

    flags = ("decoder",)

    def read(self) -> Examples:
        items = [(number, item) for number, item in self._items() if item]
        if not items:
            raise ValueError(f"{source_name(self.source)} holds no trees or sentences")
        X = [item for _, item in items]
        for number, words in items if self.settings.format == "auto" else ():
            if isinstance(words, list) and any(map(_BRACKETED_WORD.fullmatch, map(str, words))):
                cause = "brackets are read as parts of words"
                warn_at(self.source, number, f"{cause}; for partial brackets use --format brackets")
                break
        self.settings.format = "auto"  # later files need not be of this kind
        return Examples(X, X if isinstance(X[0], tree.Tree) else None, [[n] for n, _ in items])

    def predictions(self, model: Parser[GrammarState]) -> Iterator[str]:
        for batch in self.batches(self._items(), 200):
            with located(self.source, [[number] for number, _ in batch]):
                parses = model.predict([x for _, x in batch], self.settings.decoder or "viterbi")
            yield "".join(f"{parse or '()'}\n" for parse in parses)

    def scores(self, model: Parser[GrammarState], examples: Examples) -> Scores:
        parses = model.predict(examples.X, self.settings.decoder or "viterbi")
        stripping = model.state_.weighted.grammar.markov.stripping  # of labels, as in training
        report, f1 = compare_trees(examples.y, parses, stripping)
        return {
            "parsed": 1 - parses.count(None) / len(parses),
            **{f"bracket_{k}": report.micro[k] for k in ("precision", "recall")},
            "bracket_f1": f1,
            "evalb_f1": ll.metrics.bracket_f1(examples.y, parses, evalb=True),
            "brackets": report,
        }

    def _items(self) -> Iterator[tuple[int, tree.Tree | _Brackets]]:
        lines, format, seen = self.lines(), self.settings.format, []
        if format == "auto":
            for number, text in lines:
                seen.append((number, text))
                if text.strip() and not tree.COMMENT.match(text):
                    format = "trees" if _MAYBE_A_TREE.match(text) else format
                    break
        if format == "trees":
            parsed = tree.parse(chain(seen, lines), partial(problem, self.source))
            yield from ((number, item or []) for number, item in parsed)
            return
        for number, text in chain(seen, lines):
            if format == "auto" and SURELY_A_TREE.match(text):
                raise self.error("a tree follows plain text; remove that, or set --format", number)
            words = _Brackets(tokens_of(text))
            yield number, self._brackets(number, text) if format == "brackets" else words

    def _brackets(self, number: int, text: str) -> _Brackets:
        stack: list[_Brackets] = [[]]
        for token in tokens_of(text.replace("(", " ( ").replace(")", " ) ")):
            if token == "(":
                stack[-1].append(opened := _Brackets())
                stack.append(opened)
            elif token != ")":
                stack[-1].append(token)
            else:
                stack.pop()
                if not stack:
                    break
        if len(stack) != 1:
            raise self.error("the brackets are unbalanced", number)
        return stack[0]
