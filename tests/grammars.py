"""Small grammars, and their trees by enumeration."""

import itertools
from collections import Counter
from functools import cache

import numpy as np

from loglin_core import Tree

ENGLISH = """
S -> NP VP [0.9] | VP [0.1]
VP -> V NP [0.5] | V NP PP [0.2] | VP PP [0.1] | V [0.2]
NP -> D N [0.5] | NP PP [0.2] | N [0.2] | NP 'and' NP [0.1]
PP -> P NP [1.0]
D -> 'the' [0.7] | 'a' [0.3]
N -> 'dog' [0.4] | 'park' [0.3] | 'saw' [0.2] | 'men' [0.1]
V -> 'saw' [0.6] | 'park' [0.4]
P -> 'in' [0.5] | 'with' [0.5]
"""


def random_rules(seed, spread=1.0):
    """Rules of up to four children, with words among them, and unary rules without cycles."""
    random, names = np.random.default_rng(seed), ["S", "A", "B", "T"]
    rules = {(name, ("'a'",)) for name in names[seed % 2 :]} | {("T", ("'b'",)), ("S", ("A", "T"))}
    for k, name in enumerate(names[:-1]):
        for size in (2, 2, 2, 3, 4):
            rules.add((name, tuple(random.choice([*names, "'b'"], size).tolist())))
        rules.add((name, (names[random.integers(k + 1, 4)],)))
    ordered = sorted(rules, key=lambda rule: (rule[0] != "S", rule))
    return {rule: float(np.exp(spread * random.normal())) for rule in ordered}


def text_of(rules):
    return "\n".join(f"{a} -> {' '.join(b)} [{weight!r}]" for (a, b), weight in rules.items())


def enumerate_trees(rules, words, span_scores=None):
    """Return (tree, score, Counter of (start, end, label) and of rules) for each parse."""

    @cache
    def below(name, start, end):
        if name.startswith("'"):
            return [(name[1:-1], 0, Counter())] * (words[start:end] == [name[1:-1]])
        found = []
        for (parent, children), weight in rules.items():
            for cuts in itertools.combinations(range(start + 1, end), len(children) - 1):
                bounds = [start, *cuts, end]
                parts = (below(c, *bounds[k : k + 2]) for k, c in enumerate(children))
                for subtrees in itertools.product(*parts) if parent == name else ():
                    extra = (span_scores or {}).get((start, end, name), 0)
                    used = Counter([(start, end, name), (parent, children)])
                    found.append(
                        (
                            Tree(name, [subtree[0] for subtree in subtrees]),
                            np.log(weight) + extra + sum(subtree[1] for subtree in subtrees),
                            sum((subtree[2] for subtree in subtrees), used),
                        )
                    )
        return found

    return [parse for parse in below("S", 0, len(words)) if parse[1] > -np.inf]


def treebank():
    return [
        Tree.from_string(text)
        for text in (
            "(ROOT (S (NP-SBJ (D the) (N dog)) (VP (V saw) (NP (D a) (J big) (N cat))) (. .)))",
            "(ROOT (S (NP (N Men)) (VP (V sleep) (PP (P in) (NP (D the) (N park)))) (. .)))",
            "(ROOT (S (NP-SBJ-1 (-NONE- *)) (VP (V sleep))))",
            "(ROOT (S (NP (D a) (N cat)) "
            "(VP (V saw) (NP (NP (N dogs)) (PP (P in) (NP (N Rome)))))))",
            "(ROOT (S (NP (PRP$ my) (J big) (J old) (N dog)) (VP (V barks)) (. .)))",
            "(ROOT (NP (NP (D the) (N saw))))",
        )
    ]
