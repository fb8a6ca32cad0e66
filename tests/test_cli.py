import json
import re

import numpy as np
import pandas as pd
import pytest

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.cli.train import MODELS
from tests import grammars, helpers

TAGGERS = ["crf", "memm", "structuredperceptron", "structured-svm", "hmm", "featurehmm"]
CLASSIFIERS = ["maxent", "logisticregression", "perceptron", "linearsvm", "naivebayes"]
PARSERS = ["pcfg", "treecrf"]
NETWORKS = {
    "bayesiannetwork": ["--parents", "rain:wet"],
    "markovnetwork": ["--edges", "rain:WET"],
    "boltzmannmachine": ["--n-hidden", 1],
    "rbm": ["--n-hidden", 2],
    "sigmoidbeliefnet": ["--layers", "1,2"],
    "hopfield": ["--method", "likelihood"],
}
CONLL = "Ann N B-PER\nLee N I-PER\nruns V O\n\nsee V O\nRome N B-LOC\n\n" * 5
FILES = {
    "csv": (
        "size;kind;y\n" + "1,5;red;a\n0,5;blue;b\n" * 5,
        ["--label", "y"],
        "kind,size\nblue,0.5\n",
        "b\n",
    ),
    "tsv": ("a\tgood film\nb\tbad plot\n" * 5, ["--label", "0", "--text", "1"], "so bad\n", "b\n"),
    "dat": ("+1 1:1\n-1 2:1\n" * 5, [], "2:1 9:1\n", "-1\n"),
}


def test_every_model_is_tried():
    tried = [*TAGGERS, *CLASSIFIERS, *PARSERS, *NETWORKS, "ranker", "ngram", "aligner"]
    tried += ["wordclusters", "spanextractor", "gaussianhmm", "poissonhmm"]
    assert sorted(name.replace("-", "") for name in tried) == sorted(MODELS)


@pytest.mark.parametrize("name", TAGGERS)
def test_taggers(run, write, name):
    assert run("train", name, write(CONLL), "-o", "model") == ""
    assert json.loads(run("evaluate", "model", "-", "--json", stdin=CONLL))["span_f1"] == 1
    assert run("predict", "model", "-", stdin="see\nRome\n") == "see\tO\nRome\tB-LOC\n\n"
    assert run("predict", "model", stdin="see V X\n") == "see\tV\tX\tO\n\n"
    assert (
        run("predict", "model", "--format", "text", stdin="see Rome\n") == "see\tO\nRome\tB-LOC\n\n"
    )
    assert "labels: B-LOC B-PER I-PER O" in run("inspect", "model")


def test_span_extractor(run, write):
    record = {"id": 7, "text": "Ann Lee sees Rome.", "label": [[0, 7, "PER"], [13, 17, "LOC"]]}
    run("train", "spanextractor", write(f"{json.dumps(record)}\n" * 5, "a.jsonl"), "-o", "model")
    assert json.loads(run("evaluate", "model", "a.jsonl", "--json"))["span_f1"] == 1
    for path in ("a.jsonl", write(record["text"], "a.txt")):
        found = json.loads(run("predict", "model", path).splitlines()[0])
        assert [span["text"] for span in found["spans"]] == ["Ann Lee", "Rome"]
    assert "PER" in run("inspect", "model")


def test_labels_of_spans_that_look_alike_get_a_warning(write, capsys):
    records = (json.dumps({"text": "Ann", "label": [[0, 3, k]]}) for k in ("PER", " per"))
    path = str(write("\n".join(records), "a.jsonl"))
    assert main(["train", "spanextractor", path, "-o", f"{path}.loglin"]) == 0
    assert "stay two labels" in capsys.readouterr().err


