"""CoNLL files as people type and export them."""

import json
import unicodedata

import pytest

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.formats import read_conll

READ = [[("Mira", "NNP"), ("flew", "VBD")], [("Rain", "NN")]], [["B-per", "O"], ["O"]]
NUMBERED = [
    "Sentence #,Word,POS,Tag\nSentence: 1,Mira,NNP,B-per\n,flew,VBD,O\nSentence: 2,Rain,NN,O\n",
    "Sentence: 1,Mira,NNP,B-per\n,flew,VBD,O\nSentence: 2,Rain,NN,O\n",
    "Sentence: 1,Mira,NNP,B-per\nSentence: 1,flew,VBD,O\nSentence: 2,Rain,NN,O\n",
    "sentence_id,words,pos,labels\n0,Mira,NNP,B-per\n0,flew,VBD,O\n1,Rain,NN,O\n",
    "17,Mira,NNP,B-per\n17,flew,VBD,O\n4,Rain,NN,O\n",
    ",sentence_id,word,pos,tag\n0,1.0,Mira,NNP,B-per\n1,1.0,flew,VBD,O\n2,2.0,Rain,NN,O\n",
    "doc_id,sent_id,token_id,token,pos,ner\na,1,1,Mira,NNP,B-per\na,1,2,flew,VBD,O\nb,1,1,Rain,NN,O\n",
    "id,token,pos,ner_tags\n1,Mira,NNP,B-per\n2,flew,VBD,O\n1,Rain,NN,O\n",
    "id,token,pos,ner_tags\nx7,Mira,NNP,B-per\nx7,flew,VBD,O\nq2,Rain,NN,O\n",
    "pos,word,tag,sentence\nNNP,Mira,B-per,1\nVBD,flew,O,1\nNN,Rain,O,2\n",
    "tag,pos,word\nB-per,NNP,Mira\nO,VBD,flew\n,,\nO,NN,Rain\n",
    "1,Mira,NNP,B-per\n2,flew,VBD,O\n\n1,Rain,NN,O\n",
    "0,Mira,NNP,B-per\n1,flew,VBD,O\n\n3,Rain,NN,O\n",
    "s1,1,Mira,NNP,B-per\ns1,2,flew,VBD,O\n\ns2,1,Rain,NN,O\n",
    "sentence_id,word,pos,tag\n0,Mira,NNP,B-per\n,,,\n0,flew,VBD,O\n1,Rain,NN,O\n",
    "Export,,\nword,pos,tag,\nMira,NNP,B-per,\nflew,VBD,O,\nword,pos,tag,\nRain,NN,O,\n",
]
PLAIN = "Mira NNP B-per\nflew VBD O\n\nRain NN O\n"


@pytest.mark.parametrize("text", NUMBERED)
@pytest.mark.parametrize("separator", ",;\t")
def test_columns_that_only_count_are_not_the_words(write, text, separator):
    assert read_conll(write(text.replace(",", separator))) == READ


def test_numbers_that_are_data_stay(write):
    assert read_conll(write("1 A\n2 B\n3 A\n"))[0] == [[("1",), ("2",), ("3",)]]
    assert read_conll(write("7 NN A\n3 VB B\n7 NN A\n"))[0][0][1] == ("3", "VB")
    assert read_conll(write("0 0 A\n0 1 A\n1 1 B\n"))[0] == [[("0", "0"), ("0", "1"), ("1", "1")]]


def test_columns_by_name_and_by_number(write):
    path = write("Satz;Art;Wort;Marke\nab;NNP;Mira;B-per\nab;VBD;flew;O\ncd;NN;Rain;O\n")
    assert read_conll(path, "marke", columns=["Wort", "Art"], sentence="Satz") == READ
    assert read_conll(path, columns=[2, "art"], sentence=0) == READ
    assert read_conll(write("1 a X\n2 b X\n"), columns=[0, 1])[0] == [[("1", "a"), ("2", "b")]]
    with pytest.raises(ValueError, match="no column is named 'lemma'"):
        read_conll(write(PLAIN), columns=["lemma"])
    with pytest.raises(ValueError, match="is the label"):
        read_conll(write(PLAIN), columns=[0, 2])


