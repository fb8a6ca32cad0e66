import copy
import pickle
from xml.etree import ElementTree

import pytest

import loglin_core as ll
from loglin_core.formats import read_trees
from loglin_core.metrics import bracket_f1

LINE = "(ROOT (S (NP-SBJ (N dogs)) (VP (V bark))))\n"
PENN = "*x* a header *x*\n\n( (S\n    (NP-SBJ (N dogs) )\n\t(VP (V bark) )))\n"
tree = ll.Tree.from_string


@pytest.mark.parametrize(
    "text", [LINE * 2, PENN * 2, "\ufeff" + (PENN + LINE).replace("\n", "\r\n")]
)
def test_layouts_read_alike(write, text):
    assert [f"{each}\n" for each in read_trees(write(text))] == [LINE] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINE + LINE[:-2] + "\n" + LINE[:-1] + ")\n", "line 2: .*unbalanced"),
        (LINE[:-2] + "\n" + LINE[:-1] + ")\n", "line 1: .*unbalanced"),
        (LINE + LINE[:-1] + ")\n", "line 2: .*unbalanced"),
        (PENN[:-2] + "\n" + PENN[17:], "line 3: .*unclosed"),
        (LINE + "(S (N a)", "line 2: .*unbalanced"),
        ("Trees\n" + LINE, "line 1: 'Trees' is outside"),
        (LINE + "(S (N))", "line 2: a bracket needs"),
    ],
)
def test_bad_brackets_name_the_line(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_trees(write(text))


def test_a_missing_parse_keeps_its_place(write):
    assert read_trees(write(f"()\n{LINE}( )\n")) == [None, tree(LINE), None]
    with pytest.raises(ValueError, match="a bracket needs"):
        tree("()")


def test_a_tree_nested_5000_deep(write):
    text = "(A " * 5000 + "a" + ")" * 5000
    (deep,) = read_trees(write(text))
    assert (str(deep), deep.leaves(), bracket_f1([deep], [deep])) == (text, ["a"], 1)
    assert pickle.loads(pickle.dumps(deep)) == copy.deepcopy(deep) == deep
    assert deep.draw().count("A") == deep._repr_svg_().count(">A<") == 5000


def test_a_tree_that_contains_itself_or_a_number_is_refused():
    loop = tree("(S a)")
    loop.children.append(loop)
    with pytest.raises(ValueError, match="nested at most 1,000,000 deep"):
        loop.leaves()
    with pytest.raises(TypeError, match="leaves must be words, found 3"):
        str(ll.Tree("S", ["a", ll.Tree("N", [3])]))


def test_pictures_keep_text_as_text():
    odd = ll.Tree("LONG-LABEL", [ll.Tree("<b>", ["犬\x1b"]), "a&b"])
    texts = [each.text for each in ElementTree.fromstring(odd._repr_svg_()) if each.text]
    assert texts == ["LONG-LABEL", "<b>", "犬\\x1b", "a&b"]
    assert odd.draw().splitlines() == [" LONG-LABEL", "  ┌──┴───┐", " <b>    a&b", "  │", "犬\\x1b"]


def test_bracket_f1():
    gold = tree("(ROOT (S (NP-SBJ=2 (NP (D a) (N b))) (VP (V c) (NP (-NONE- *))) (. .)))")
    assert bracket_f1([gold], [tree("(TOP (S (NP (X a) (N b)) (VP (V c) (. .))))")]) == 4 / 7
    assert bracket_f1([gold, gold], [gold, None]) == 2 / 3
    with pytest.raises(ValueError, match="item 0: one tree has 1 words"):
        bracket_f1([gold], [tree("(S a)")])
    with pytest.raises(ValueError, match="words differ: 'a' and 'b'"):
        bracket_f1([tree("(S a)")], [tree("(S b)")])
