"""The native reader of CoNLL files must return just what the reader of lines does."""

import warnings
from random import Random

from loglin_core.formats import conll
from loglin_core.formats.conll_columns import find_columns
from tests.formats import mutations

ODD_CELLS = [
    *("#", "#tag", "=", "id", "id:", '"', '"a"', '""', ",", "a,b", ";", "|", "word", "tag"),
    *("-DOCSTART-", "-docstart-x", "-DOC\u017fTART-", "\xa0", "\xa0-DOCSTART-", "\x1c", "\x85"),
    *("New York", "é", "\ufeff", "\u2028", "\f", "\v", "\r", "", "<U+0009>", '""""', "1", "B-X"),
]
ODD_LINES = ["", " ", "\t", "\xa0", "# id = 1", "# Source: x", "-DOCSTART- O", "word tag", "Title"]


def odd_file(random):
    width, oddness = random.randint(1, 4), random.choice([0, 0.01, 0.1, 0.5])
    separators = random.choice([[" "], ["\t"], ["\t"], [" ", "\t"], ["  ", " \t"], [","]])
    usual = random.choice([["a", "b", "O"], ["a", "b c", "O"], ['"a"'], ["x" * 300, "O"]])

    def line():
        if random.random() < oddness / 2 + 0.05:
            return random.choice(ODD_LINES if random.random() < 3 * oddness else [""])
        cells = [ODD_CELLS if random.random() < oddness else usual for _ in range(width)]
        return random.choice(separators).join(map(random.choice, cells))

    lines = [line() for _ in range(random.choices([1, 2, 3, 8, 700], [9, 9, 9, 9, 1])[0])]
    end = random.choice(["\n", "\n", "\r\n"])
    data = (end.join(lines) + random.choice(["", end, end * 2])).encode()
    return mutations.of_text(data, random) if random.random() < 0.2 else data


def outcome(source, label):
    try:
        with warnings.catch_warnings(action="ignore"):
            file = conll.ConllFile(source, "utf-8-sig", whole=True)
            X, y, lines = file.labelled(find_columns(file.layout, label))
    except ValueError as error:
        return str(error)
    return X, y, [list(each) for each in lines]


def test_both_readers_find_the_same_tokens_lines_and_errors(write, monkeypatch):
    split, results = conll.split_columns, []
    monkeypatch.setattr(conll, "split_columns", lambda *a: results.append(split(*a)) or results[-1])
    for seed in range(1000):
        random = Random(seed)
        path, label = write(odd_file(random)), random.choice([-1, -1, 0, 1, -3])
        with path.open("rb") as file:  # an open file is read line by line
            assert outcome(path, label) == outcome(file, label), seed
        path.unlink()
    assert sum(map(bool, results)) > 200