@pytest.mark.parametrize(
    "comment",
    [
        *("# id 5a", "# id\tdomain=en", "#\thttp://example.org/b\t[2010-01-02]", "# newdoc", "###"),
        *(
            "#begin document (a); part 000",
            "# sent_id = 1",
            "# sentence 2",
            "# each word has a tag",
            "#Text=Rain fell here",
        ),
    ],
)
@pytest.mark.parametrize("separator", " \t")
def test_comments_between_sentences(write, comment, separator):
    first, second = PLAIN.replace(" ", separator).split("\n\n")
    text = f"{comment}\n{first}\n{comment}\n\n{comment}\n{comment}\n{second}\n{comment}\n"
    assert read_conll(write(text)) == READ


def test_a_comment_with_as_many_words_as_there_are_columns(write):
    assert read_conll(write("# id 5a\tdomain=en\nAnn _ _ B-PER\n")) == (
        [[("Ann", "_", "_")]],
        [["B-PER"]],
    )
    text = "#\thttp://a.org\t[2009-10-17]\n1\tMira\tB-per\n2\t#\tO\n\n#\tb\t[2010]\n1\tRain\tO\n"
    assert read_conll(write(text))[0] == [[("Mira",), ("#",)], [("Rain",)]]


@pytest.mark.parametrize("line", ["# # O", "# SYM B-num", "#win NNP B-tag", "#1 CD O"])
def test_tokens_that_start_with_a_hash(write, line):
    X, y = read_conll(write(f"{line}\n{PLAIN}\n{line}\n"))
    assert [*X[0][0], y[0][0]] == [*X[-1][0], y[-1][0]] == line.split()


@pytest.mark.parametrize(
    "title",
    [
        "My training data",
        "TRAINING SET A\n",
        "Corpus version 2",
        "Wort Art Marke",
        "A word and its tag",
        "Ours 2024\nBy me",
    ],
)
@pytest.mark.parametrize("separator", " \t,")
def test_a_title_is_left_out_with_a_warning(write, title, separator):
    with pytest.warns(ll.InputWarning, match="line 1: .* title"):
        assert read_conll(write(f"{title}\n{PLAIN.replace(' ', separator)}")) == READ


def test_a_title_above_other_kinds_of_label(write):
    with pytest.warns(ll.InputWarning, match="title"):
        assert read_conll(write("My data\n" + "dogs NNS\nbark VB\n" * 2))[1] == [["NNS", "VB"] * 2]
    with pytest.warns(ll.InputWarning, match="'data'.* title"):
        read_conll(write("My data\n" + "dogs noun\nbark verb\n" * 2))
    with pytest.warns(ll.InputWarning, match="title"):
        assert read_conll(write("My training data\nThe DT NP\nran VB VP\n"))[1] == [["NP", "VP"]]
    assert read_conll(write("Oh UH\n" + "dogs NNS\nbark VB\n" * 2))[1][0][0] == "UH"


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("inu N,common\nga P,case\n", [("inu", "N,common"), ("ga", "P,case")]),
        ("dog N|Sing\nbark V|Pres\n", [("dog", "N|Sing"), ("bark", "V|Pres")]),
        (
            "New York,B-LOC\nis,O\n,,O\n" + "a,O\n" * 3,
            [("New York", "B-LOC"), ("is", "O"), (",", "O")],
        ),
        ('a, O\n",", O\n', [("a", "O"), (",", "O")]),
        ("雨\tO\n \tO\n京都\tB-LOC\n", [("雨", "O"), (" ", "O"), ("京都", "B-LOC")]),
        ("雨 O\n  O\n京都 B-LOC\n", [("雨", "O"), (" ", "O"), ("京都", "B-LOC")]),
        ("head _ B-Job Title\nis _ O\nhe _ O\n", [("head", "_", "B-Job Title"), ("is", "_", "O")]),
        ("a B-Job Title\nb I-Job Title\nc O\n", [("a", "B-Job Title"), ("b", "I-Job Title")]),
        ("a\tB-Job Title\nb\tI-Job Title\n", [("a", "B-Job Title"), ("b", "I-Job Title")]),
        ("a NN\tB-NP\nb VB\tO\n", [("a", "NN", "B-NP"), ("b", "VB", "O")]),
        ("a\t\tO\nb\tNN\tO\n", [("a", "", "O"), ("b", "NN", "O")]),
        ('""""\tO\n"1,5"\tO\n"x"\tO\ny\tO\n', [('"', "O"), ("1,5", "O"), ('"x"', "O")]),
        ("sep=;\na;O\n", [("a", "O")]),
    ],
)
def test_separators_and_cells_with_spaces(write, text, tokens):
    (x,), (y,) = read_conll(write(text))
    assert [(*token, label) for token, label in zip(x, y, strict=True)][: len(tokens)] == tokens


