import pickle
import re
from random import Random

import pytest

import loglin_core as ll
from tests import peers


def names(templates, x):
    return [list(item) for item in templates.attributes([x])[0]]


def test_the_capital_macro_lowers_the_case_in_a_crfpp_file(write, tmp_path):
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
    assert ll.Templates.from_wapiti(path).templates == ("U:%x[0,0]", "B")


@pytest.mark.parametrize("line", ["*:%x[0,0]", 'U:%m[0,0,"^."]', 'U:%T[0,0,"a"]', "U:%x[@1,0]"])
def test_wapitis_language_in_a_crfpp_file_is_named(write, line):
    with pytest.raises(ValueError, match=r"line 2: .* Wapiti's .* from_wapiti"):
        ll.Templates.from_crfpp(write(f"U:%x[0,0]\n{line}\n"))


@pytest.mark.parametrize(
    ("macro", "word", "value"),
    [
        ("%X[0,0]", "ÉTÉ", "ÉtÉ"),  # only ASCII has cases
        ("%x[-4,0]%x[-5,0]%x[1,0]", "a", "_x-4_x-#_x+1"),
        ("%x[@1,0]%x[@-1,0]%x[@0,0]%x[@-2,0]%x[@2,0]", "a", "aa_x-1_x-1_x+1"),
        (r'%t[-1,0,"\d"]', "a", "true"),  # of the padding
        (r'%t[0,0,"^\u*$"]', "AÉ", "false"),
        ('%m[0,0,"^.?.?.?"]', "éé", r"é\xc3"),
        ('%m[0,0,"^a*"]', "aaa", ""),
        ('%m[0,0,"a*b"]', "caabb", "aab"),
        ('%m[0,0,"a?ab"]', "abcd", "abc"),
        (r'%M[0,0,"\"$\.^"]', 'A"$.^', '"$.^'),
    ],
)
def test_wapitis_macros(write, macro, word, value):
    templates = ll.Templates.from_wapiti(write(f"U:{macro}\n"))
    assert names(pickle.loads(pickle.dumps(templates)), [word]) == [[f"u:{value}"]]


def test_crfpps_padding_counts_any_distance():
    templates = ll.Templates.from_lines([f"U%x[{k},0]" for k in (-4, 5, -8, 9, -10000)], "crfpp")
    assert names(templates, ["a"]) == [["U_B-4", "U_B+5", "U_B-8", "U_B+9", "U_B-10000"]]


def test_no_expression_takes_exponential_time(write):
    templates = ll.Templates.from_wapiti(write(f'u%t[0,0,"{"a?" * 60}{".*" * 60}b"]\n'))
    assert names(templates, ["a" * 5000]) == [["ufalse"]]


@pytest.mark.parametrize(
    "line",
    [
        "x:%x[0,0]",
        "u:%y[0,0]",
        "u:100%",
        "u:%t[0,0]",
        'u:%x[0,0,"a"]',
        'u:%m[0,0,"a**"]',
        'u:%t[0,0,"#"]',
        "u:%x[08,0]",
        "u:%x[99999,0]",
    ],
)
def test_a_template_that_cannot_be_read_names_its_line(write, line):
    with pytest.raises(ValueError, match=r"file\.txt, line 3: "):
        ll.Templates.from_wapiti(write(f"# first\nb\n{line}\n"))


def test_random_templates_make_the_attributes_that_wapiti_makes(write, tmp_path):
    random = Random(0)
    atoms = [*"ab.A1^$", "é", r"\.", *(f"\\{letter}" for letter in "adlpsuwADLPSUW")]

    def expression():
        parts = (
            random.choice(atoms) + random.choice(["", "", "*", "?"])
            for _ in range(random.randrange(5))
        )
        return re.sub(r"^\^[*?]", "^", random.choice(["", "^"]) + "".join(parts)) + random.choice(
            ["", "$"]
        )

    rows = ["0", "0", "-1", "+2", "010", "-0x3", "@1", "@-2", "@0"]
    lines = [
        f'u{k}:%{random.choice("mMt")}[{random.choice(rows)},0,"{expression()}"]'
        for k in range(600)
    ]
    X = [
        [("".join(random.choices("abA1é.^$", k=random.randint(1, 6))),) for _ in range(9)]
        for _ in range(8)
    ]
    templates, model = write("\n".join(lines)), tmp_path / "model"
    data = peers.write_columns(tmp_path / "data", X, [["p", "q", "r"] * 3] * 8)
    peers.run("wapiti", "train", "-i", 1, "--pattern", templates, data, model)
    text = model.read_bytes().decode(errors="backslashreplace").split("#qrk#")[2]
    ours = ll.Templates.from_wapiti(templates).attributes(X)
    assert {name for x in ours for item in x for name in item} == set(
        re.findall(r"\d+:(u.*),\n", text)
    )
