"""The data of each job."""

import gzip
import re
from functools import cache, partial

import numpy as np
from scipy.sparse import coo_array

import loglin_core as ll
from loglin_core.formats import Lines, read_conll, read_conllu, read_csv, read_libsvm
from loglin_core.trees.treebank import stripped
from tests.helpers import CRFSUITE_MODEL
from tests.real_data import folder

CRF = partial(ll.CRF, **CRFSUITE_MODEL)
TREEBANKS = {"ud-ewt": "en_ewt", "ud-turkish": "tr_imst"}
# The templates of the "chunking" preset, as (column, offset) pairs.
CHUNKING = [
    *([(0, i)] for i in range(-2, 3)),
    *([(0, i), (0, i + 1)] for i in (-1, 0)),
    *([(1, i + k) for k in range(size)] for size in (1, 2, 3) for i in range(-2, 4 - size)),
]
_NAMES = ["|".join(f"{'wp'[column]}[{i}]" for column, i in template) + "=" for template in CHUNKING]


@cache
def chunking(part="train"):
    return read_conll(folder() / "conll2000" / f"{part}.txt.gz")


def chunking_attributes(sentence):
    """Make the attributes of the "chunking" preset in plain Python, as CRFsuite's users do."""
    n = len(sentence)
    items = [
        [
            name + "|".join([sentence[t + i][column] for column, i in template])
            for name, template in zip(_NAMES, CHUNKING, strict=True)
            if t + template[0][1] >= 0 and t + template[-1][1] < n
        ]
        for t in range(n)
    ]
    items[0].append("first")
    items[-1].append("last")
    return items


@cache
def attribute_lists(part="train"):
    X, y = chunking(part)
    return [chunking_attributes(x) for x in X], y


def word_attributes(words):
    """Make a bias, lower case and shape at -2 to 2, and affixes of up to four letters."""
    kinds = (
        "".join(
            "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
        )
        for word in words
    )
    shapes, lower = [re.sub(r"(.)\1+", r"\1", kind) for kind in kinds], [w.lower() for w in words]
    return [
        [
            "bias",
            *(
                f"{name}[{i}]={column[t + i]}"
                for i in range(-2, 3)
                if 0 <= t + i < len(words)
                for name, column in (("w", lower), ("s", shapes))
            ),
            *(
                affix
                for k in range(1, min(4, len(word)) + 1)
                for affix in (f"prefix={word[:k]}", f"suffix={word[-k:]}")
            ),
        ]
        for t, word in enumerate(lower)
    ]


def treebank(name, part):
    return folder() / name / f"{TREEBANKS[name]}-ud-{part}.conllu.gz"


def morphology(name, part, label=("upos", "feats")):
    X, y = read_conllu(treebank(name, part), label=label)
    return [[word for (word,) in x] for x in X], y


@cache
def english(part="train"):
    return morphology("ud-ewt", part, "upos")


@cache
def citations(part="train"):
    return read_conll(folder() / "citations" / f"{part}.txt.gz")


@cache
def spanish(part="train"):
    X, y = read_conll(folder() / "conll2002" / f"esp.{'testb' if part == 'test' else part}.gz")
    return [[token[0] for token in x] for x in X], y


@cache
def posts(part="train"):
    return read_csv(folder() / "newsgroups" / f"{part}.tsv.gz", label=0, text=1)


@cache
def newsgroups():
    """Return the training and the test matrix, each with its labels."""
    features = ll.TextFeatures().fit(posts()[0])
    parts = (posts(part) for part in ("train", "test"))
    return [(features.transform(X).sorted_indices(), np.array(y)) for X, y in parts]


@cache
def a9a():
    return read_libsvm(folder() / "a9a" / "a9a.gz")


@cache
def ppattach(part="training"):
    with gzip.open(folder() / "ppattach" / f"{part}.gz", "rt") as file:
        rows = [line.split() for line in file]
    names = ("verb", "noun1", "preposition", "noun2")
    return [dict(zip(names, row[1:5], strict=True)) for row in rows], [row[5] for row in rows]


def gum(split, longest=np.inf):
    trees = ll.formats.read_trees(folder() / "gum" / f"{split}.trees.gz")
    return [stripped(tree) for tree in trees if len(tree.leaves()) <= longest]


def ptb(split):
    with gzip.open(folder() / "ptb-lm" / f"ptb.{split}.txt.gz", "rt") as file:
        return file.read().replace("<unk>", "UNK").splitlines()


@cache
def hansards():
    files = ([folder() / "hansards" / f"{n}.{side}.gz" for n in ("train", "test")] for side in "ef")
    return [[line.lower() for path in side for line in Lines(path)] for side in files]


def dense_grammar(n_sentences):
    """Return a grammar of 30 nonterminals and 60 tags, and sentences of 20 words with their ids."""
    vocabulary = [f"w{k:02}" for k in range(100)]
    ids = np.random.default_rng(0).integers(100, size=(n_sentences, 20))
    return ll.PCFG.random(30, vocabulary, 60), [[vocabulary[k] for k in row] for row in ids], ids


def grid():
    """Return the ends of the edges of a periodic 100 x 100 grid."""
    site = np.arange(10_000)
    return np.tile(site, 2), np.append((site + 100) % 10_000, site // 100 * 100 + (site + 1) % 100)


def ising():
    couplings = coo_array((np.full(20_000, 0.4), grid()))
    return ll.MarkovNetwork.from_ising(np.zeros(10_000), couplings + couplings.T)