@pytest.mark.parametrize(
    ("line", "token"),
    [
        ("landslag    O", "landslag"),
        ("lag O", "lag"),
        ("New York  B-LOC", "New York"),
        (" \tO", " "),
    ],
)
def test_a_late_line_that_is_typed_otherwise(write, line, token):
    X, y = read_conll(write("a\tO\n" * 600 + line + "\n"))
    assert (X[0][-1], y[0][-1]) == ((token,), line.split()[-1])


@pytest.mark.parametrize(
    ("text", "separator", "token"),
    [
        ("dog\tcommon noun\nbarks\tmain verb\n", "\t", ("dog",)),
        ("dog,common noun\nbarks,main verb\n", ",", ("dog",)),
        ("New York,B-LOC\nSan Jose,B-LOC\n", ",", ("New York",)),
    ],
)
def test_two_readings_are_settled_by_the_separator(write, text, separator, token):
    with pytest.raises(ValueError, match="set `separator`"):
        read_conll(write(text))
    assert read_conll(write(text), separator=separator)[0][0][0] == token


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tO\nb\tO\nc\tO\nd\tO\nNew York\n", "line 5: found 1 columns"),
        ("a O\nb O\nNew York B-LOC\n", "line 3: .* holds a space"),
        ("a B-X\nb O\nc B-X extra\n", "line 3: found 3 columns"),
        ("a\tO\n\tO\nb\tO\n", "line 2: the token is empty"),
        ("a O\n# note\nb O\n", "line 2: a comment"),
        ("a O\n\n#tag\nb O\n", "line 3: found 1 columns"),
        ("word,tag,annotator\na,O,me\n", "set `label`"),
        ("O\tsee\nB-LOC\tRome\n", "first column.* set `label`"),
        ("text,labels\nAnn runs,B-PER O\nIt is,O O\n", "whole sentence"),
        ("tokens,tags\n\"['a', 'b']\",\"[0, 1]\"\n", "whole sentence"),
        ("1\ta\t_\tX" + "\t_" * 6 + "\n", "CoNLL-U"),
        ('{"tokens": ["a", "b"], "tags": ["O", "O"]}\n', "JSON"),
        ('[\n  {\n    "text": "a"\n  }\n]\n', "JSON"),
        ('<?xml version="1.0"?>\n<s>a b</s>\n', "XML"),
    ],
)
def test_refusals_name_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_conll(write(text))


def test_labels_that_look_alike(write):
    text = "a B-café\nb " + unicodedata.normalize("NFD", "B-café")
    assert read_conll(write(text + "\xa0"))[1] == [["B-café"] * 2]
    with pytest.warns(ll.InputWarning, match="line 2: .*'B-per' and 'B-PER'"):
        read_conll(write("a B-PER\nb B-per\n"))
    with pytest.warns(ll.InputWarning, match="line 4: .*'nn' and 'NN'"):
        read_conll(write("a NN\n" * 3 + "b nn\n"))
    assert read_conll(write("a Ng\nb ng\n" * 3))[1] == [["Ng", "ng"] * 3]


