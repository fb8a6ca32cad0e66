"""Templates number attributes by integer keys. The oracle builds every name in plain Python."""

import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core._native.features import KeyTable, StringTable, word_shape
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.patterns import Pattern, Reference
from loglin_core.features.templates import TemplateEncoder, as_templates
from loglin_core.features.tokens import Tokens
from loglin_core.features.word_lists import WordLists

pytestmark = pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")

# Values that hold the text between references, or that look like what stands past the ends.
ODD = ["a ", "a", "b a", "b", " ", "/", "a/b", "=", "_B-1", "_B+1", "_B-2", "É", "a b", "", "x"]
CRFPP = "U0:%x[-2,0]\nU1:%x[0,0]/%x[1,0]\nU1:%x[0,1]\nU2:%x[-1,0]%x[2,1]x\nU3:\nU0:%x[1,0]\nB\n"
PADDING = ("<1", "<B", "<#"), (">1", ">#")


def corpus(n, n_words, n_labels, seed):
    random = np.random.default_rng(seed)
    words = [*ODD, *(f"W{k}" for k in range(n_words))]
    often = random.random((n, 12)) < 0.5
    ids = np.where(often, random.integers(20, size=(n, 12)), random.integers(n_words, size=(n, 12)))
    rows = [row[: random.integers(13)] for row in ids.tolist()]
    X = [[(words[k], f"T{k % 7}") for k in row] for row in rows]
    return X, [[(k + random.geometric(0.4)) % n_labels for k in row] for row in rows]


def value_of(reference, x, t):
    (column, steps), offset, anchor = reference
    at = offset + {"token": t, "start": 0, "end": len(x)}[anchor]
    value = x[at][column] if 0 <= at < len(x) else None
    for function, argument in steps:
        if function == "pad" and not 0 <= at < len(x):
            side, distance = (argument[0], -at) if at < 0 else (argument[1], at - len(x) + 1)
            value = side[min(distance, len(side)) - 1]
        elif function != "pad" and value is not None:
            value = value.lower() if function == "lower" else argument(value)
    return value


def names_of(patterns, X):
    rows = []
    for x in X:
        for t in range(len(x)):
            rows.append([])
            for texts, references, where, *_ in patterns:
                values = [value_of(reference, x, t) for reference in references]
                if None not in values and t == {"first": 0, "last": len(x) - 1}.get(where, t):
                    rows[-1].append("".join(map(str.__add__, texts, [*values, ""])))
    return rows


def random_patterns(random):
    """Return patterns whose texts often coincide, begin alike, or are empty."""

    def pick(options):
        return options[random.integers(len(options))]

    pad, lower, first = ("pad", PADDING), ("lower", 0), ("map", lambda value: value[:1])
    steps = [(), (), (lower,), (pad,), (lower, pad), (pad, lower), (pad, first)]
    patterns = []
    for arity in random.integers(6, size=random.integers(1, 6)):
        anchors = [pick(["token"] * 4 + ["start", "end"]) for _ in range(arity)]
        references = tuple(
            Reference((pick([0, 0, 1]), pick(steps)), pick([-5, -2, -1, 0, 0, 1, 1, 4]), anchor)
            for anchor in anchors
        )
        between = [pick(["/", "/", " ", "", "/b"]) for _ in range(arity - 1)]
        texts = (pick(["U", "Ua", "V", "W:"]), *between, *[pick(["", "", "x"])] * bool(arity))
        where = "everywhere" if arity else pick(["everywhere", "first", "last"])
        patterns.append(Pattern(texts, references, where))
    return patterns


def expanded(table, X, grow, n_threads=1):
    tokens = Tokens(X, ["word", "pos"], WordLists({}, {}, {}), None)
    offsets, ids = table.expand(tokens, tokens.starts, grow, n_threads)
    names = list(table.names())
    return [[names[k] for k in row] for row in np.split(ids, offsets[1:-1])]


