import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import loglin_core as ll
from loglin_core._native.features import StringTable
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.items import ItemEncoder
from tests import helpers


def read(items):
    encoder = ItemEncoder()
    corpus = encoder.read(items, ReadOptions(False, True, 1))
    return [{encoder.name(k): v for k, v in corpus.row(r).items()} for r in range(corpus.n_rows)]


def test_the_meaning_of_a_dict():
    item = {
        "n": 2.5,
        "on": True,
        "off": False,
        "w": "x",
        b"k": b"v",
        "in": {"a": "b", "c": [1, 4]},
        "tags": ["p", "p"],
        "e": np.array([3, 5]),
        7: np.float32(2),
    }
    expected = {
        "n": 2.5,
        "on": 1,
        "w:x": 1,
        "k:v": 1,
        "in:a:b": 1,
        "in:c:0": 1,
        "in:c:1": 4,
        "tags:p": 2,
        "e:0": 3,
        "e:1": 5,
        "7": 2,
    }
    assert read([item]) == [expected]
    assert read([["a", "a"], item, {"b"}]) == [{"a": 2}, expected, {"b": 1}]


def test_bad_items():
    loop = {}
    loop["again"] = loop
    with pytest.raises(ValueError, match="nests more than 32"):
        read([loop])
    with pytest.raises(TypeError, match="item 1: feature 'f' is None"):
        read([{}, {"f": None}])
    with pytest.raises(ValueError, match="item 1: the array of feature 'e'"):
        read([{"e": np.ones(2)}, {"e": np.ones(3)}])


def test_string_table_against_a_dict():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("ab\0é"), random.integers(20))) for _ in range(20_000)]
    table, numbers = StringTable(), {}
    assert table.add(texts).tolist() == [numbers.setdefault(text, len(numbers)) for text in texts]
    assert list(table) == list(numbers)
    assert table.find(["absent", texts[5]]).tolist() == [-1, numbers[texts[5]]]


def names(templates, x):
    return [sorted(item) for item in templates.attributes([x])[0]]


def test_template_functions():
    templates = ll.Templates(
        [f"w[0].{f}" for f in ("lower", "shape", "prefix2", "lower.suffix3")], ["w"]
    )
    assert names(templates, ["Éa-12ÑÜ", "é"]) == [
        ["w[0].lower.suffix3=2ñü", "w[0].lower=éa-12ñü", "w[0].prefix2=Éa", "w[0].shape=Xx-dX"],
        ["w[0].lower.suffix3=é", "w[0].lower=é", "w[0].prefix2=é", "w[0].shape=x"],
    ]


@pytest.mark.parametrize("offsets", [(0,), (-3,), (-1, 2), tuple(range(-9, 9))])
def test_templates_against_plain_python(offsets):
    X = helpers.sentences(300, 9, longest=25)[0]
    template = " ".join(f"word[{k}]" for k in offsets)
    expected = [
        [
            {f"{template}={' '.join(x[t + k] for k in offsets)}": 1}
            if t + min(offsets) >= 0 and t + max(offsets) < len(x)
            else {}
            for t in range(len(x))
        ]
        for x in X
    ]
    assert ll.Templates([template]).attributes(X) == expected


def test_markers_lexicons_and_vectors():
    templates = ll.Templates(
        ["first", "last", "word[0].lower.in(city)", "word[1].vector(v)"],
        lexicons={"city": ["new york", "New York City", ["york"]]},
        vectors={"v": (["York", "is"], [[2.0], [-1.0]])},
    )
    city, vector = "word[0].lower.in(city)=", "word[1].vector(v):0"
    assert templates.attributes([["New", "York", "City", "is", "new"], ["York"]]) == [
        [
            {"first": 1, city + "B": 1, vector: 2},
            {city + "I": 1},
            {city + "E": 1, vector: -1},
            {},
            {"last": 1},
        ],
        [{"first": 1, "last": 1, city + "S": 1}],
    ]


def test_crfpp_files(write):
    templates = ll.Templates.from_crfpp(
        write("\ufeff# Unigram\r\nU00:%x[-2,0]/%x[1,1]\r\n\r\nU01:x\r\nB\r\n")
    )
    x = [("a", "A"), ("b", "B")]
    assert names(templates, x) == [["U00:_B-2/B", "U01:x"], ["U00:_B-1/_B+1", "U01:x"]]
    assert len(ll.CRF(templates).fit([x], [["p", "q"]]).transition_weights_) == 4
    unigrams = ll.Templates.from_crfpp(write("U00:%x[0,0]\n"))
    assert not ll.CRF(unigrams).fit([x], [["p", "q"]]).transition_weights_
    with pytest.raises(ValueError, match=r"line 2: cannot read"):
        ll.Templates.from_crfpp(write("U00:%x[0,0]\nB01:%x[0]\n"))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("word", "cannot read"),
        ("word[0]" + ".lower" * 17, "too many functions; the limit is 16"),
        ("pos[0]", "no column 'pos'"),
        ("word[0].upper", "no function 'upper'"),
        ("word[0].in(city)", "has no 'city'"),
        ("word[99999]", "further than"),
    ],
)
def test_bad_templates(template, message):
    with pytest.raises(ValueError, match=message):
        ll.Templates([template])


def test_bad_tokens():
    with pytest.raises(ValueError, match="sequence 0, item 1: the templates need a tuple of 2"):
        ll.CRF("chunking").fit([[("a", "A"), "b"]], [["p", "q"]])
    with pytest.raises(TypeError, match="should be a list of tokens"):
        ll.CRF("words").fit(["a b"], [["p", "q"]])


@pytest.mark.parametrize("ngrams", [1, 3])
@pytest.mark.parametrize("tfidf", [True, False])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_text_features_match_scikit_learns_matrix(ngrams, tfidf, n_threads):
    random = np.random.default_rng(0)
    letters = [*"abAB_1   .-'\n", *"éÉİßΣ中²\u0301\u00a0😀"]
    texts = [
        "".join(random.choice(letters[: 13 + k % 2 * 99], random.integers(200))) for k in range(900)
    ]
    peer = TfidfVectorizer(sublinear_tf=True) if tfidf else CountVectorizer()
    peer.set_params(
        ngram_range=(1, ngrams),
        preprocessor=lambda text: unicodedata.normalize("NFC", text).lower(),
        token_pattern=r"\w[\w\u0301\u0307]+",  # its default, and the marks that these texts hold
    )
    ours = ll.TextFeatures(ngrams, tfidf, n_threads)
    assert_allclose(
        abs(ours.fit_transform(texts[:800]) - peer.fit_transform(texts[:800])).max(), 0, atol=1e-14
    )
    assert ours.vocabulary_ == peer.vocabulary_
    assert_allclose(
        abs(ours.transform(texts[800:]) - peer.transform(texts[800:])).max(), 0, atol=1e-14
    )


def test_bad_texts():
    with pytest.raises(TypeError, match="expected a list of texts"):
        ll.TextFeatures().fit("one text")
    with pytest.raises(TypeError, match="text 1 should be a string"):
        ll.TextFeatures().fit(["one text", None])
    with pytest.raises(ValueError, match="no word"):
        ll.TextFeatures().fit(["a", ""])
