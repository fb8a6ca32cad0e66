import gzip
import re

import pytest

import loglin_core as ll
from loglin_core.cli.convert import read_grammar
from loglin_core.formats import read_conll, read_conllu, read_crfsuite, read_csv, read_libsvm
from loglin_core.formats.tables import Table
from tests.formats.samples import ARPA, BIF, CONLL, CONLLU, CRFPP, GRAMMAR, TABLE, TREES, UAI

CONLL_READ = [[("Él", "PRP"), ("#", "#")], [("runs", "VBZ")]], [["B-NP", "O"], ["B-VP"]]
TABLE_READ = [{"Size": 1.5, "Colour": "red"}, {"Size": -2, "Colour": "dark blue"}], ["a", "b"]


def libsvm(path):
    X, y = read_libsvm(path)
    return X.toarray().tolist(), y.tolist()


READERS = {
    "conll": (read_conll, CONLL, CONLL_READ),
    "conllu": (read_conllu, CONLLU, ([[("de",), ("el",)]], [["ADP", "DET"]])),
    "crfsuite": (
        read_crfsuite,
        "a\tx\tx:2\ty\\:z\\\\:-1\n\nb\tends \n",
        ([[{"x": 3, "y:z\\": -1}], [{"ends ": 1}]], [["a"], ["b"]]),
    ),
    "libsvm": (libsvm, "+1 qid:1 3:2 1:.5 # note\n-1\n", ([[0.5, 0, 2], [0, 0, 0]], [1, -1])),
    "csv": (lambda path: read_csv(path, "label"), TABLE, TABLE_READ),
}
SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "cr cr lf": lambda text: text.replace("\n", "\r\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no last line end": lambda text: text[:-1],
    "blank lines around": lambda text: f"\n\n{text}\n \n\n",
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("change", SAVED_AS)
def test_files_as_people_save_them(write, reader, change):
    read, text, expected = READERS[reader]
    assert read(write(SAVED_AS[change](text))) == expected


MODELS = {
    "arpa": (lambda path: dict(ll.NGram.from_arpa(path).probabilities_), ARPA),
    "bif": (lambda path: repr(ll.BayesianNetwork.from_bif(path).tables_), BIF.replace("wet ", "")),
    "uai": (lambda path: repr(ll.MarkovNetwork.from_uai(path).factors_), UAI),
    "evidence": (ll.formats.read_uai_evidence, "2\n0 1\n2 2\n"),
    "trees": (ll.formats.read_trees, TREES),
    "grammar": (lambda path: read_grammar(path, "utf-8").to_string(), GRAMMAR),
    "crfpp": (lambda path: ll.Templates.from_crfpp(path).templates, CRFPP),
}


@pytest.mark.parametrize("reader", MODELS)
def test_models_as_people_save_them(write, reader):
    read, text = MODELS[reader]
    expected = read(write(text))
    for changed in (*(change(text) for change in SAVED_AS.values()), text.replace(" ", "\t")):
        assert read(write(changed)) == expected
    for content in (text.encode("utf-16"), f"# é\n{text}".encode("latin-1")):
        with pytest.raises(ValueError, match="`encoding`"):
            read(write(content))
    zipped = gzip.compress(text.encode())
    assert read(write(zipped, "file.gz")) == expected
    with pytest.raises(ValueError, match="gzip data is damaged"):
        read(write(zipped[:-8] + bytes(4) + zipped[-4:], "file.gz"))


@pytest.mark.parametrize("reader", READERS)
def test_gzip_other_encodings_and_empty_files(write, reader):
    read, text, expected = READERS[reader]
    assert read(write(gzip.compress(text.encode()), "file.gz")) == expected
    with pytest.raises(ValueError, match="gzip data is damaged"):
        read(write(gzip.compress(text.encode())[:-9], "file.gz"))
    for content in (text.encode("utf-16"), text.encode("utf-16-le"), "\n\né".encode("cp1252")):
        with pytest.raises(ValueError, match=r"line [13]: .*`encoding`"):
            read(write(content))
    with pytest.raises(ValueError, match="holds no"):
        read(write("\n"))


@pytest.mark.parametrize(
    "text",
    [
        *(CONLL.replace(" ", separator) for separator in ("\t", "   ", " \t", ",", ";")),
        "-DOCSTART- -X- -X- O\n\n" + CONLL,
        "Word POS Chunk\n" + CONLL,
        re.sub(r"(\S+)", r'"\1"', CONLL).replace(" ", "\t"),
        "# sent_id = 1\n" + CONLL,
        "# Exported: today\n" + CONLL,
        CONLL.replace("\n", " \n"),
    ],
)
def test_conll_layouts(write, text):
    assert read_conll(write(text)) == CONLL_READ


def test_conll_tokens_with_spaces_and_other_label_columns(write):
    assert read_conll(write("New York\tB\n1\u00a0000\tO\nx\tO\n"))[0] == [
        [("New York",), ("1\u00a0000",), ("x",)]
    ]
    assert read_conll(write(CONLL), label=1)[1] == [["PRP", "#"], ["VBZ"]]


def test_conll_cells_keep_their_ends_where_quoting_stops(write):
    X, y = read_conll(write('"a"\t"O"\n' * 500 + "word\tB-X\n"))
    assert (X[0][-2:], y[0][-2:]) == ([("a",), ("word",)], ["O", "B-X"])


def test_rows_that_are_not_data_do_not_become_states(write):
    def rows(text):
        return Table(write(text), "utf-8", [], None, variables=[]).rows

    text = "damage,slip\n" + "none,1\nsome,0\n" * 3
    assert len(rows(text + "total,1\n")) == 7
    for last in ("Total,3\n", "Grand total:,\n"):
        with pytest.raises(ValueError, match=r"line 8: .* row of totals"):
            rows(text + last)
    with pytest.raises(ValueError, match=r"line 2: .* second row of headings"):
        rows("Cause,Effect\n" + text)


def test_repair(write):
    iob1 = "a I-X\nb I-X\nc B-X\nd I-Y\ne O\nf NN\n"
    assert read_conll(write(iob1), repair=True)[1] == [["B-X", "I-X", "B-X", "B-Y", "O", "NN"]]
    assert read_conll(write("a I-X\nb I-X\nc S-X\nd E-Y\n"), repair=True)[1] == [
        ["B-X", "E-X", "S-X", "S-Y"]
    ]


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", "),
        TABLE.replace("\n", ",,\n"),
        "My export, 2026\n\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace("a\n", "a\n,,\n").replace("red", '"red"'),
        ",Size,Colour,LABEL\n0,1.5,red,a\n1,-2,dark blue,b\n",
        TABLE.replace("1.5", "150%").replace("-2", "($2.00)"),
    ],
)
def test_table_layouts(write, text):
    assert read_csv(write(text), "Label") == read_csv(write(text), -1) == TABLE_READ