@pytest.mark.parametrize("text", NUMBERED)
def test_the_command_trains_on_the_words(run, write, text):
    run("train", "crf", path := write(text, "train.csv"), "-o", "model", "--l2", 0.01)
    assert ll.load("model").predict([["Mira", "flew"], ["Rain"]]) == READ[1]
    header = "word pos tag\n" * text.startswith(("pos", "tag"))  # where the order is another
    for other in (path, write(header + PLAIN)):
        assert json.loads(run("evaluate", "model", other, "--json"))["accuracy"] == 1
    assert (
        read_conll(
            write(run("predict", "model", path)),
        )[1]
        == READ[1]
    )
    assert (
        run("predict", "model", stdin=header.replace(" tag", "") + "Mira NNP\n")
        == "Mira\tNNP\tB-per\n\n"
    )


def test_later_files_may_count_their_tokens_or_lack_the_label(run, write):
    run("train", "crf", write(PLAIN), "-o", "model", "--l2", 0.01)
    counted = run("predict", "model", stdin="1 Mira NNP\n2 flew VBD\n")
    assert counted == "1\tMira\tNNP\tB-per\n2\tflew\tVBD\tO\n\n"
    run("train", "crf", write("1 Mira B-per\n2 flew O\n\n1 Rain O\n"), "-o", "model", "--l2", 0.01)
    assert run("predict", "model", stdin="1 Mira\n") == "1\tMira\tB-per\n\n"
    assert run("predict", "model", stdin="Mira O\n") == "Mira\tO\tB-per\n\n"


def test_the_command_has_a_flag_for_what_a_refusal_names(run, write):
    path = write("a,Mira,proper noun\nb,flew,main verb\n")
    assert "set --separator" in run("train", "crf", path, "-o", "model", status=2)
    run("train", "crf", path, "-o", "model", "--separator", ",", "--sentence", 0, "--columns", 1)
    assert ll.load("model").predict([["Mira"], ["flew"]]) == [["proper noun"], ["main verb"]]
    assert run("predict", "model", stdin="a,flew\nb,Mira\n").count("\n\n") == 2


def test_a_crfpp_template_never_reads_shifted_columns(run, write):
    path, templates = write("1 Mira B-per\n2 flew O\n"), write("U0:%x[0,1]\nB\n", "templates")
    command = ["train", "crf", path, "-o", "model", "--templates", templates]
    assert "--columns" in run(*command, status=2)
    run(*command, "--columns", "0,1")
    assert ("U0:Mira", "B-per") in ll.load("model").state_weights_


def test_a_version_1_model_keeps_its_column_of_numbers(run, write):
    crf = ll.CRF(ll.Templates(["word[0]"], ["id", "word"]), l2=0.01)
    crf.fit([[("1", "Mira")], [("1", "flew")]], [["B-per"], ["O"]])
    crf.reader_settings = {"format": "conll", "width": 3}
    crf.save("model")
    predicted = run("predict", "model", stdin="1 flew\n\n1 Mira\n")
    assert predicted == "1\tflew\tO\n\n1\tMira\tB-per\n\n"


@pytest.mark.parametrize("model", ["crf", "hmm", "maxent", "bayesiannetwork", "ngram", "pcfg"])
def test_the_command_names_json_lines(run, write, model):
    path = write('{"tokens": ["Ann", "runs"], "tags": ["B-PER", "O"]}\n' * 3, "data.jsonl")
    flags = ["--label", "tags"] * (model == "maxent")
    assert "JSON Lines" in run("train", model, path, "-o", "model", *flags, status=2)


def test_the_command_names_a_spreadsheet_and_a_table_given_as_text(run, write):
    path = write(b"PK\x03\x04\x14\x00\xff", "data.xlsx")
    assert "save it as CSV" in run("train", "crf", path, "-o", "model", status=2)
    path = write(PLAIN, "data.conll")
    assert "--format text" in run("train", "ngram", path, "-o", "model", status=2)


