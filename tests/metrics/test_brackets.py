import pytest

from loglin_core import Tree
from loglin_core.metrics import bracket_f1, bracket_report

GOLD = "(S (NP (N dogs)) (VP (V give) (PRT (RP up))) (. .))"


def f1(gold, predicted, **options):
    return bracket_f1([Tree.from_string(gold)], [Tree.from_string(predicted)], **options)


@pytest.mark.parametrize(
    "predicted",
    [
        "(S (NP (N dogs)) (VP (V give) (PRT (RP up)) (. .)))",
        "(S (NP (N dogs)) (VP (V give) (ADVP (RB up))) (. .))",
        "(S (NP (N dogs)) (VP (V give) (PRT (RP up))) (X (. .)))",
        "(S (NP (N dogs)) (VP (V give) (PRT (RP up) (SYM .))))",
        "(S (NP-whatever (N dogs)) (VP (V give) (PRT (RP up))) (. .))",
    ],
)
def test_evalb_forgives_punctuation_particles_and_suffixes(predicted):
    assert f1(GOLD, predicted, evalb=True) == 1 > f1(GOLD, predicted)


@pytest.mark.parametrize("evalb", [False, True])
def test_a_top_node_counts_unless_it_only_wraps_the_tree(evalb):
    assert f1(GOLD, GOLD.replace("(S", "(SQ"), evalb=evalb) == 0.75
    for wrapped in ("({})", "(ROOT {})", "(TOP {})", "(S1 {})", "(VROOT {})", "((TOP {}))"):
        assert f1(GOLD, wrapped.format(GOLD), evalb=evalb) == 1


def test_labels_that_are_no_function_tags_stay_apart():
    tree = "(NP (D the) ({} (J big) (N dog)))".format
    assert f1(tree("NP|<JJ-NN>"), tree("NP|<JJ-NNS>")) == 0.5
    assert f1(tree("NP-SBJ"), tree("NP-TMP")) == 1
    assert f1(tree("NP-SBJ"), tree("NP-TMP"), strip_function_tags=False) == 0.5


def test_a_missing_parse_misses_its_brackets_under_evalb_too():
    gold = Tree.from_string(GOLD)
    assert bracket_report([gold, gold], [gold, None], evalb=True).micro["recall"] == 0.5