@pytest.mark.parametrize("seed", range(60))
def test_equal_names_are_one_attribute_however_the_table_was_filled(seed):
    patterns = random_patterns(np.random.default_rng(seed))
    train, test = corpus(60, 20, 2, seed)[0], corpus(60, 25, 2, seed + 100)[0]
    table, expected = KeyTable(patterns), names_of(patterns, train)
    assert expanded(table, train, True) == expected
    known = {name for row in expected for name in row}
    assert len(table) == len(known)

    imported, halves, second = (KeyTable(patterns) for _ in range(3))
    assert imported.numbers(table.names(), True).tolist() == list(range(len(table)))
    expanded(halves, train[:30], True), expanded(second, train[30:], True)
    halves.absorb(second)
    expected = [[name for name in row if name in known] for row in names_of(patterns, test)]
    restored = (KeyTable(patterns, table.to_stored(compact)) for compact in (False, True))
    for other in (table, imported, halves, *restored):
        assert expanded(other, test, False) == expected
        assert len(other) == len(known)


@pytest.mark.parametrize("seed", range(20))
def test_a_call_with_few_distinct_values_tabulates_the_same_attributes(seed):
    random = np.random.default_rng(seed)
    patterns, words = random_patterns(random), ["a", "b/", "a/b", ""]
    X = [[(words[k], words[k // 2]) for k in random.integers(4, size=9)] for _ in range(200)]
    table = KeyTable(patterns)
    known = {name for row in expanded(table, X[:3], True) for name in row}
    assert expanded(table, X, False) == [
        [name for name in row if name in known] for row in names_of(patterns, X)
    ]


def test_ascii_words_have_the_case_and_shape_of_the_general_code():
    words = ["", "\0\0a", "aa-B2", *(f"Q{chr(code)}{chr(code)}" for code in range(130))]
    tokens = Tokens([words], ["word"], WordLists({}, {}, {}), None)
    for function, oracle in (("lower", str.lower), ("shape", word_shape)):
        column = tokens[0, ((function, 0),)]
        assert [column.values[k] for k in column.ids] == list(map(oracle, words))


def test_threads_make_the_same_rows():
    patterns, X = as_templates("chunking").patterns, corpus(2000, 500, 2, 0)[0]
    table = KeyTable(patterns)
    assert expanded(table, X[:500], True, 3) == names_of(patterns, X[:500])
    assert expanded(table, X, False, 5) == expanded(table, X, False, 1)


@pytest.mark.parametrize("seed", range(4))
def test_attributes_have_the_same_numbers_on_any_number_of_threads(seed):
    random = np.random.default_rng(seed)
    patterns = [*random_patterns(random), *as_templates("chunking").patterns[5:8]] * 2
    X, results = corpus(9000, 3000, 2, seed)[0], []
    for n_threads in (1, 32):
        table = KeyTable(patterns)
        expanded(table, X[:50], True)
        rows = expanded(table, X, True, n_threads)
        results.append(list(table.names()))
    assert rows[-300:] == names_of(patterns, X[-300:])[-300:]
    assert results[0] == results[1]


def templates(name, write):
    if name == "crfpp":
        return ll.Templates.from_crfpp(write(CRFPP))
    listed = ["word[0].in(city)", "word[-1].lower.in(city) pos[0]", "word[-1] word[0] word[1]"]
    lexicons = {"city": ["a", "a b", "W1 W2 W3"]}
    return as_templates(ll.Templates(listed, ["word", "pos"], lexicons) if name == "in" else name)


@pytest.mark.parametrize("name", ["words", "chunking", "in", "crfpp"])
@pytest.mark.parametrize(
    ("n_labels", "n_words", "options"),
    [(3, 30, {"min_count": 2}), (21, 2000, {"l1": 0.05}), (40, 900, {})],
)
def test_a_model_scores_tokens_by_its_named_weights(write, name, n_labels, n_words, options):
    rules = templates(name, write)
    model = ll.CRF(rules, max_iter=3, solver="owlqn", **options)
    X, y = corpus(200, n_words, n_labels, 0)
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    x = [token for x in X[:20] + corpus(20, 2 * n_words, n_labels, 1)[0] for token in x]
    weights = Counter(dict(model.state_weights_))
    expected = [
        [
            sum(value * weights[key, label] for key, value in item.items())
            for label in model.classes_
        ]
        for item in rules.attributes([x])[0]
    ]
    state = model.state_
    scores = state.scores(state.encoder.read([x], ReadOptions(True, False, 1)), 1)
    assert_allclose(scores, expected, 0, 1e-12)


def test_a_name_with_very_many_readings_is_one_attribute():
    rules = ll.Templates([" ".join(f"word[{k}]" for k in range(12))])
    encoder = TemplateEncoder(rules)
    X = [[" " * 60] * 12, [" " * 720, *[""] * 11]]
    assert encoder.read(X, ReadOptions(True, True, 1)).ids.tolist() == [0, 0]


def test_names_that_no_template_makes_are_kept():
    names = ["other", "word[0]=a", "", "bias"]
    encoder = TemplateEncoder.of_names(ll.Templates(["bias", "word[0]"]), StringTable(names))
    assert list(encoder.names) == names
    assert [encoder.number(name) for name in [*names, "word[0]=b", 3]] == [0, 1, 2, 3, -1, -1]
    templates = ll.Templates(["bias"], transitions=["word[0]"])
    unigram, bigram = TemplateEncoder.of_names(templates, StringTable(names)).kinds()
    assert (unigram.all(), bigram.tolist()) == (True, [False, True, False, False])


def test_a_warm_start_with_other_templates_keeps_the_weights():
    X, y = corpus(50, 20, 3, 0)
    crf = ll.CRF(ll.Templates(["word[0]"]), warm_start=True).fit(X, y)
    before = [source for _, source, _ in crf.weight_names()[:20]]
    crf.set_params(templates=ll.Templates(["word[1]"])).fit(X, y)
    assert [source for _, source, _ in crf.weight_names()[:20]] == before
    assert any(name.startswith("word[1]=") for name, _ in crf.state_weights_)


def test_pruning_forgets_the_values_of_dropped_attributes(tmp_path):
    X = [["often", "secret", "often"]]
    ll.CRF(ll.Templates(["word[0]"]), min_count=2).fit(X, [list("aba")]).save(tmp_path / "model")
    data = (tmp_path / "model").read_bytes()
    assert b"often" in data
    assert b"secret" not in data


@pytest.mark.parametrize(
    "damage",
    [
        lambda slots: np.where(slots == slots.max(), slots.max() + 1, slots),
        lambda slots: np.where(slots == 1, 0, slots),
        lambda slots: np.maximum(slots, 0),
        lambda slots: np.where(slots == -1, -2, slots),
        lambda slots: slots[:-1],
        lambda slots: slots.astype(np.int64),
    ],
)
def test_damaged_slots_are_refused(damage):
    patterns = ll.Templates(["word[0] word[1]"]).patterns
    expanded(table := KeyTable(patterns), [[(word, "") for word in "abcde"]], True)
    values, slots, starts = table.to_stored()
    with pytest.raises(ValueError, match=r"keys|index|offsets|type"):
        KeyTable(patterns, (values, damage(slots), starts))
    with pytest.raises(ValueError, match="damaged"):
        KeyTable(patterns, (StringTable("abc"), slots, starts))


@pytest.mark.parametrize("cells", [[0, 0], [0, 0, 2], [0, -1, 0], [2, 0], [-1], [1, 0, 1, 0]])
def test_a_damaged_list_of_keys_is_refused(cells):
    patterns, values = ll.Templates(["word[0] word[1]"]).patterns, StringTable("ab")
    whole = KeyTable(patterns, (values, np.array([0, 1, 0, 1, 0], np.int32), None))
    assert list(whole.names()) == ["word[0] word[1]=b a", "a"]
    with pytest.raises(ValueError, match="list of keys is damaged"):
        KeyTable(patterns, (values, np.array(cells, np.int32), None))
