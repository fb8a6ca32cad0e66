"""Categories, states and stray rows in tables, for classifiers and for networks."""

import json
import unicodedata

import numpy as np
import pytest

import loglin_core as ll
from loglin_core.cli.data_files import Settings
from loglin_core.cli.network_files import StateTable
from loglin_core.formats import read_csv

SURVEY = "rain,level,bit\n" + "yes,2,1\nno,5,0\nno,2,1\n" * 2


def states(path, **settings):
    X = StateTable(path, "utf-8", Settings(**settings)).read().X
    return {name: sorted(set(column) - {None}) for name, column in X.items()}


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("dark red", "dark\u00a0red"),
        ("red", "red\u00a0"),
        ("red", "red\u200b"),
        ("rosé", unicodedata.normalize("NFD", "rosé")),
        ("true", "TRUE"),
        ("1", "1.0"),
        ("1", "1E+00"),
    ],
)
def test_one_category_however_it_is_encoded(write, usual, other):
    path = write("x,y\n" + "".join(f"{cell},{cell}\n" for cell in [usual, other, usual, *"aabb"]))
    X, y = read_csv(path, "y")
    assert (
        {row["x"] for row in X}
        == set(y)
        == set(states(path, header=True)["x"])
        == {usual, "a", "b"}
    )


@pytest.mark.parametrize(
    ("usual", "other"),
    [("Red", "red"), ("Y", "y"), ("red", "red."), ("a b", "a  b"), ("no", "\uff4eo")],
)
def test_categories_that_look_alike_get_a_warning(write, usual, other):
    path = write(f"x,y\n{usual},a\n{other},b\n{usual},a\n{usual},b\n")
    for read in (lambda: read_csv(path, "y"), lambda: states(path)):
        with pytest.warns(ll.InputWarning, match="line 3: in column 'x', .* differ only in"):
            read()


def test_codes_and_text_stay_as_they_are(write):
    assert read_csv(write("x,y\na,01\nb,1\nc,1e2\nd,100\n"), "y")[1] == ["01", "1", "1e2", "100"]
    assert read_csv(write("x,y\na\u00a0b,c\n"), "y", "x")[0] == ["a\u00a0b"]
    assert states(write("x,y\n" + "01,5%\n1,10%\n" * 2)) == {"x": ["01", "1"], "y": ["10%", "5%"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1E+00", "1", "0.00E+00"], [0, 1]),
        (["\u22121", "\uff12", "1 000"], [-1, 2, 1000]),
        (["0,5", "1,5", "5,0E-01"], ["0.5", "1.5"]),
        (["1\u00a0000,5", "2,5"], ["1000.5", "2.5"]),
        (["1,000,000", "1", "1,000"], [1, 1000, 1_000_000]),
    ],
)
def test_numbers_as_states(write, cells, expected):
    assert states(write("x;y\n" + "".join(f"{cell};a\n" for cell in cells * 2)))["x"] == expected


def test_a_state_that_could_be_two_numbers(run, write):
    path = write("x;y\n" + "1;a\n1,000;b\n" * 2)
    assert "set --decimal" in run("train", "bayesiannetwork", path, "-o", "model", status=2)
    run("train", "bayesiannetwork", path, "-o", "model", "--decimal", ".")
    assert ll.load("model").states_["x"] == [1, 1000]


@pytest.mark.parametrize(
    "last", ["Total,18,4", "Total,,", "Mean,3,0.67", ",18,4", "Summe,18,4", "6,18,4"]
)
@pytest.mark.parametrize("header", [None, True])
def test_a_last_row_of_totals_is_refused(write, last, header):
    path = write(f"{SURVEY}{last}\n")
    for read in (lambda: states(path, header=header), lambda: read_csv(path, "bit", None, header)):
        with pytest.raises(ValueError, match=r"line 8: .* totals"):
            read()


@pytest.mark.parametrize("units", [",mm,", "yes/no,mm,-", "(y/n),(mm),(0/1)"])
@pytest.mark.parametrize("header", [None, True])
def test_a_row_of_units_is_refused(write, units, header):
    with pytest.raises(ValueError, match=r"line 2: .* (units|headings)"):
        states(write(SURVEY.replace("bit\n", f"bit\n{units}\n")), header=header)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"{SURVEY}Source: our survey,,\n", 8),
        (f"{SURVEY}n=6,3,0.67\n", 8),
        (f"{SURVEY}Subtotal,18,4\nyes,2,1\nno,5,0\n", 8),
        (SURVEY.replace("bit\n", "bit\n,-,\n"), 2),
        ("a,b\n(y/n),\n" + "y,up\nn,down\n" * 2, 2),
        ("a,b\n" + "1,x\n2,y\n" * 2 + "about 2,x\n", 6),
    ],
)
def test_other_rows_that_are_no_data_get_a_warning(write, text, line):
    with pytest.warns(ll.InputWarning, match=f"line {line}: "):
        states(write(text), header=True)


