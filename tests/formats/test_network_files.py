import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.formats import bif, uai
from tests.formats.samples import BIF


@pytest.mark.parametrize("table", ["0.9 0.2 0.1 0.8", "0.9 0.1 0.2 0.8"])
def test_a_bayes_table_is_read_in_the_order_in_which_it_sums_to_one(write, table):
    net = ll.MarkovNetwork.from_uai(write(f"BAYES 2 2 2 2 1 0 2 0 1 2 0.3 0.7 4 {table}"))
    assert net.marginals()[1] == pytest.approx([0.41, 0.59])


def test_pgmpy_lists_several_parents_in_reverse(write):
    table = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3))
    written = " ".join(map(str, table.T.ravel()))
    path = write(f"BAYES 3 2 3 4 3 1 0 1 1 3 0 1 2 2 .5 .5 3 .2 .3 .5 24 {written}")
    assert_allclose(uai.read(path, "utf-8")[2][5:], table.ravel())


def test_a_bayes_table_that_sums_to_one_in_no_order_gets_a_warning(write):
    with pytest.warns(ll.InputWarning, match="factor 1, the last variable's"):
        ll.MarkovNetwork.from_uai(write("BAYES 2 2 2 2 1 0 2 0 1 2 .3 .7 4 .9 .3 .2 .8"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"wet grass"', "wet grass"),
        ("property x = 1;", "property source = ftp://x ;"),
        ("property x = 1;", 'property note = 5" /* of rain;\nproperty b = "x; y";'),
        ("/* another */", "Conditional tables"),
        ("/* another */", "Probability tables (Smith, 1999)\n-----"),
        ("network lawn", "Network of a lawn\n\nnetwork\nlawn"),
        ("0, 1; }", "0, 1; };\nEnd of file"),
        ('slip | rain, "wet grass"', 'slip rain "wet grass"'),
        ("{ dry, damp, soaked }", "{ dry damp, soaked }"),
    ],
)
def test_bif_as_people_type_it(write, old, new):
    assert old in BIF
    expected = bif.read(write(BIF), "utf-8")
    found = bif.read(write(BIF.replace(old, new)), "utf-8")
    assert found[:2] == expected[:2]
    for name, table in expected.tables.items():
        assert_allclose(found.tables[name], table)


def test_bif_states_may_hold_spaces_and_keywords(write):
    text = BIF.replace("yes", "very low").replace("no", "property damage")
    net = ll.BayesianNetwork.from_bif(write(text.replace("slip", "network")))
    assert net.states["rain"] == ["very low", "property damage"]
    assert net.tables_["network"][1, 0].tolist() == [0, 1]


def test_a_row_outside_its_table_is_no_title(write):
    with pytest.raises(ValueError, match="line 11: expected 'network'"):
        ll.BayesianNetwork.from_bif(write(BIF.replace("(no, dry) 0, 1; }", "} (no, dry) 0, 1;")))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('<?xml version="1.0"?>\n<BIF VERSION="0.3"><NETWORK></NETWORK></BIF>', "XMLBIF"),
        ('<?xml version="1.0"?>\n<smile version="1.0"></smile>', "XDSL"),
        ('% made by hand\nnet\n{\n}\nnode a\n{\n  states = ("x" "y");\n}\n', "Hugin's NET"),
        ('belief network "a"\nnode a {\n}\n', "DSC"),
        ("BAYES\n1\n2\n1\n1 0\n2 .5 .5\n", "from_uai"),
    ],
)
def test_other_formats_are_named(write, text, name):
    with pytest.raises(ValueError, match=f"is not BIF but .*{name}"):
        ll.BayesianNetwork.from_bif(write(text))
