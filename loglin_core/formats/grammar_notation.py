"""Between a grammar and the productions of NLTK's notation.

That notation allows few characters in a name, and knows nothing of helper symbols. So a treebank's
grammar is written with coded names, under a comment that says so:

    NP^S  is an NP below an S;   NP<JJ-NN>  is the rest of an NP;   PRP/24/  is PRP$
"""

import re
from collections.abc import Iterator

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.formats import grammar_text
from loglin_core.formats.grammar_text import Name, Production
from loglin_core.support.arrays import Floats
from loglin_core.support.normalization import Form, normalized_names
from loglin_core.trees.grammar import Grammar, Inventory, markov_of
from loglin_core.trees.symbols import START, Markov, Symbol, binarized

_HEADER = "# coded names: vertical={} horizontal={} treebank={}{}\n"
_KEEPS_TAGS = " strip_function_tags=False"
_HEADED = re.compile(
    r"(?m)^" + _HEADER.format(r"(\d+)", r"(\d+|None)", "(True|False)", f"({_KEEPS_TAGS})?").strip()
)
_CODED = re.compile(r"([^<>^]*)(?:<([^<>^]*)>)?((?:\^[^<>^]*)*)")
_START = "/start"


def read(text: str) -> tuple[Grammar, Floats, Form]:
    """Return the grammar in a text, its weights as written, and the normal form of its words."""
    start, productions = grammar_text.parse(text)
    markov, header = Markov(), _HEADED.search(text)
    if header:
        horizontal = None if header[2] == "None" else int(header[2])
        markov = markov_of(int(header[1]), horizontal, not header[4])
        markov = markov._replace(strips=header[3] == "True")

    def symbol(name: Name) -> Symbol:
        if name.is_word or not header:
            return Symbol(name.text, "word" if name.is_word else "node")
        return _decoded(name.text)

    inventory, words = Inventory([symbol(Name(start, False))]), SymbolEncoder()
    weights, lexical = dict[int, float](), dict[tuple[str, Symbol], float]()
    for name, names, weight in productions:
        parent, children = symbol(Name(name, False)), [symbol(each) for each in names]
        if len(children) == 1 and children[0].role == "word":
            lexical[children[0].label, parent] = weight
            inventory.add(parent, ())
            continue
        lexical |= {(each.label, each): 1.0 for each in children if each.role == "word"}
        for k, rule in enumerate(binarized(parent, children, None)):
            weights[inventory.add(*rule)] = 1.0 if k else weight
    words.add(word for word, _ in lexical)
    n = len(inventory.symbols)
    keys = np.array([words.number(word) * n + inventory.symbols[tag] for word, tag in lexical], int)
    if not lexical:
        raise ValueError("the grammar has no words; put each in quotes, as in N -> 'dog' [1.0]")
    order = np.argsort(keys)
    flat = np.append(list(weights.values()), np.array(list(lexical.values()))[order])
    spellings, form = normalized_names(words.names)
    return inventory.grammar(SymbolEncoder(spellings), keys[order], markov), flat, form


def write(grammar: Grammar, weights: Floats) -> str:
    """Return the text that `read` takes, and NLTK too."""
    markov = grammar.markov
    labels = [each.label for each in grammar.symbols if each.role != "word"]
    coded = markov._replace(stripping="tags") != Markov() or not all(
        map(grammar_text.is_name, labels)
    )

    def name(symbol: Symbol) -> Name:
        is_word = symbol.role == "word"
        return Name(_coded(symbol) if coded and not is_word else symbol.label, is_word)

    names, values = {symbol: name(symbol) for symbol in grammar.symbols}, weights.tolist()
    order = grammar.inventory.symbols
    productions: Iterator[Production] = (
        Production(names[parent].text, [names.get(c) or name(c) for c in children], values[k])
        for k, parent, children in sorted(grammar.own_rules(), key=lambda rule: order[rule[1]])
        if values[k]
    )
    keeps_tags = _KEEPS_TAGS * (markov.stripping == "none")
    header = _HEADER.format(markov.vertical, markov.horizontal, markov.strips, keeps_tags)
    return header * coded + grammar_text.write(productions)


def _coded(symbol: Symbol) -> str:
    def code(text: str) -> str:
        return re.sub(r"\W", lambda match: f"/{ord(match[0]):x}/", text) or "//"

    if symbol == START:
        return _START
    rest = f"<{'-'.join(map(code, symbol.ahead))}>" * (symbol.role == "rest")
    return code(symbol.label) + rest + "".join(f"^{code(each)}" for each in symbol.above)


def _decoded(name: str) -> Symbol:
    def plain(text: str) -> str:
        return re.sub("/([0-9a-f]{0,5})/", lambda m: m[1] and chr(int(m[1], 16)), text)

    if name == _START or not (parts := _CODED.fullmatch(name)):
        return START if name == _START else Symbol(name)
    above = tuple(map(plain, parts[3].split("^")[1:]))
    ahead = tuple(map(plain, parts[2].split("-"))) if parts[2] else ()
    return Symbol(plain(parts[1]), "node" if parts[2] is None else "rest", above, ahead)
