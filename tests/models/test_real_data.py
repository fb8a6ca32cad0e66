"""Quality on public data. The peers' figures are from docs/performance.md."""

import numpy as np
import pytest

import loglin_core as ll
from loglin_core.formats import Lines, read_conll, read_conllu, read_csv, read_libsvm, read_trees
from loglin_core.metrics import span_f1
from tests.helpers import CRFSUITE_MODEL, hide


@pytest.fixture(scope="module")
def chunking(data):
    return [read_conll(data / "conll2000" / f"{name}.txt.gz") for name in ("train", "test")]


@pytest.fixture(scope="module")
def english(data):
    return [
        read_conllu(data / "ud-ewt" / f"en_ewt-ud-{name}.conllu.gz") for name in ("train", "test")
    ]


def test_chunking_reaches_crfsuites_optimum(chunking):
    train, (X, y) = chunking
    crf = ll.CRF("chunking", **CRFSUITE_MODEL).fit(*train)
    assert len(crf.weights_) == 452_755
    assert 13139.26 < crf.objective_ <= 13139.41
    assert span_f1(y, crf.predict(X)) >= 0.935


@pytest.mark.parametrize("model", [ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM])
def test_other_taggers_come_close(chunking, model):
    train, (X, y) = chunking
    assert span_f1(y, model("chunking").fit(*train).predict(X)) > 0.9361 - 0.015


def test_half_the_labels_hidden(chunking):
    train, (X, y) = chunking
    tokens, labels = (part[:2000] for part in train)
    whole, half = (ll.CRF("chunking").fit(tokens, given) for given in (labels, hide(labels, 0.5)))
    assert span_f1(y, half.predict(X)) > span_f1(y, whole.predict(X)) - 0.02


def test_spanish_entities(data):
    train, (X, y) = (
        read_conll(data / "conll2002" / f"esp.{name}.gz") for name in ("train", "testb")
    )
    assert span_f1(y, ll.CRF("words").fit(*train).predict(X)) >= 0.7942
    with pytest.raises(ValueError, match="repair=True"):
        ll.CRF("words", constraints="iob2").fit(*train)


def test_english_parts_of_speech(english):
    train, test = english
    assert ll.CRF("words").fit(*train).score(*test) >= 0.9441
    hmm = ll.HMM().fit(*train)
    assert hmm.score(*test) >= 0.92
    np.testing.assert_allclose(
        hmm.to_loglinear().log_probability(*test), hmm.log_probability(*test), 0, 1e-9
    )


def test_newsgroups(data):
    train, test = (
        read_csv(data / "newsgroups" / f"{name}.tsv.gz", 0, 1) for name in ("train", "test")
    )
    assert 3916.29 < ll.MaxEnt(l2=0.05, features=ll.TextFeatures()).fit(*train).objective_ < 3916.5
    assert ll.LinearSVM(features=ll.TextFeatures()).fit(*train).score(*test) >= 0.856
    bayes = ll.NaiveBayes(0.01, features=ll.TextFeatures(tfidf=False)).fit(*train)
    assert bayes.score(*test) == pytest.approx(0.8039, abs=1e-4)


def test_a9a(data):
    train = read_libsvm(data / "a9a" / "a9a.gz")
    assert ll.LogisticRegression().fit(*train).objective_ == pytest.approx(10528.5724, abs=1e-3)
    assert ll.LogisticRegression(l1_ratio=1).fit(*train).objective_ < 10558.7


def test_perplexities_are_kenlms(data):
    train, test = (
        [line.replace("<unk>", "UNK") for line in Lines(data / "ptb-lm" / f"ptb.{name}.txt.gz")]
        for name in ("train", "test")
    )
    found = [ll.NGram(order).fit(Lines(train)).perplexity(Lines(test)) for order in (3, 5)]
    assert found == pytest.approx([148.281, 141.186], abs=0.001)


def test_a_treebank_grammar_parses(data):
    train, dev = (read_trees(data / "gum" / f"{name}.trees.gz") for name in ("train", "dev"))
    assert ll.PCFG().fit(train).score([tree for tree in dev if len(tree.leaves()) <= 20]) > 0.76
