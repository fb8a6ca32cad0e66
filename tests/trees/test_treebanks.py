import numpy as np
import pytest

import loglin_core as ll
from loglin_core.formats import read_trees
from loglin_core.trees.treebank import bare_label

tree = ll.Tree.from_string


@pytest.mark.parametrize(
    "label", ["NP-SBJ-1", "NP=2", "NP-LOC-CLR=3", "NP-OB1", "NP-SB", "NP--", "NP-A_OBJ", "NP-sbj"]
)
def test_function_tags_and_indices_are_stripped(label):
    assert bare_label(label) == "NP"


@pytest.mark.parametrize(
    "label",
    [
        "NP|<JJ-NN>",
        "NP^<S-VP>",
        "S-TPC+VP",
        "@NP-DT",
        "-LRB-",
        "N-bar",
        "N-BAR",
        "noun-phrase",
        "VERB-PHRASE",
        "NP[case=nom]",
        "名詞-一般",
        "=",
        "-1",
    ],
)
def test_other_labels_stay_whole(label):
    assert bare_label(label) == label


def test_a_binarised_treebank_keeps_its_helper_symbols():
    trees = [
        tree("(NP (DT the) (NP|<JJ-NN> (JJ big) (NN dog)))"),
        tree("(NP (PRP$ my) (NP|<JJ-NNS> (JJ big) (NNS cats)))"),
    ]
    pcfg = ll.PCFG(vertical=1, horizontal=None, alpha=0).fit(trees)
    found = np.exp(pcfg.log_probability([["the", "big", "dog"], ["the", "big", "cats"]]))
    assert found.tolist() == pytest.approx([0.5, 0])


@pytest.mark.parametrize("model", [ll.PCFG, ll.TreeCRF])
def test_function_tags_can_be_kept(model, tmp_path):
    gold = tree("(S-1 (NP-SBJ (N dogs)) (VP (V bark) (NP (-NONE- *))))")
    model(strip_function_tags=False).fit([gold]).save(tmp_path / "model")
    parser = ll.load(tmp_path / "model")
    assert parser.predict([gold]) == [tree("(S-1 (NP-SBJ (N dogs)) (VP (V bark)))")]
    assert parser.score([gold]) == 1 > parser.score([tree(str(gold).replace("SBJ", "TMP"))])
    if model is ll.PCFG:
        for copy in (ll.PCFG.from_string(parser.to_string()), parser.to_loglinear()):
            assert copy.log_probability([gold], [gold]) == pytest.approx([0])
            assert copy.strip_function_tags is False


@pytest.mark.parametrize("line", ["(())", "( ( ) )", "(ROOT)", "(TOP ())"])
def test_parsers_marks_for_no_parse(write, line):
    assert read_trees(write(f"{line}\n(S a)\n{line}\n")) == [None, tree("(S a)"), None]


def test_nltk_leaves_must_be_words():
    nltk = pytest.importorskip("nltk")
    with pytest.raises(TypeError, match="leaves must be words"):
        ll.PCFG().fit([nltk.Tree("S", [nltk.Tree("NP", [("dogs", "NNS")]), ("bark", "VB")])])