def test_a_choice_table_has_its_terms_in_the_order_of_a_frame(run):
    trips = pd.DataFrame({"trip": np.arange(60) // 2, "mode": ["car", "bus"] * 30})
    trips["cost"], trips["chosen"] = np.arange(60) % 7, [1, 0, 0, 1, 1, 0] * 10
    trips.to_csv("a.csv", index=False)
    run("train", "ranker", "a.csv", "-o", "m", "--label", "chosen", "--cases", "trip", "--l2", 0)
    arguments = trips[["mode", "cost"]], trips["chosen"]
    table = ll.Ranker(l2=0).fit(*arguments, cases=trips.trip).summary(*arguments, cases=trips.trip)
    assert run("inspect", "m", "a.csv") == f"{table!r}\n"


def test_no_summary_of_a_command_is_cut_off(run):
    assert "..." not in run("--help").partition("Commands:")[2]


def test_a_tagger_with_clusters_and_a_penalty_of_its_own_choice(run, write):
    run(
        "train",
        "wordclusters",
        write("Ann Lee runs\nsee Rome\n" * 5, "text"),
        "-o",
        "clusters",
        "--n-clusters",
        "2,3",
    )
    assert "clusterings: 2 3" in run("inspect", "clusters")
    assert "perplexity" in run("evaluate", "clusters", "text")
    flags = ["--templates", "rich", "--span-scheme", "iobes", "--l2", "auto", "--metric", "span_f1"]
    for clusters in ("clusters", write("0\tAnn\t5\n1\truns\t5\n", "paths")):
        run("train", "crf", write(CONLL * 3), "-o", "model", "--clusters", clusters, *flags)
        assert json.loads(run("evaluate", "model", "file.txt", "--json"))["span_f1"] == 1
        assert any(
            "cluster(" in name and "Ann" not in name for name, _ in ll.load("model").state_weights_
        )
        assert json.loads(run("inspect", "model", "--json"))["l2"] == ll.load("model").l2_
    assert "needs word clusters" in run(
        "train", "crf", "file.txt", "-o", "m", "--clusters", "model", status=2
    )


def test_several_fields_of_conllu_are_tagged_at_once(run, write):
    rows = [
        ("Dogs", "NOUN", "Number=Plur"),
        ("bark", "VERB", "Mood=Ind|Tense=Pres"),
        ("!", "PUNCT", "_"),
    ]
    gold, blank = (
        "".join(
            f"{k}\t{word}\t_\t{upos}\t_\t{feats}\t_\t_\t_\t_\n"
            for k, (word, upos, feats) in enumerate(listed, 1)
        )
        + "\n"
        for listed in (rows, [(word, "_", "_") for word, *_ in rows])
    )
    flags = ["--label", "upos,feats", "--templates", "rich", "--order", 2, "--label-parts", "|"]
    run("train", "crf", write(gold * 3, "train.conllu"), "-o", "model", *flags)
    assert run("predict", "model", stdin=blank) == gold


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("suffix", FILES)
def test_classifiers(run, write, name, suffix):
    text, flags, new, answer = FILES[suffix]
    run("train", name, path := write(text, f"train.{suffix}"), "-o", "model", *flags)
    assert "accuracy: 1.0000" in run("evaluate", "model", path)
    assert run("predict", "model", stdin=new) == answer
    assert len(run("predict", "model", path).splitlines()) == 10
    assert len(json.loads(run("inspect", "model", "--json"))["top_features"]) == 2


@pytest.mark.parametrize("name", PARSERS)
def test_parsers(run, write, name):
    trees = "".join(f"{tree}\n" for tree in grammars.treebank())
    run("train", name, path := write(trees), "-o", "model")
    assert json.loads(run("evaluate", "model", path, "--json"))["bracket_f1"] == 1
    parsed = "(ROOT (S (VP (V sleep))))\n()\n"
    assert run("predict", "model", stdin="sleep\n\n") == parsed
    assert run("predict", "model", "--decoder", "brackets", stdin="sleep\n\n") == parsed
    assert len(run("predict", "model", stdin=trees).splitlines()) == 6
    assert "labels: . D J N NP" in run("inspect", "model")
    assert "line 7: the brackets" in run("evaluate", "model", "-", stdin=trees + "(S", status=2)


def test_a_grammar_from_text_to_samples_and_back(run, write):
    run("convert", grammar := write(grammars.ENGLISH, "english.pcfg"), "model")
    assert run("score", "model", stdin="park\nthe\n") == f"{0.008**-0.5:.4f}\ninf\n"
    text = run("sample", "model", "-n", 30, "--random-state", 0) + "(the dog) (saw men)\n"
    run("train", "pcfg", write(text), "--grammar", grammar, "--format", "brackets", "-o", "em")
    run("convert", "em", "em.pcfg")
    with open("em.pcfg") as file:
        assert ll.PCFG.from_string(file.read()).probabilities_ == ll.load("em").probabilities_
    assert run("sample", "em", "-n", 1, "--labels").startswith("(S (")


def test_a_language_model(run, write):
    text = "a b\nb a b\n\nc\n"
    run(
        "train",
        "ngram",
        "-",
        "-o",
        "model",
        "--smoothing",
        "witten-bell",
        "--prune",
        "0,0,1",
        stdin=text,
    )
    values = ll.load("model").perplexities([line.split() for line in text.splitlines()])
    run("convert", "model", "model.arpa.gz")
    for name in ("model", "model.arpa.gz"):
        assert run("score", name, stdin=text) == "".join(f"{value:.4f}\n" for value in values)
    assert run("evaluate", "model", write(text)).startswith("perplexity: ")
    assert len(run("sample", "model", "-n", 7).split("\n")) == 8
    assert "3-grams: 1" in run("inspect", "model")
    assert "does not predict" in run("predict", "model", status=2)


def test_an_aligner(run, write):
    source, target = write("a b\n\nb c\na c\n", "source"), write("A B\nX\nB C\nA C\n", "target")
    run("train", "aligner", source, target, "-o", "model", "--model", "ibm1", "--alpha", "0.0")
    assert run("predict", "model", source, target) == "0-0 1-1\n\n0-0 1-1\n0-0 1-1\n"
    pairs = "a b ||| B A\n\nc |||\n"
    assert run("predict", "model", "--symmetrize", "union", stdin=pairs) == "0-1 1-0\n\n\n"
    scored = run("evaluate", "model", "-", "--links", write("1 1 2 S\n"), stdin=pairs)
    assert scored == "alignment error rate: 0.3333\n"
    assert "-> A" in run("inspect", "model")
    assert "line 2: expected" in run("predict", "model", stdin="a ||| A\nb B\n", status=2)
    error = run("train", "aligner", source, write("A\n"), "-o", "model", status=2)
    assert re.search("source has 4 lines, but .* has 1", error)


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(run, write, name):
    rows = "0,0\n1,1\n" * 20 + "0,1\n"
    run("train", name, path := write("rain,wet\n" + rows, "a.csv"), "-o", "model", *NETWORKS[name])
    scores = json.loads(run("evaluate", "model", path, "--json"))
    assert -1.4 < scores["mean_log_likelihood"] < -0.7
    for text in (rows, "Weather\n\nRAIN;Wet\r\n" + rows.replace(",", ";").replace("1", "1,0")):
        assert json.loads(run("evaluate", "model", "-", "--json", stdin=text)) == scores
    assert re.fullmatch("rain,wet\n([01],[01]\n){3}", run("sample", "model", "-n", 3))
    assert "variables: rain wet" in run("inspect", "model")
    assert "line 3: variable 'wet' has no state '2'" in run(
        "evaluate", "model", write("rain,wet\n0,0\n1,2"), status=2
    )


def test_bits_may_be_words_and_validation_may_lack_a_header(run, write):
    rows = "TRUE,yes\nFalse,no\n" * 9
    run("train", "rbm", write("a,b\n" + rows), "-o", "model", "--validation", write(rows, "dev"))
    assert ll.load("model").history_[-1]["validation"] == pytest.approx(
        ll.load("model").score([[1, 1], [0, 0]])
    )


def test_queries(run, write):
    table = "rain,wet\n" + "yes,yes\n" * 3 + "no,no\n" * 3 + "no,yes\n?,no\n"
    run("train", "bayesiannetwork", write(table), "-o", "model", "--alpha", 0, "--tol", 1e-12)
    run("convert", "model", "net.bif")
    assert (
        run("query", "net.bif", "rain", "-g", "Wet=YES")
        == "rain\tno\t0.250000\nrain\tyes\t0.750000\n"
    )
    run("convert", "net.bif", "net.uai")
    sampled = json.loads(
        run("query", "net.uai", "--evidence", write("1 1 1"), "--method", "gibbs", "--json")
    )
    assert (sampled["method"], round(sampled["marginals"]["0"]["1"], 3)) == ("gibbs", 0.75)
    assert run("query", "model", "--best") == "rain\tno\nwet\tno\n"
    assert run("sample", "model", "-n", 1, "-g", "rain=yes") == "rain,wet\nyes,yes\n"
    assert run("predict", "model", stdin="wet,rain\nyes,\n") == "rain,wet\nyes,yes\n"
    assert "its states are 'no', 'yes'" in run("query", "model", "-g", "wet=damp", status=2)


def test_ranker(run, write):
    path = write("1 qid:1 1:2\n0 qid:1 1:1\n0 qid:2 1:0\n2 qid:2 1:3\n")
    run("train", "ranker", path, "-o", "model")
    assert run("predict", "model", path) == "0\n1\n"
    assert run("evaluate", "model", path) == "accuracy: 1.0000\n"
    assert "weights: 1" in run("inspect", "model")


def test_flags_reach_the_model(run, write):
    path, templates = write(CONLL), write("columns: word pos\n# a comment\npos[0]\n", "templates")
    flags = ["--l2", "0.5", "--no-boundaries", "--constraints", "iob2", "--hidden", "B-LOC"]
    run("train", "crf", path, "-o", "model", "--templates", templates, "--validation", path, *flags)
    crf = ll.load("model")
    assert (crf.l2, crf.boundaries, crf.classes_) == (0.5, False, ["B-PER", "I-PER", "O"])
    assert {name for name, _ in crf.state_weights_} == {"pos[0]=N", "pos[0]=V"}
    assert "validation" in crf.history_[0]


def test_other_sequence_formats_and_no_labels(run, write):
    conllu = "# note\n1\tsee\t_\tVERB" + "\t_" * 6 + "\n2\tRome\t_\tPROPN" + "\t_" * 6 + "\n\n"
    run("train", "crf", write(conllu, "a.conllu"), "-o", "model")
    assert run("predict", "model", stdin=conllu.replace("VERB", "_")) == conllu
    run("train", "crf", path := write("a\tw=x\tp=1\nb\tw=y\tp=1\n"), "-o", "model")
    assert run("predict", "model", path) == "a\nb\n\n"
    run("train", "hmm", write(CONLL), "-o", "model", "--unlabelled", "--n-hidden", 5)
    assert json.loads(run("evaluate", "model", write(CONLL), "--json"))["many_to_one"] > 0.5


def test_a_model_saved_from_python(run):
    ll.CRF("words").fit(*helpers.sentences()).save("model")
    assert "accuracy: 1.0000" in run("evaluate", "model", "-", stdin="a1 L0\nb1 L1\n")


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (
            ["train", "crf", "file.txt", "-o", "m"],
            "a O\nb O\nc\n",
            "file.txt, line 3: found 1 columns",
        ),
        (
            ["train", "crf", "file.txt", "-o", "m", "--constraints", "iob2"],
            "a B-X\n\nb O\nc I-X\n",
            "file.txt, line 4: .*--repair",
        ),
        (
            ["train", "crf", "file.txt", "-o", "m", "--templates", "chunking"],
            "a O\n",
            "file.txt, line 1: the templates need",
        ),
        (["train", "crf", "absent", "-o", "m"], "", "absent: No such file"),
        (["train", "crf", "file.txt", "-o", "no/m"], CONLL, "cannot save to no/m"),
        (["train", "crf", "file.txt", "-o", "file.txt"], CONLL, "overwrite a file that"),
        (["train", "crf", "file.txt", "-o", "m", "--l2", "x"], CONLL, "a number or auto"),
        (["train", "maxent", "file.txt", "-o", "m"], "a,b\n", "--label"),
        (
            ["train", "maxent", "file.txt", "-o", "m", "--label", "y"],
            "x,y\n1,a\n2,b\n3,\n",
            "line 4: .*no label",
        ),
        (["train", "forest", "file.txt"], "", "no model 'forest'"),
        (["predict", "file.txt"], CONLL, "not a loglin model"),
    ],
)
def test_bad_input_exits_with_one_line(run, write, arguments, text, message):
    write(text)
    assert re.fullmatch(f"loglin: .*{message}.*\n", run(*arguments, status=2))


def test_info_and_demo(run):
    assert f"isa: {ll.info()['isa']}" in run("info")
    printed = run("demo")
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) > 98
    assert "kkk nnnnn" in printed


def test_later_files_are_matched_with_the_training_file(run, write):
    run("train", "maxent", write("a,y,b\n" + "1,0,5\n9,1,5\n" * 4), "-o", "model", "--label", 1)
    assert "accuracy: 1.0000" in run("evaluate", "model", write("y,a,b\n0.0,1,5\n1.0,9,5\n"))
    assert "no label is one" in run("evaluate", "model", write("y,a,b\nno,1,5\n"), status=2)
    run("train", "crf", write(CONLL), "-o", "model")
    assert "--format text" in run("predict", "model", stdin="Ann lives in Rome\n", status=2)
