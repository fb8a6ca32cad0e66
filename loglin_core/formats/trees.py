"""Trees in Penn Treebank brackets."""

from functools import partial

from loglin_core.support.lines import Source, numbered_lines, problem
from loglin_core.trees.tree import Tree, parse


def read_trees(path: Source, encoding: str = "utf-8-sig") -> list[Tree | None]:
    """Read trees in brackets, one a line or indented over several.

    An unlabelled outer bracket gets the label ``ROOT``. The rest is kept as it is, function tags
    and empty elements too. Between trees, lines that start with ``#`` or ``*x*`` are skipped.

    Parameters
    ----------
    path : path or binary file
    encoding : str

    Returns
    -------
    list of Tree
        A line that stands for no parse becomes None: ``()``, as ``loglin predict`` writes it, the
        Berkeley parser's ``(())``, or ``(ROOT)``.
    """
    return [tree for _, tree in parse(numbered_lines(path, encoding), partial(problem, path))]