def test_ordinary_last_rows_are_data(write):
    assert len(read_csv(write("x,y\n1,a\n2,b\n3,c\n"), "y")[0]) == 3
    assert states(write(f"{SURVEY}maybe,5,1\n"))["rain"] == ["maybe", "no", "yes"]
    assert states(write(f"{SURVEY},,1\n"))["bit"] == [0, 1]


def test_numbers_never_turn_into_categories_in_silence(write):
    def table(cells):
        return write("x,y\n" + "".join(f"{cell},a\n" for cell in cells))

    assert read_csv(table(["1.5-", "\uff12", "\u20133"]), "y")[0] == [
        {"x": v} for v in (-1.5, 2, -3)
    ]
    with pytest.raises(ValueError, match="line 14: 'unknown'"):
        read_csv(table([*range(12), *["unknown"] * 4]), "y")
    with pytest.warns(ll.InputWarning, match="'0 kg' has a unit"):
        read_csv(table(f"{k} kg" for k in range(12)), "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,a\n2,#REF!\n", "line 3: '#REF!'"),
        ("x,x,y\n1,2,a\n", "more than one column"),
        ("x,y\nx,y\n", "no rows below its header"),
        ("% notes\n@relation r\n@attribute x real\n@data\n1,a\n", "ARFF"),
    ],
)
def test_refusals(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_csv(write(text), "y")


def test_later_files_are_written_as_the_model_knows_them(run, write):
    run("train", "maxent", write("x,y\n" + "rosé,a\nTRUE,b\n" * 4), "-o", "model", "--label", "y")
    later = unicodedata.normalize("NFD", "x,y\nRosé,A\ntrue,b\n")
    assert run("predict", "model", stdin=later) == "a\nb\n"
    assert json.loads(run("evaluate", "model", write(later), "--json"))["accuracy"] == 1
    ll.MaxEnt().fit([{"zip": "10"}, {"zip": "20"}], ["a", "b"]).save("model")
    assert run("predict", "model", stdin="zip\n20\n10\n") == "b\na\n"
    run("train", "bayesiannetwork", write(SURVEY), "-o", "model")
    later = "Rain;level;bit\nYES;2E+00;\n"
    assert run("predict", "model", stdin=later) == "rain,level,bit\nyes,2,1\n"


def test_a_networks_table_with_spaces_between_its_cells(tmp_path, write):
    np.savetxt(tmp_path / "rows", [[0, 1], [1, 1]])
    assert states(tmp_path / "rows") == {0: [0, 1], 1: [1]}
    assert states(write('"a"  "b c" \n' + 'no   "very wet"\n' * 2)) == {
        "a": ["no"],
        "b c": ["very wet"],
    }


def test_a_mark_for_a_missing_label_gets_a_warning(write):
    with pytest.warns(ll.InputWarning, match="line 3: .*'NA' becomes a class"):
        read_csv(write("x,y\n1,0\n2,NA\n3,1\n"), "y")
    assert read_csv(write("x,y\n1,EU\n2,NA\n"), "y")[1] == ["EU", "NA"]


@pytest.mark.parametrize(
    "column",
    [
        [*map(str, range(1, 23)), *"XYXYX"],
        [*map(str, range(12)), "12+", "12+"],
        [f"{row}{seat}" for row in range(1, 7) for seat in "AB"],
        ["1st", "2nd", "3rd", *(f"{k}th" for k in range(4, 15))],
    ],
)
def test_codes_with_digits_are_categories(write, column):
    X, _ = read_csv(write("x,y\n" + "".join(f"{cell},a\n" for cell in column)), "y")
    assert [row["x"] for row in X] == column


@pytest.mark.parametrize("labels", [["good", "poor", "average"], ["good", "average", "poor"]])
def test_a_class_may_be_called_average(write, labels):
    assert read_csv(write("x,y\n9,{}\n1,{}\n4,{}\n".format(*labels)), "y")[1] == labels


def test_a_first_cell_may_hold_json(write):
    path = write('{"a": 1}\tx\n{"a": 2}\tx\n')
    assert read_csv(path, 1, 0) == (['{"a": 1}', '{"a": 2}'], ["x", "x"])
