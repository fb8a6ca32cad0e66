"""Files of trees or of sentences, for the grammars."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from loglin_core.cli.inputs import Examples, Format, Predict, batches, located
from loglin_core.support.errors import warn
from loglin_core.support.lines import Source, numbered_lines, problem, source_name, tokens_of
from loglin_core.trees import tree

_BATCH = 200
_GLUED = re.compile(r"\(\w+")
NESTED = re.compile(r"\s*\((\s*\([^\s()]|[^\s()]+ \()")  # surely a tree
_TREE = re.compile(r"\s*\((\s*$|\)\s*$|\s*\(|[^\s()]+(\s|\(|$))")


class Trees(Format):
    """Penn brackets, a sentence a line, or such lines with unlabelled brackets.

    "auto" tells the first two apart. Output is a tree a line, and ``()`` where there is no parse.
    """

    def read(self, source: Source) -> Examples:
        items = [(number, item) for number, item in self._items(source) if item]
        if not items:
            raise ValueError(f"{source_name(source)} holds no trees or sentences")
        X = [item for _, item in items]
        glued = (n for n, x in items if isinstance(x, list) and any(map(_GLUED.fullmatch, x)))
        if self.settings["format"] == "auto" and (number := next(glued, 0)):
            cause = (
                "brackets are read as parts of words; for partial brackets use --format brackets"
            )
            warn(str(problem(source, number, cause)), UserWarning)
        self.settings["format"] = "auto"  # later files need not be of this kind
        return Examples(X, X if isinstance(X[0], tree.Tree) else None, [[n] for n, _ in items])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for batch in batches(self._items(source), _BATCH):
            with located(source, [[number] for number, _ in batch]):
                parses = predict([item for _, item in batch])
            yield "".join(f"{parse or '()'}\n" for parse in parses)

    def _items(self, source: Source) -> Iterator[tuple[int, Any]]:
        lines, name, seen = numbered_lines(source, self.encoding), self.settings["format"], []
        for line in lines if name == "auto" else ():
            seen.append(line)
            if line[1].strip() and not tree.COMMENT.match(line[1]):
                name = "trees" if _TREE.match(line[1]) else "text"
                break
        if name == "trees":
            for number, parsed in tree.parse(chain(seen, lines), partial(problem, source)):
                yield number, parsed or []
            return
        for number, text in chain(seen, lines):
            if self.settings["format"] == "auto" and NESTED.match(text):
                raise problem(
                    source, number, "a tree follows plain text; remove that, or set --format"
                )
            yield number, _nested(source, number, text) if name == "brackets" else tokens_of(text)


def _nested(source: Source, number: int, text: str) -> list[Any]:
    stack: list[list[Any]] = [[]]
    for token in tokens_of(text.replace("(", " ( ").replace(")", " ) ")):
        if token == "(":
            stack.append([])
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) == 1:
            raise problem(source, number, "the brackets are unbalanced")
        else:
            closed = stack.pop()
            stack[-1].append(closed)
    if len(stack) > 1:
        raise problem(source, number, "the brackets are unbalanced")
    return stack[0]
