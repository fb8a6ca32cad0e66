"""Trees, their traversals and their bracket notation. Nothing recurses, so any depth will do."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from loglin_core._native.engine import MAX_DEPTH, walk
from loglin_core.trees import drawing
from loglin_core.trees.drawing import Event

ROOT = "ROOT"  # the label of an unlabelled outer bracket
WRAPPERS = (ROOT, "TOP", "VROOT", "S1", "")  # what treebanks and parsers put above a sentence
COMMENT = re.compile(r"\s*(#|\*x\*|%%|;;)")
BRACKET_ESCAPES = {"(": "-LRB-", ")": "-RRB-"}
ESCAPES = str.maketrans(BRACKET_ESCAPES | dict.fromkeys(" \t\r\n\f\v", "_"))
_TOKEN = re.compile(r"[()]|[^() \t\r\n\f\v]+")
Node = TypeVar("Node")  # a Tree, or a list as NLTK's trees are


class Tree:
    """A labelled node, whose children are trees and words.

    ``str(tree)`` is in bracket notation, where brackets within a word become ``-LRB-`` and
    ``-RRB-`` and spaces become ``_``. A notebook shows a picture, and `draw` returns one as text.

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
        return [item for item in walk(self, Tree) if isinstance(item, str)]

    def subtrees(self) -> Iterator["Tree"]:
        """Yield this node and all below it, parents first."""
        return (item for item in walk(self, Tree) if isinstance(item, Tree))

    def draw(self) -> str:
        """Return a picture in text, for a font of fixed width."""
        return drawing.as_text(self._events())

    def _repr_svg_(self) -> str:
        return drawing.as_svg(self._events())

    def _events(self) -> tuple[Event, ...]:
        return tuple((x.label,) if isinstance(x, Tree) else x for x in walk(self, Tree))

    def __str__(self) -> str:
        def write(event: Event) -> str:
            if isinstance(event, tuple):
                return f" ({event[0].translate(ESCAPES)}"
            return ")" if event is None else f" {event.translate(ESCAPES)}"

        return "".join(map(write, self._events()))[1:]

    def __repr__(self) -> str:
        return f"Tree.from_string({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._events() == other._events()

    def __hash__(self) -> int:
        return hash(self._events())

    def __reduce__(self) -> tuple[object, ...]:
        return from_events, (self._events(),)


def postorder(root: Node, kind: type[Node]) -> Iterator[tuple[Node, list[Node], list[int]]]:
    """Yield each node after its children, with its ancestors and its children's word boundaries."""
    path, bounds = list[Node](), [[0]]
    for item in walk(root, kind):
        if isinstance(item, str):
            bounds[-1].append(bounds[-1][-1] + 1)
        elif item is not None:
            path.append(item)
            bounds.append(bounds[-1][-1:])
        else:
            bounds[-2].append(bounds[-1][-1])
            yield path.pop(), path, bounds.pop()


def is_tag(node: Tree) -> bool:
    """Tell whether a node is a preterminal: its only child is a word."""
    return len(node.children) == 1 and isinstance(node.children[0], str)


def from_events(events: Iterable[Event]) -> Tree:
    """Build a tree from its flat form."""
    stack = [Tree("", ())]
    for event in events:
        if isinstance(event, tuple):
            stack.append(Tree(event[0], ()))
        else:
            child = (node := stack.pop()) if event is None else event
            stack[-1].children.append(child)
    return node  # the root closes last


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
        # Otherwise a missing bracket here and an extra one further on would merge two trees.
        if stack and text[:1] == "(" and (one_a_line or tokens[1:2] == [stack[0].label]):
            raise problem(opened, unclosed.format(len(stack)))
        for token in tokens:
            if token == "(":
                if len(stack) > 1 and unlabelled:
                    cause = f"a bracket on line {number} has no label; is one above it unclosed?"
                    raise problem(opened, cause)
                if len(stack) >= MAX_DEPTH:
                    raise problem(number, f"a tree may be nested at most {MAX_DEPTH:,} deep")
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
    """Recognise what parsers write when they fail: ``()``, ``(())`` and ``(ROOT ())``."""
    if not 2 <= len(tokens) <= 5 or (tokens[0], tokens[-1]) != ("(", ")"):
        return False
    within = tokens[1 + (tokens[1].upper() in WRAPPERS) : -1]
    return within in ([], ["(", ")"])