def test_a_model_from_python_takes_a_file_with_or_without_its_labels(write, tmp_path, capsys):
    ll.CRF("chunking", l2=0.01).fit(*READ).save(model := str(tmp_path / "model"))
    for old in ("", "\tX"):
        assert main(["predict", model, str(write(f"Mira\tNNP{old}\nflew\tVBD{old}\n"))]) == 0
        assert capsys.readouterr() == (f"Mira\tNNP{old}\tB-per\nflew\tVBD{old}\tO\n\n", "")


@pytest.mark.parametrize(
    "text",
    [
        "http://a.org\thttp://a.org\tweb:url\tX\nis\tbe\tverb\tV\nit\tit\tpronoun\tX\n",
        "we\tCase=Nom\tN=2\tX\nsee\tTense=Now\tN=2\tV\nit\tCase=Acc\tN=1\tX\n",
    ],
)
def test_columns_of_urls_or_features_are_not_taken_for_crfsuite(run, write, text):
    run("train", "crf", write(text), "-o", "model")
    assert ll.load("model").classes_ == ["V", "X"]


def test_a_counter_that_starts_with_a_sentence_of_one_token(write):
    assert read_conll(write("1 a O\n\n1 b O\n2 c O\n3 d O\n"))[1] == [["O"], ["O"] * 3]


def test_an_empty_row_does_not_undo_the_numbers_of_sentences(write):
    text = "0,a,O\n\n0,b,O\n0,c,O\n1,d,O\n1,e,O\n2,f,O\n2,g,O\n"
    assert list(map(len, read_conll(write(text))[1])) == [3, 2, 2]


def test_a_token_that_reads_like_a_header(write):
    assert read_conll(write("Die ART\nneue ADJA\nForm NE\nist VAFIN\n"))[1][0][2] == "NE"


@pytest.mark.parametrize("start", ["bc/cnn_00 0 {1}", "{0}-{1}", "{1}.", "a.txt {1}"])
def test_other_ways_to_number_tokens(write, start):
    places = iter([(1, 1), (1, 2), (2, 1)])
    lines = [line and f"{start.format(*next(places))} {line}" for line in PLAIN.split("\n")]
    assert read_conll(write("\n".join(lines))) == READ


def test_a_note_among_span_labels_gets_a_warning(write):
    with pytest.warns(ll.InputWarning, match="line 6: 'here' is unlike"):
        read_conll(write(f"{PLAIN}\nSecond part here\n{PLAIN}"))


@pytest.mark.parametrize(
    "text",
    [
        "Fulton np-tl\n" + "it pps\nsaid vbd\n" * 3,
        "Est VER:pres\n" + "la DET\neau NOM\n" * 3,
        "33 citation-number\n" + "Lee author\nRain title\n" * 3,
        "Ann -1\n" + "ran 0\nfar 1\n" * 3,
        "Oh oh interjection\n" + "oh oh noun\nbark bark verb\n" * 3,
        "10 NUM B-X\n20 NUM I-X\n35 NUM O\n",
        "Ann ?\nran O\nBob B-PER\nLee I-PER\n",
    ],
)
def test_unusual_tokens_and_labels_are_read_as_they_stand(write, text):
    (x,), (y,) = read_conll(write(text))
    lines = [" ".join([*token, label]) for token, label in zip(x, y, strict=True)]
    assert lines == text.splitlines()


@pytest.mark.parametrize("ids", [("r1", "r2"), ("1234567890123456789", "1234567890123456790")])
def test_any_id_before_the_words_numbers_the_sentences(write, ids):
    text = "tweet_id,token,pos_id,tag\n{0},Mira,NNP,B-per\n{0},flew,VBD,O\n{1},Rain,NN,O\n"
    assert read_conll(write(text.format(*ids))) == READ


