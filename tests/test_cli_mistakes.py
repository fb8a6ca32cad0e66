"""Files and habits that would give a wrong result or lose data if they went unnoticed."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import loglin_core as ll
from loglin_core.cli import main


@pytest.fixture
def warned(run, capsys):
    """Run the command, and return what it wrote to standard error."""

    def warned(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().err

    return warned


def write_records(name, *records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def test_a_state_named_na_can_be_kept(warned):
    Path("a.csv").write_text("region,size\n" + "NA,big\nEU,small\n,big\n" * 5)
    train = "train", "bayesiannetwork", "a.csv", "-o", "m"
    assert "'NA' is read as hidden" in warned(*train)
    assert "warning" not in warned(*train, "--hidden", "")
    assert ll.load("m").states_["region"] == ["EU", "NA"]


def test_a_column_of_ids_is_refused_or_passed_through(run):
    rows = [f"{-max(k, 1)},{'ab'[k % 2]},{'xy'[k % 2] if k else ''}\n" for k in range(40)]
    Path("a.csv").write_text("id,u,v\n" + "".join(rows))
    train = "train", "bayesiannetwork", "a.csv", "-o", "m"
    assert "'id' has a different value in nearly every row" in run(*train, status=2)
    run(*train, "--columns", "u,v")
    assert run("predict", "m", "a.csv") == "id,u,v\n-1,a,x\n" + "".join(rows[1:])
    Path("b.csv").write_text("v,u\n,b\n")
    assert run("predict", "m", "b.csv") == "u,v\nb,y\n"


def test_booleans_match_states_that_are_words():
    net = ll.BayesianNetwork().fit({"wet": ["TRUE", "FALSE", "TRUE"]})
    assert net.score({"wet": [True, False]}) == net.score({"wet": ["TRUE", "FALSE"]})
    with pytest.raises(ValueError, match="must be set to one of its states"):
        net.intervene({"wet": None})


@pytest.fixture
def prices():
    days = pd.bdate_range("2019-11-01", periods=90, name="day")
    return pd.Series(100 + np.random.default_rng(0).normal(size=90).cumsum(), days, name="close")


@pytest.mark.parametrize(
    "form", ["%m/%d/%y", "%d/%m/%Y %H:%M", "%d-%b-%Y", "%Y%m%d", "%Y-%m-%d 00:00:00-05:00"]
)
def test_dates_out_of_order(warned, prices, form):
    train = "train", "gaussianhmm", "a.csv", "-o", "m", "--columns", "close", "--n-hidden", 1
    for series, line in ((prices, None), (prices[::-1], 3), (pd.concat([prices, prices]), 92)):
        series.to_csv("a.csv", date_format=form)
        message = warned(*train)
        assert f"line {line}: in column 'day'" in message if line else "warning" not in message


def test_reversed_time_and_prices_in_python(run, prices):
    with pytest.warns(ll.InputWarning, match="dates of its index do not rise"):
        ll.GaussianHMM(1).fit([prices[::-1]])
    prices.to_csv("a.csv")
    run("train", "gaussianhmm", "a.csv", "-o", "m", "--log-returns", "--n-hidden", 1)
    ll.load("m").predict([np.log(prices).diff()])
    with pytest.warns(ll.InputWarning, match="look like prices"):
        ll.load("m").filter([prices])


@pytest.fixture
def trips():
    random = np.random.default_rng(0)
    trips = pd.DataFrame({"trip": np.arange(300) // 3, "mode": ["bus", "car", "rail"] * 100})
    chosen = np.eye(3, dtype=int)[random.integers(0, 3, 100)].ravel()
    return trips.assign(cost=random.integers(1, 9, 300), chosen=chosen)


def test_choices_that_are_marked_or_grouped_wrongly(trips):
    X = trips[["mode", "cost"]]
    with pytest.raises(ValueError, match="the same for all rows of each case"):
        ll.Ranker().fit(X, trips.trip % 3 + 1, cases=trips.trip)
    for cases, n_notes in ((trips.trip, 0), (trips.trip % 9, 1)):
        table = (
            ll.Ranker(l2=0).fit(X, trips.chosen, cases=cases).summary(X, trips.chosen, cases=cases)
        )
        assert sum("9 cases hold more than one choice" in note for note in table.notes) == n_notes


def test_a_renamed_alternative_or_a_new_gap(warned, trips):
    renamed = trips.replace({"rail": "train"})
    model = ll.Ranker().fit(trips[["mode", "cost"]], trips.chosen, cases=trips.trip)
    with pytest.warns(ll.InputWarning, match="'train'"):
        model.predict(renamed, cases=trips.trip)
    trips.to_csv("a.csv", index=False)
    warned("train", "ranker", "a.csv", "-o", "m", "--label", "chosen", "--cases", "trip")
    assert "warning" not in warned("predict", "m", "a.csv")
    renamed.assign(cost=trips.cost.where(trips.index != 4)).to_csv("b.csv", index=False)
    message = warned("predict", "m", "b.csv")
    assert "the new value 'train'" in message and "line 6: in column 'cost', a missing" in message


def test_predicted_spans_neither_replace_nor_join_the_gold_ones(run):
    ll.SpanExtractor().fit(["Ann flew"] * 3, [[(0, 3, "PER")]] * 3).save("m")
    gold = [[4, 8, "ACT"]]
    write_records("a.jsonl", {"text": "Ann flew", "spans": gold, "data": {"source": "web"}})
    assert ll.formats.read_spans("a.jsonl") == (["Ann flew"], [[(4, 8, "ACT")]])
    record = json.loads(run("predict", "m", "a.jsonl"))
    assert record["earlier_spans"] == gold and record["spans"][0]["text"] == "Ann"
    write_records("b.jsonl", record | {"label": gold})
    assert "['spans', 'label'] hold different spans" in run("evaluate", "m", "b.jsonl", status=2)


def test_a_tagger_from_python_needs_its_fields_named(run, warned):
    Path("a.conllu").write_text("1\tDogs\tdog\tNOUN\tNNS\tNumber=Plur\t0\troot\t_\t_\n\n" * 2)
    for name, fields in (("joint", ("upos", "feats")), ("xpos", "xpos")):
        ll.HMM().fit([["Dogs"]] * 2, ll.formats.read_conllu("a.conllu", label=fields)[1]).save(name)
    assert "joins several fields" in run("evaluate", "joint", "a.conllu", status=2)
    assert "'NNS' are taken for UPOS" in warned("predict", "xpos", "a.conllu")
    assert "warning" not in warned("predict", "xpos", "a.conllu", "--label", "xpos")


@pytest.fixture
def lm(run):
    (model := ll.NGram(2, "witten-bell").fit([["a", "dog"]])).save("lm")
    return model


def test_only_the_text_of_a_record_is_scored(run, lm):
    write_records("a.jsonl", {"text": "a dog", "data": {"source": "web"}})
    assert json.loads(run("score", "lm", "a.jsonl", "--unknown"))["unknown_share"] == 0
    write_records("a.jsonl", {"text": "a dog", "url": "a"}, {"url": "dog"})
    assert "line 2: it has no text named 'text'" in run("score", "lm", "a.jsonl", status=2)


def test_filtering_parquet_keeps_what_the_rows_hold(run, lm):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    texts, keep = ["x", "a dog", "y", "dog"], ("score", "lm", "a.parquet", "--max-unknown", 0.5)
    pd.DataFrame({"text": texts}, pd.RangeIndex(100, 104, name="doc")).to_parquet("a.parquet")
    run(*keep, "-o", "b.parquet")
    kept = pd.read_parquet("b.parquet").text
    assert (kept.index.name, kept.to_dict()) == ("doc", {101: "a dog", 103: "dog"})

    columns = {"text": pa.array(texts, pa.string_view()), "raw": [b"\xff"] * 4, "x": [np.nan] * 4}
    pq.write_table(pa.table(columns), "a.parquet")
    found = [[*json.loads(line).values()][:3] for line in run(*keep).splitlines()]
    assert found == [["a dog", "/w==", None], ["dog", "/w==", None]]

    pq.write_table(pa.table({"text": pa.nulls(2)}), "a.parquet")
    run(*keep, "-o", "b.parquet")
    assert pq.read_table("b.parquet")["perplexity"].to_pylist() == [lm.perplexity([[]])] * 2


def test_a_folder_or_a_gzipped_pipe_is_named_as_such(run, lm):
    assert "is a folder" in run("score", "lm", ".", "-o", "kept.parquet", status=2)
    with pytest.raises(ValueError, match="this is gzip data"):
        lm.perplexity(ll.formats.Lines(io.BytesIO(gzip.compress(b"a dog\n"))))


def test_none_among_texts_is_an_empty_one(lm):
    assert lm.perplexities(ll.formats.Lines([None, ""])).tolist() == [lm.perplexity([[]])] * 2


def test_an_empty_string_as_a_state():
    with pytest.warns(ll.InputWarning, match="the empty string becomes a state"):
        ll.BayesianNetwork().fit({"wet": ["yes", "", "no"]})


def test_inspect_shows_a_networks_tables(run):
    table = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
    (net := ll.BayesianNetwork({"wet": ["rain"]}).fit(table)).save("m")
    assert f"{net.tables_['wet'][1, 0]:.3f}  wet=no | rain=yes" in run("inspect", "m")
    assert "wet, first 2 of 4" in run("inspect", "m", "--top", 1)


def test_label_studios_spans_neither_join_predictions_nor_vanish(run):
    span = {"start": 0, "end": 3}
    minimal = {"text": "Ann flew", "who": [span | {"labels": ["PER"]}]}
    minimal |= {"what": [{"start": 4, "end": 8, "labels": ["ACT"]}]}
    write_records("a.jsonl", minimal)
    assert ll.formats.read_spans("a.jsonl")[1] == [[(0, 3, "PER"), (4, 8, "ACT")]]
    write_records("a.jsonl", minimal | {"spans": [span | {"label": "PER"}]})
    with pytest.raises(ValueError, match="hold different spans"):
        ll.formats.read_spans("a.jsonl")

    labels = {"type": "labels", "value": span | {"labels": ["PER"]}}
    for start in (0, 1):
        other = {"type": "taxonomy", "value": {"start": start, "end": 3, "taxonomy": [["A"]]}}
        task = {"data": {"text": "Ann flew"}, "annotations": [{"result": [labels, other]}]}
        write_records(f"{start}.jsonl", task)
    assert ll.formats.read_spans("0.jsonl")[1] == [[(0, 3, "PER")]]
    with pytest.raises(ValueError, match="of the type 'taxonomy'"):
        ll.formats.read_spans("1.jsonl")


def test_conllu_output_has_each_part_of_a_label_in_its_field(run):
    line = "1\tDogs\t_\tNOUN\t_\tNumber=Plur\t_\t_\t_\t_\n\n"
    Path("a.conllu").write_text(line * 2)
    run("train", "crf", "a.conllu", "-o", "m", "--label", "upos,feats")
    for fields in ("feats,upos", "upos,xpos,feats", "feats"):
        assert "keep that order" in run("predict", "m", "a.conllu", "--label", fields, status=2)
    run("predict", "m", "--format", "text", "-o", "b.conllu", stdin="Dogs\n")
    assert Path("b.conllu").read_text() == "# text = Dogs\n" + line
    Path("a.txt").write_text("Dogs\nbark\n")
    assert "only if" in run(
        "predict", "m", "a.txt", "--format", "conll", "-o", "c.conllu", status=2
    )


def test_other_columns_cannot_be_named_after_training(run, trips):
    trips.assign(fare=2 * trips.cost).to_csv("a.csv", index=False)
    flags = "--label", "chosen", "--cases", "trip", "--columns"
    run("train", "ranker", "a.csv", "-o", "m", *flags, "mode,cost")
    assert "cannot change" in run("predict", "m", "a.csv", *flags, "mode,fare", status=2)
    assert run("predict", "m", "a.csv", *flags, "Cost,mode") == run("predict", "m", "a.csv")


def test_prices_of_two_tickers_or_for_a_model_of_returns(warned, prices):
    train = "train", "gaussianhmm", "a.csv", "-o", "m", "--log-returns"
    pd.concat([prices, 2 * prices]).sort_index().to_csv("a.csv")
    assert "the dates repeat" in warned(*train)
    with pytest.warns(ll.InputWarning, match="far above every state"):
        ll.GaussianHMM().fit([np.log(prices).diff()]).predict([prices])


def test_a_full_stop_among_numbers_is_a_missing_value(run, prices):
    for name, mark in (("a", "."), ("b", "")):
        prices.where(prices.index.day != 4).to_csv(f"{name}.csv", na_rep=mark)
        run("train", "gaussianhmm", f"{name}.csv", "-o", name, "--log-returns")
    assert ll.load("a").objective_ == ll.load("b").objective_


def test_whole_numbers_match_the_states_of_a_bif_file(tmp_path):
    table = {"gears": [3, 5, 5]}
    (net := ll.BayesianNetwork().fit(table)).to_bif(tmp_path / "a.bif")
    read = ll.BayesianNetwork.from_bif(tmp_path / "a.bif")
    assert read.score(table) == pytest.approx(net.score(table))


def test_large_values_may_use_up_the_weights_of_a_compressed_model():
    X = [{"id": 1000 + k, "x": k % 2} for k in range(20)]
    with pytest.warns(UserWarning, match="always kept"):
        ll.MaxEnt().fit(X, [k % 2 for k in range(20)]).compress(2)
