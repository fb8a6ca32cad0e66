"""The models that take bare words, on text that differs from what they were trained on."""

import io
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import loglin_core as ll
from loglin_core.formats import Lines

TEXT = ["un résumé à Hà Nội", "한국어 résumé là", "un café à côté"]
OTHER = ["a summary in Ha Noi", "Korean summary there", "a coffee next door"]
TREES = ["(S (D un) (N résumé))", "(S (V résumé) à (N café))", "(S (N 한국어) (V né))"]


def written(form, lines):
    return [unicodedata.normalize(form, line) for line in lines]


def words(lines):
    return [line.split() for line in lines]


SOURCES = {
    "lists": words,
    "tuples": lambda lines: map(tuple, words(lines)),
    "lines": Lines,
    "file": lambda lines: io.BytesIO("\n".join(lines).encode()),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize(("trained", "given"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_equivalent_text_scores_and_aligns_alike(source, trained, given):
    seen, new = written(trained, TEXT), written(given, TEXT)
    lm = ll.NGram(2, "witten-bell").fit(source(seen))
    assert lm.perplexity(source(new)) == lm.perplexity(words(seen))
    assert lm.next_distribution(words(new)[0][:2]) == lm.next_distribution(words(seen)[0][:2])
    assert not lm.unknown_shares(source(new)).any()
    literal = ll.NGram(2, "witten-bell", normalize=None).fit(source(seen))
    assert literal.unknown_shares(source(new)).all()
    aligner = ll.Aligner("ibm1").fit(source(seen), words(OTHER))
    found, expected = (aligner.predict_proba(source(x), words(OTHER))[0] for x in (new, seen))
    assert found.tolist() == expected.tolist()
    assert aligner.translation_probability("summary", words(new)[0][1]) > 0


@pytest.mark.parametrize("source", [list, Lines, lambda lines: map(list, lines)])
def test_an_accent_joins_its_letter_in_a_model_of_characters(source):
    lm = ll.NGram(2, "witten-bell", unit="characters").fit(TEXT)
    assert lm.perplexity(source(written("NFD", TEXT))) == lm.perplexity(TEXT)


@pytest.mark.parametrize(
    "fit", [ll.PCFG().fit, ll.TreeCRF().fit, lambda trees: ll.PCFG().fit(trees).to_loglinear()]
)
@pytest.mark.parametrize(("trained", "given"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_equivalent_text_parses_alike_and_keeps_its_spelling(fit, trained, given):
    seen, new = (list(map(ll.Tree.from_string, written(form, TREES))) for form in (trained, given))
    parser = fit(seen)
    assert parser.predict(new) == new
    assert parser.score(new, seen) == 1
    assert parser.log_probability(new, new).tolist() == parser.log_probability(new, seen).tolist()
    charts = [parser.chart(trees[1].leaves()) for trees in (new, seen)]
    assert charts[0].log_partition() == charts[1].log_partition() > -100


def test_em_counts_equivalent_words_together():
    sentences = [["né", "là"], written("NFD", ["né", "là"])]
    pcfg = ll.PCFG.random(1, sentences[1]).fit(sentences)
    assert pcfg.counts_["S", "né"] == pytest.approx(2)


def test_models_from_files_take_words_as_they_are_written(tmp_path):
    ll.NGram(2, "witten-bell").fit(Lines(TEXT)).to_arpa(tmp_path / "lm")
    models = [ll.NGram.from_arpa(tmp_path / "lm")]
    for path in (Path(__file__).parent / "saved" / "1").iterdir():
        if any(name in path.name.lower() for name in ("ngram", "aligner", "pcfg", "tree")):
            models.append(ll.load(path))
    assert len(models) >= 5
    assert {model.normalize for model in models} == {None}


@pytest.mark.parametrize(
    ("library", "column"), [("pandas", "Series"), ("polars", "Series"), ("pyarrow", "array")]
)
def test_columns_of_any_library_hold_sentences_or_words(library, column):
    make = getattr(pytest.importorskip(library), column)
    lm = ll.NGram(2, "witten-bell").fit(Lines(make(TEXT)))
    aligner = ll.Aligner("ibm1").fit(make(words(TEXT)), make(words(OTHER)))
    pcfg = ll.PCFG(n_hidden=1).fit(make(words(TEXT)))
    for call in (lm.perplexity, pcfg.predict, lambda X: aligner.predict(X, words(OTHER))):
        assert call(make(words(TEXT))) == call(map(make, words(TEXT))) == call(words(TEXT))
    # The models that split text themselves take an Arrow column of strings as lines.
    column = make(TEXT, dtype="string[pyarrow]") if library == "pandas" else make(TEXT)
    assert lm.perplexity(column) == lm.perplexity(words(TEXT))
    assert aligner.predict(column, words(OTHER)) == aligner.predict(words(TEXT), words(OTHER))
    broken = make([line.replace(" ", "\n") for line in TEXT])  # a pair is a pair all the same
    assert aligner.predict(Lines(broken), words(OTHER)) == aligner.predict(column, words(OTHER))
    for call, X in ((pcfg.predict, column), (lm.perplexity, TEXT)):
        with pytest.raises(TypeError, match="list of words"):
            call(X)


def test_what_has_no_order_or_is_a_table_is_refused():
    frame = pytest.importorskip("pandas").DataFrame({"text": TEXT})
    for model in (ll.NGram(2, "witten-bell"), ll.PCFG(n_hidden=1)):
        for X in (frame, [frame], Lines(frame), [{"a", "b"}]):
            with pytest.raises(TypeError, match=r"list of|no order"):
                model.fit(X)


def test_text_that_is_nearly_all_unknown_gets_a_warning():
    unsplit = [[line] for line in TEXT] * 20
    aligner = ll.Aligner("ibm1").fit(words(TEXT), words(OTHER))
    for call in (
        ll.NGram(2, "witten-bell").fit(words(TEXT)).perplexity,
        ll.PCFG(n_hidden=1, alpha=0).fit(words(TEXT)).predict,
        lambda X: aligner.predict(X, words(OTHER) * 20),
    ):
        with pytest.warns(ll.InputWarning, match="knows almost nothing"):
            call(unsplit)


def test_swapped_languages_get_a_warning():
    aligner = ll.Aligner("ibm1").fit(words(TEXT), words(OTHER))
    with pytest.warns(ll.InputWarning, match="swap the two"):
        aligner.predict(words(OTHER), words(TEXT))


def test_words_for_a_model_of_characters_get_a_warning():
    with pytest.warns(ll.InputWarning, match="model of characters"):
        ll.NGram(2, "witten-bell", unit="characters").fit(words(TEXT))


@pytest.mark.filterwarnings("error")
def test_a_long_text_of_characters_needs_no_warning():
    letters = np.random.default_rng(0).zipf(2, (300, 60)) % 40
    text = ["".join(chr(ord("0") + k) for k in row) for row in letters]
    with pytest.warns(UserWarning, match="discounts for order 1,"):
        words = ll.NGram(3).fit(map(list, text))
    characters = ll.NGram(3, unit="characters").fit(text)
    assert characters.perplexity(text) == words.perplexity(map(list, text))


@pytest.mark.parametrize("rule", ["N -> dog [1]", "N -> \u2018dog\u2019 [1]", "n -> 'dog' [1]"])
def test_a_symbol_without_rules_gets_a_warning(rule):
    with pytest.warns(ll.InputWarning, match="have no rules"):
        ll.PCFG.from_string(f"S -> N 'barks' [1]\n{rule}")
