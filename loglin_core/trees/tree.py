"""The tree. Nothing here recurses, so a tree may be of any depth."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from loglin_core.trees import drawing

DEEPEST = 1_000_000
ROOT = "ROOT"  # the label of an unlabelled outer bracket
_WRAPPERS = (ROOT, "TOP", "VROOT", "S1", "")  # what treebanks and parsers put above a sentence
_TOKEN = re.compile(r"[()]|[^() \t\r\n\f\v]+")
COMMENT = re.compile(r"\s*(#|\*x\*|%%|;;)")
WRITTEN = str.maketrans({"(": "-LRB-", ")": "-RRB-"} | dict.fromkeys(" \t\r\n\f\v", "_"))


class Tree:
    """A labelled node, whose children are trees and words.

    ``str(tree)`` gives brackets, in which a word's own brackets are ``-LRB-`` and ``-RRB-`` and its
    spaces are ``_``. A notebook shows a picture, and `draw` gives one for a terminal.

    Parameters
    ----------
    label : str
    children : iterable of Tree or str

    Examples
    --------
    >>> tree = Tree("S", [Tree("N", ["dogs"]), Tree("V", ["bark"])])
    >>> print(tree)
    (S (N dogs) (V bark))
    >>> print(tree.draw())
        S
     ┌──┴──┐
     N     V
     │     │
    dogs  bark
    """

    __slots__ = ("children", "label")

    def __init__(self, label: str, children: Iterable["Tree | str"]) -> None:
        if not isinstance(label, str) or isinstance(children, str):
            raise TypeError(
                f"a Tree takes a label and a list, found {label!r:.40}, {children!r:.40}"
            )
        self.label, self.children = label, list(children)

    @classmethod
    def from_string(cls, text: str) -> "Tree":
        """Read one tree in brackets.

        Parameters
        ----------
        text : str

        Returns
        -------
        Tree
        """
        lines = enumerate(text.lstrip("\ufeff").split("\n"), 1)
        trees = list(parse(lines, lambda number, cause: ValueError(f"line {number}: {cause}")))
        if len(trees) != 1:
            raise ValueError(f"expected one tree, found {len(trees)}")
        if (tree := trees[0][1]) is None:
            raise ValueError("a bracket needs a label and something within it")
        return tree

    def leaves(self) -> list[str]:
        """Return the words, in order."""
        return [each for each in self._walk() if isinstance(each, str)]

    def subtrees(self) -> Iterator["Tree"]:
        """Yield this node and all below it, parents first."""
        return (each for each in self._walk() if isinstance(each, Tree))

    def draw(self) -> str:
        """Return a picture in text, for a font of fixed width."""
        return drawing.as_text(self._steps())

    def _repr_svg_(self) -> str:
        return drawing.as_svg(self._steps())

    def _walk(self) -> Iterator["Tree | str | None"]:
        """Yield each node as it opens, each word, and None as a node closes."""
        yield self
        stack = [iter(self.children)]
        while stack:
            for child in stack[-1]:
                if isinstance(child, str):
                    yield child
                    continue
                if not isinstance(child, Tree):
                    raise TypeError(f"a child must be a Tree or a word, found {child!r:.60}")
                if len(stack) >= DEEPEST:
                    raise ValueError(f"a tree may be nested at most {DEEPEST:,} deep")
                yield child
                stack.append(iter(child.children))
                break
            else:
                stack.pop()
                yield None

    def _steps(self) -> tuple[drawing.Step, ...]:
        return tuple((each.label,) if isinstance(each, Tree) else each for each in self._walk())

    @classmethod
    def _of_steps(cls, steps: Iterable[drawing.Step]) -> Self:
        stack = [cls("", [])]
        for step in steps:
            if isinstance(step, tuple):
                stack.append(cls(step[0], []))
            else:
                child = stack.pop() if step is None else step
                stack[-1].children.append(child)
        return stack[0].children[0]  # type: ignore[return-value]

    def __str__(self) -> str:
        return "".join(
            ")"
            if step is None
            else f" {step.translate(WRITTEN)}"
            if isinstance(step, str)
            else f" ({step[0].translate(WRITTEN)}"
            for step in self._steps()
        )[1:]

    def __repr__(self) -> str:
        return f"Tree.from_string({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._steps() == other._steps()

    def __hash__(self) -> int:
        return hash(self._steps())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of_steps, (self._steps(),)


def is_wrapper(label: str) -> bool:
    """Tell whether a top node of this label is no phrase."""
    return label.upper() in _WRAPPERS


def parse(
    lines: Iterable[tuple[int, str]], problem: Callable[[int, str], Exception]
) -> Iterator[tuple[int, Tree | None]]:
    """Yield each tree in numbered lines of brackets, with its first line. No parse is None."""
    stack: list[Tree] = []
    opened, unlabelled, one_a_line = 0, False, None
    unclosed = "the brackets are unbalanced: this tree lacks {} closing one(s)"
    for number, text in lines:
        if not stack and COMMENT.match(text):
            continue
        tokens = _TOKEN.findall(text)
        if not stack and _is_no_parse(tokens):
            yield number, None
            continue
        # Else a bracket too few here and one too many further on would join two trees.
        if stack and text[:1] == "(" and (one_a_line or tokens[1:2] == [stack[0].label]):
            raise problem(opened, unclosed.format(len(stack)))
        for token in tokens:
            if token == "(":
                if len(stack) > 1 and unlabelled:
                    cause = f"a bracket on line {number} has no label; is one above it unclosed?"
                    raise problem(opened, cause)
                if len(stack) >= DEEPEST:
                    raise problem(number, f"a tree may be nested at most {DEEPEST:,} deep")
                opened = opened if stack else number
                stack.append(Tree(ROOT, ()))
                unlabelled = True
            elif not stack:
                closes = "the brackets are unbalanced: there is a closing one too many"
                outside = f"{token!r:.40} is outside any bracket, so this is no file of trees"
                raise problem(number, closes if token == ")" else outside)
            elif token == ")":
                node = stack.pop()
                if not node.children:
                    raise problem(number, "a bracket needs a label and something within it")
                if stack:
                    stack[-1].children.append(node)
                else:
                    one_a_line = one_a_line is not False and opened == number
                    yield opened, node
            elif unlabelled:
                stack[-1].label, unlabelled = token, False
            else:
                stack[-1].children.append(token)
    if stack:
        raise problem(opened, unclosed.format(len(stack)))


def _is_no_parse(tokens: list[str]) -> bool:
    """Tell the lines that parsers write when they fail: ``()``, ``(())`` and ``(ROOT ())``."""
    if not 2 <= len(tokens) <= 5 or (tokens[0], tokens[-1]) != ("(", ")"):
        return False
    within = tokens[1 + is_wrapper(tokens[1]) : -1]
    return within in ([], ["(", ")"])


def assemble(nodes: list[int], labels: Sequence[str], words: Sequence[str]) -> Tree:
    """Build a tree from the label, start and end of each node, parents first."""
    top = Tree(ROOT, ())
    stack, done, numbers = [(top.children, len(words))], 0, iter(nodes)
    for label, start, end in zip(numbers, numbers, numbers, strict=True):
        while stack[-1][1] <= start:
            children, last = stack.pop()
            children += words[done:last]
            done = last
        node = Tree(labels[label], ())
        stack[-1][0].extend((*words[done:start], node))
        stack.append((node.children, end))
        done = start
    for children, last in reversed(stack):
        children += words[done:last]
        done = last
    only = top.children[0]
    return only if len(top.children) == 1 and isinstance(only, Tree) else top