def test_tables_without_labels(write):
    assert read_csv(write("Size,Colour\n1.5,red\n-2,dark blue\n")) == (TABLE_READ[0], [None] * 2)
    for text in ("1.5,red\n-2,blue\n", "big,red\nsmall,red\n"):
        with pytest.raises(ValueError, match="set `header`"):
            read_csv(write(text))
        assert len(read_csv(write(text), header=False)[0]) == 2


def test_tables_without_a_header_and_with_text(write):
    assert read_csv(write("1,a\n,b\n"), 1) == ([{"0": 1}, {"0": "missing"}], ["a", "b"])
    assert read_csv(write('a\t"Hi" she said\n\tno "label\n'), 0, 1) == (
        ['"Hi" she said', 'no "label'],
        ["a", None],
    )
    long = "word " * 50_000 + "end"
    assert read_csv(write(f'y,body\na,"two\nlines, ""quoted"""\nb,{long}\n'), "y", "Body")[0] == [
        'two\nlines, "quoted"',
        long,
    ]
    with pytest.warns(UserWarning, match="differ only in case"):
        read_csv(write("x,y\n1,Spam\n2,spam\n"), "y")


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_conll, "a A x\nb y\nc C z\n", "line 2: found 2 columns"),
        (read_conll, "My title\na A x\nc C z\n", "line 1: .* title"),
        (read_conll, "a\tO\nNew York\t\nb\tO\n", "line 2: found 1 columns"),
        (read_crfsuite, "a\tx\n\tw=b\n", "line 2: the label is empty"),
        (lambda path: read_csv(path, "y"), "x,y\n1,a\n#DIV/0!,b\n", "line 3: '#DIV/0!'"),
        (lambda path: read_csv(path, "y"), "x,y\n1.5,a\n2,b\nabout 3,b\n", "line 4: 'about 3'"),
        (lambda path: read_csv(path, -1), "2019,won\n" + "1,a\n2,b\n" * 3, "may be a header"),
        (lambda path: read_csv(path, -1), "Results,\n" + "1,a\n2,b\n" * 3, "like a title"),
        (read_conll, "a\nb\n", "line 1: found one column"),
        (read_conll, "\xa0\na O\nb O\n", "line 1: found 1 columns"),
        (read_conllu, "1\ta\tb\n", "line 1: expected 10 fields"),
        (read_conllu, CONLLU + CONLLU, "line 8: expected word 3"),
        (read_crfsuite, "a\turl=http://x\n", "line 1: expected a number after the colon"),
        (read_libsvm, "1 1:1\n1 2:nan\n", "line 2: .* '2:nan'"),
        (read_libsvm, "1 1:1 1:2\n", "stands twice"),
        (read_libsvm, "1 99999999999:1\n", "indices must be"),
        (lambda path: read_libsvm(path, 2), "1 3:1\n", "beyond n_features"),
        (lambda path: read_csv(path, "class"), TABLE, "no column .'class'"),
        (lambda path: read_csv(path, "label"), TABLE + "1,2,3,4\n", "line 4: found 4 cells"),
        (lambda path: read_csv(path, "label"), TABLE + '1,"open,c\n', "line 4: a quoted cell"),
        (lambda path: read_csv(path, "y"), "x;y\n1,234;a\n5;b\n", "line 2: .* set `decimal`"),
        (lambda path: read_csv(path, 0, 1), "mood,review\n" + "up,fine\n" * 9, "may be a header"),
        (
            lambda path: read_csv(path, 1),
            "".join(f"{k},a\n" for k in range(20)) + "2O,b\n",
            "line 21: '2O'",
        ),
    ],
)
def test_errors_name_the_line_and_the_cause(write, read, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))