def test_numbers_with_commas_are_not_cut_in_two(write):
    with pytest.raises(ValueError, match="set `separator`"):
        read_conll(write("1,000 CD\n2,5 CD\n"))
    assert read_conll(write("1,000 B-X\n2,5 O\n"))[0] == [[("1,000",), ("2,5",)]]


def test_a_document_mark_is_a_comment_above_lower_case_labels(write):
    assert read_conll(write("# newdoc\nthe det\n\n# newpar\ndog noun\n"))[1] == [["det"], ["noun"]]


def test_printed_dicts_are_named_as_json(write):
    with pytest.raises(ValueError, match="JSON"):
        read_conll(write("{'tokens': ['a', 'b'], 'tags': ['O', 'O']}\n" * 2))


def test_the_command_takes_numbers_as_words(run, write):
    rolls = "1 fair\n2 fair\n3 fair\n6 loaded\n"
    for training in (rolls * 3, f"{rolls}none fair\n" * 3):
        run("train", "crf", write(training), "-o", "model", "--l2", 0.01)
        assert json.loads(run("evaluate", "model", write(rolls), "--json"))["accuracy"] == 1
    run("train", "hmm", write("1 odd\n2 even\n2 even\n1 odd\n1 odd\n" * 9), "-o", "model")
    assert run("predict", "model", stdin="1 x\n2 x\n") == "1\tx\todd\n2\tx\teven\n\n"
    assert run("predict", "model", stdin="2\n1\n") == "2\teven\n1\todd\n\n"


TAGGED = "dogs NNS NP\nbark VBP VP\n" * 3


@pytest.mark.parametrize(
    ("text", "n_tokens", "last"),
    [
        (f"{TAGGED}#win NN rare-tag\n", 7, ("#win", "NN", "rare-tag")),
        (f"{TAGGED}# end here\n", 6, ("bark", "VBP", "VP")),
        ("1 dogs NNS\n2 bark VBP\n\n# TEXT B\n1 rain NN\n", 3, ("rain", "NN")),
        ('"1" "a" "O"\n2 "b" "O"\n', 2, ("b", "O")),
        ("a\tNN\nb\tVB\n" * 3 + "c NN\n", 7, ("c", "NN")),
        ("a\tO\n" * 6 + "c B-new\n", 7, ("c", "B-new")),
        ("word,tag\na\tO\nb\tB-X\n", 2, ("b", "B-X")),
        ("Export,,\nMarch,,\nword,pos,tag\na,DT,O\n", 1, ("a", "DT", "O")),
        ("sentence,word,ne_class\n1,a,O\n", 1, ("a", "O")),
        ("word\tpos\ttag\na\t\tO\nb\t\tO\n", 2, ("b", "", "O")),
        ("a\t\tO\nlonger\tO\n", 2, ("longer", "O")),
        ("word class\nthe other\nnoun class\n", 3, ("noun", "class")),
        ("dogs|dog NNS\nbark|bark VB\n", 2, ("bark|bark", "VB")),
    ],
)
def test_each_rule_of_the_layout_spares_ordinary_files(write, text, n_tokens, last):
    X, y = read_conll(write(text))
    assert (sum(map(len, X)), (*X[-1][-1], y[-1][-1])) == (n_tokens, last)


def test_a_first_token_is_not_taken_for_a_title(write):
    assert read_conll(write(f"Cats NNS subject\n{TAGGED}"))[1][0][0] == "subject"
    with pytest.raises(ValueError, match="line 1: found 2 columns"):
        read_conll(write(f"Ann NNP\n{PLAIN}"))


def test_comments_among_bare_words(run, write):
    run("train", "crf", write(PLAIN), "-o", "model")
    tagged = run("predict", "model", stdin="# a note\n#win\nRain\n")
    assert [line.partition("\t")[0] for line in tagged.splitlines()] == ["#win", "Rain", ""]


def test_a_validation_file_has_the_separator_of_training(run, write):
    path = write("dog,common noun\nbarks,main verb\n")
    run("train", "crf", path, "-o", "model", "--separator", ",", "--validation", path)
    assert ll.load("model").history_[-1]["validation"] == 1
