"""Regular expressions, n-grams, clusters and feature dicts in templates, and the preset "rich"."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests import helpers


def values(template, words, **lists):
    (items,) = ll.Templates([template], **lists).attributes([words], None)
    return [[name.removeprefix(template + "=") for name in item] for item in items]


def random_expression(random, depth=0):
    """Return an expression in which nothing that can be empty is repeated."""
    atoms = ["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\w", r"\(", "[)(]", " ", r"\x61"]
    pieces = []
    for k in range(random.integers(1, 4)):
        atom = random.choice(atoms)
        if depth < 2 and random.random() < 0.3:
            branches = [random_expression(random, depth + 1) for _ in range(random.integers(1, 3))]
            atom = random.choice(["(", "(?:"]) + "|".join(branches) + ")"
        repeats = ["", "", "+", "+?", "{2}", "{1,2}?", *["*", "?", "*?", "??", "{,2}"] * (k > 0)]
        pieces.append(random.choice([""] * 8 + ["^", r"\b", r"\B"]) + atom + random.choice(repeats))
    return "".join(pieces) + random.choice(["", "", "", "$"])


def test_regular_expressions_match_as_pythons_do():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("aabbAé1( "), random.integers(1, 8))) for _ in range(40)]
    for _ in range(300):
        expression = random.choice(["", "", "(?i)"]) + random_expression(random)
        found = [re.search(expression, word) for word in words]
        assert values(f"word[0].match({expression})", words) == [[m[0]] if m else [] for m in found]
        assert values(f"word[0].test({expression})", words) == [
            [str(bool(m)).lower()] for m in found
        ]


@pytest.mark.parametrize("expression", ["(a+)+b", "(a|aa)*b", "(a*)*b", "(.*){20}b"])
def test_no_expression_takes_exponential_time(expression):
    assert values(f"word[0].test({expression})", ["a" * 20_000]) == [["false"]]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("*a", "does not compile"),
        ("[b-a]", "does not compile"),
        ("(a", "no parenthesis closes"),
        (r"(a)\1", "not supported"),
        ("a(?=b)", "not supported"),
        ("a++", "not supported"),
        ("(a{999}){999}", "repeats too much"),
        ("(" * 60 + ")" * 60, "nest at most"),
        ("a" * 3000, "at most 2000"),
    ],
)
def test_a_bad_expression_names_its_template(expression, message):
    with pytest.raises(ValueError, match=f"template 'word.*{message}"):
        ll.Templates([f"word[0].match({expression})"])


def test_functions_that_may_give_nothing():
    words = ["née", "ab", "New", "York"]
    assert values("word[0].ngrams2", words) == [
        ["né", "ée"],
        ["ab"],
        ["Ne", "ew"],
        ["Yo", "or", "rk"],
    ]
    assert values("word[0].longer2.suffix2", words) == [["ée"], [], ["ew"], ["rk"]]
    assert values("word[0].unless(k).lower", words, lexicons={"k": ["New York"]}) == [
        ["née"],
        ["ab"],
        [],
        [],
    ]
    clusters = {7: {"new": 1, "ab": "x"}}
    assert values("word[1].lower.cluster(7)", words, clusters=clusters) == [["x"], ["1"], [], []]
    assert values(r"word[0].match(\w$) word[1].test(^[A-Z] ?)", words)[:2] == [
        ["e false"],
        ["b true"],
    ]


def test_a_tokens_dict_joins_the_attributes_of_the_templates():
    X, y = helpers.sentences()
    extras = [
        [{"odd": int(w[1]) % 2 == 1, "size": 0.5 * len(x)} if w[0] != "a" else {} for w in x]
        for x in X
    ]
    templates = ll.Templates(["word[0]", "word[1].prefix1"])
    tokens = [list(zip(x, dicts, strict=True)) for x, dicts in zip(X, extras, strict=True)]
    joined = [
        [a | b for a, b in zip(*pair, strict=True)]
        for pair in zip(templates.attributes(X), extras, strict=True)
    ]
    model, plain = ll.CRF(templates, tol=1e-10).fit(tokens, y), ll.CRF(tol=1e-10).fit(joined, y)
    assert_allclose(model.objective_, plain.objective_, 1e-9)
    assert_allclose(
        model.predict_marginals(tokens[:1])[0], plain.predict_marginals(joined[:1])[0], 0, 1e-4
    )
    with pytest.raises(ValueError, match=r"sequence 0, item 1.*size"):
        model.predict([[("a0", {}), ("a1", {"size": np.nan})]])


def test_rich_reads_every_column_of_tuples_and_frames():
    X, y = helpers.sentences()
    tokens = [[("same", word, {"own": 1}) for word in x] for x in X]
    model = ll.CRF("rich").fit((iter(x) for x in tokens), iter(y))
    assert model.score(tokens, y) > 0.85 and ("own", "L0") in model.state_weights_
    frames = [pd.DataFrame({"form": "same", "tag": x}) for x in X]
    assert ll.CRF("rich").fit(frames, y).score(frames, y) > 0.85


def test_rich_keeps_its_word_lists_in_a_later_batch_and_renews_them_in_a_fit():
    X, y = helpers.sentences(60)
    model = ll.CRF("rich", warm_start=True).fit(X[:10], y[:10])
    templates = model.state_.encoder.templates.to_record()
    model.partial_fit(X[10:], y[10:])
    assert list(model.state_.encoder.templates.to_record()["lexicons"]["frequent"]) == list(
        templates["lexicons"]["frequent"]
    )
    assert_allclose(
        model.fit(X, y).log_probability(X, y).sum(),
        ll.CRF("rich").fit(X, y).log_probability(X, y).sum(),
        0.1,
    )


def test_the_rich_preset_reads_columns_of_any_name():
    frame = pytest.importorskip("pandas").DataFrame({"the word": ["a", "a"], "tag [1]": ["p", "q"]})
    model = ll.CRF("rich", clusters={2: {"a": 1}}).fit([frame], [["x", "y"]])
    assert model.state_weights_["tag__1_[0]=q", "y"] > 0
    assert pickle.loads(pickle.dumps(model)).predict([frame]) == [["x", "y"]]
