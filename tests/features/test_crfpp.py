import pytest

import loglin_core as ll


def test_wapitis_capital_macro_gives_lower_case(write, tmp_path):
    templates = ll.Templates.from_crfpp(write("U:w=%X[0,0]\nU:p=%X[-1,0]/%x[0,0]\n"))
    assert templates.attributes([["The"]]) == [[{"U:w=the": 1, "U:p=_B-1/The": 1}]]
    ll.CRF(templates).fit([["The", "Dog"]], [["D", "N"]]).save(tmp_path / "model")
    crf = ll.load(tmp_path / "model")
    assert crf.predict([["DOG"], ["THE"]] * 1500) == [["N"], ["D"]] * 1500


def test_the_capital_macro_of_a_version_1_model_keeps_case():
    record = {"templates": ("U:%X[0,0]",), "crfpp": True}
    assert ll.Templates.from_record(record).attributes([["The"]]) == [[{"U:The": 1}]]


def test_a_comment_may_follow_a_template(write):
    path = write("U:%x[0,0]#%x[1,0]\t# 100% of %x[2,0]\nB # transitions\n")
    assert ll.Templates.from_crfpp(path).templates == ("U:%x[0,0]#%x[1,0]", "B")


@pytest.mark.parametrize("line", ["*:%x[0,0]", 'U:%m[0,0,"^."]', 'U:%T[0,0,"a"]', "U:%x[@1,0]"])
def test_the_rest_of_wapitis_language_is_named(write, line):
    with pytest.raises(ValueError, match=r"line 2: .* Wapiti's"):
        ll.Templates.from_crfpp(write(f"U:%x[0,0]\n{line}\n"))
