"""Raw text in, offsets out."""

import json
import random
import unicodedata

import pyarrow as pa
import pytest

import loglin_core as ll
from loglin_core.cli import main

NAMES = ["Zoë", "Jose\u0301 Núñez", "Ann", "王小明"]
FILLERS = [
    "met",
    "👩🏽‍🚒",
    "🇪🇸🇫🇷",
    "3,5",
    "1️⃣",
    "cafe\u0301",
    "\ud83d",
    "ไทย",
    "\u0301",
    "a\u200db",
    "ǆ",
]
SPACES = [" ", "\u00a0", "\r\n", "\t", "\u3000", " \u200b", "\u2028", "  ", "\x00 "]


def marked(n, seed):
    draw, texts, spans = random.Random(seed), [], []
    for _ in range(n):
        text, found = draw.choice(["", "\ufeff"]), []
        for _ in range(draw.randrange(8)):
            if draw.random() < 0.3:
                name = draw.choice(NAMES)
                found.append((len(text), len(text) + len(name), "PER"))
                text += name + draw.choice(SPACES)
            text += draw.choice(FILLERS) + draw.choice(SPACES)
        texts.append(text)
        spans.append(found)
    return texts, spans


@pytest.fixture(scope="module")
def extractor():
    return ll.SpanExtractor().fit(*marked(200, 0))


@pytest.mark.parametrize(
    "tokenizer", ["words", "whitespace", "characters", r"[^\s\0\u200b\ufeff]+"]
)
def test_no_offset_is_wrong(tokenizer):
    model = ll.SpanExtractor(ll.CRF("words"), tokenizer).fit(*marked(200, 0))
    texts, spans = marked(200, 1)
    assert [[span[:3] for span in found] for found in model.predict(texts)] == spans
    assert model.n_cut_spans_ == 0
    for text in texts:
        kept = "".join(text[start:end] for start, end in model.tokenize(text))
        assert kept == "".join(c for c in text if not c.isspace() and c not in "\0\u200b\ufeff")


def test_tokens():
    text = "Dr. Jose\u0301's 2nd東京へ👩🏽‍🚒🇪🇸🇫🇷"
    tokens = [text[start:end] for start, end in ll.SpanExtractor().tokenize(text)]
    assert tokens == [
        "Dr",
        ".",
        "Jose\u0301",
        "'",
        "s",
        "2nd",
        "東",
        "京",
        "へ",
        "👩🏽‍🚒",
        "🇪🇸",
        "🇫🇷",
    ]
    with pytest.raises(ValueError, match="tokenizer must be one of"):
        ll.SpanExtractor(tokenizer="word").tokenize(text)


def test_one_text_gets_what_a_batch_does(extractor):
    texts = [unicodedata.normalize("NFD", text) for text in marked(60, 2)[0]]
    batch = extractor.predict(texts)
    for text, spans in zip(texts, batch, strict=True):
        alone = extractor.predict([text])[0]
        assert [s[:3] for s in alone] == [s[:3] for s in spans]
        assert [s.probability for s in alone] == pytest.approx([s.probability for s in spans])
    result = extractor.predict(pa.array(["met Ann met", None]), output="arrow")
    first, missing = pa.array(result).to_pylist()
    assert (first, missing) == ([extractor.predict(["met Ann met"])[0][0]._asdict()], None)


@pytest.mark.parametrize("tagger", [ll.HMM(), ll.MEMM(), ll.StructuredPerceptron()], ids=repr)
def test_any_tagger(tagger, tmp_path):
    ll.SpanExtractor(tagger).fit(*marked(100, 0)).save(tmp_path / "model")
    model = ll.load(tmp_path / "model")
    assert model.score(*marked(50, 1)) > 0.9
    assert repr(model.tagger) == repr(tagger)
    assert not hasattr(tagger, "objective_")


def test_a_span_that_cuts_a_token_is_counted():
    with pytest.warns(ll.InputWarning, match="1 span.* 'Ann' in item 1"):
        model = ll.SpanExtractor().fit(["Bo left", "Anne left"], [[(0, 3, "P")], [(0, 3, "P")]])
    assert model.n_cut_spans_ == 1
    assert model.predict(["Anne left"])[0][0][:3] == (0, 4, "P")


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([(0, 3, "A"), (2, 5, "B")], "overlaps"),
        ([(4, 9, "A")], "outside"),
        ([(2, 2, "A")], "empty"),
    ],
)
def test_bad_spans_name_their_text(spans, cause):
    with pytest.raises(ValueError, match=f"item 1: .*{cause}"):
        ll.SpanExtractor().fit(["a", "Ann ran"], [[], spans])


def test_text_stays_text_in_a_notebook(extractor):
    html = extractor.predict(["<script>$x$ Ann met</script>"])._repr_html_()
    assert "<script>" not in html and "$x$" not in html and ">Ann<sub>PER" in html
    model = ll.MaxEnt().fit([["a"], ["b"]], ["<i>", "x"])
    errors = ll.metrics.span_errors(["<i>"], [[(0, 3, "<i>")]], [[]])
    for shown in (model, ll.metrics.label_report(["<i>"], ["x"]), errors):
        assert "&lt;i&gt;" in shown._repr_html_() and "<i>" not in shown._repr_html_()


def test_kinds_of_mistake():
    X, gold = [list("abcdefg")], [["B-A", "B-A", "O", "B-A", "I-A", "O", "B-A"]]
    errors = ll.metrics.span_errors(X, gold, [["B-B", "O", "B-A", "B-A", "O", "O", "B-A"]])
    kinds = [("a", "wrong label"), ("b", "missed"), ("c", "spurious"), ("d e", "wrong boundary")]
    assert [(error.text, error.kind) for error in errors] == kinds


TEXT = "😀😀 Ann met Bo"


def task(value, **more):
    result = [{"type": "labels", "to_name": "t", "value": value}, {"type": "choices", "value": {}}]
    return {"id": 7, "data": {"body": TEXT}, "annotations": [{"result": result, **more}]}


@pytest.mark.parametrize("start", [3, 5])
@pytest.mark.parametrize(
    "record",
    [
        lambda a, b: {"text": TEXT, "label": [[a, b, "PER"]], "Comments": []},
        lambda a, b: {"data": TEXT, "label": [[a, b, "PER"]]},
        lambda a, b: {
            "text": TEXT,
            "entities": [{"start_offset": a, "end_offset": b, "label": "PER"}],
        },
        lambda a, b: {
            "text": TEXT,
            "spans": [{"start": a, "end": b, "label": "PER"}],
            "answer": "accept",
        },
        lambda a, b: {
            "text": TEXT,
            "ner": [{"start": a, "end": b, "text": "Ann", "labels": ["PER"]}],
        },
        lambda a, b: task({"start": a, "end": b, "text": "Ann", "labels": ["PER"]}),
    ],
)
def test_exports_in_either_unit_and_layout(write, record, start):
    records = [record(start, start + 3)] * 2
    lines = "\ufeff\r\n" + "\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in records)
    for content in (lines, json.dumps(records), json.dumps(records, indent=2)):
        assert ll.formats.read_spans(write(content)) == ([TEXT] * 2, [[(3, 6, "PER")]] * 2)


def test_rejected_records_are_left_out(write):
    good = task({"start": 3, "end": 6, "labels": ["PER"]})
    records = [good, task({}, was_cancelled=True), {"text": "a", "answer": "reject"}]
    with pytest.warns(ll.InputWarning, match="line 2: 2 record"):
        assert ll.formats.read_spans(write("\n".join(map(json.dumps, records))))[0] == [TEXT]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            '{"id": 9, "text": "ab", "label": [[0, 2, "A"], [1, 2, "B"]]}',
            r"record 2 \(id 9\).*overlaps",
        ),
        ('{"text": "ab", "label": [[0, 3, "A"]]}', "record 2.*outside"),
        ('{"text": "ab", "spans": [{"start": 0, "end": 1, "label": "A", "text": "b"}]}', "quotes"),
        ('{"text": "😀王小明在京", "label": [[2, 4, "A"]]}', "set `offsets`"),
        ('{"text": "ab", "label": [[0]]}', "not laid out"),
        ('{"text": "ab", "label": [["0", 1, "A"]]}', "two integers"),
        ('{"a": "ab", "b": "c"}', "set `text`"),
        ('{"text": "ab", ', "not JSON"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_bad_records_are_named(write, line, cause):
    with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
        ll.formats.read_spans(write('{"text": "ab", "label": [[0, 2, "A"]]}\n' + line))


def test_the_command_streams_jsonl_and_parquet(run, write):
    import pyarrow.parquet as pq

    records = [{"text": text, "label": spans} for text, spans in zip(*marked(80, 0), strict=True)]
    write("\n".join(map(json.dumps, records)), "train.jsonl")
    run(
        "train",
        "spanextractor",
        "train.jsonl",
        "-o",
        "model",
        "--offsets",
        "characters",
        "--l2",
        0.1,
    )
    assert "span f1: 1.0" in run("evaluate", "model", "train.jsonl", "--offsets", "characters")
    printed = run("predict", "model", stdin='{"id": 3, "text": "met\\u2028Ann met"}\n')
    assert len(printed.splitlines()) == 1
    assert json.loads(printed)["id"] == 3 and json.loads(printed)["spans"][0]["text"] == "Ann"
    assert '"Ann"' in run("predict", "model", write("met Ann met\n"))
    pq.write_table(pa.table({"id": [1], "Text": ["met Ann met"]}), "in.parquet")
    run("predict", "model", "in.parquet", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["predicted"].to_pylist()[0][0]["end"] == 7
    assert "not Parquet" in run("predict", "model", write("a", "bad.parquet"), status=2)


@pytest.mark.parametrize(
    ("kind", "column", "labels"),
    [
        ("crf", [["a", "b"], ["b"]], [["A", "B"], ["B"]]),
        ("maxent", ["good day", "bad day"], ["A", "B"]),
        ("maxent", [1.0, -1.0], ["A", "B"]),
    ],
)
def test_the_command_trains_on_parquet(run, kind, column, labels):
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"x": column * 5, "y": labels * 5}), "data.parquet")
    flags = ["--text", "x"] * (not isinstance(column[0], float))
    run("train", kind, "data.parquet", "-o", "model", "--label", "y", *flags)
    assert "accuracy: 1.0" in run("evaluate", "model", "data.parquet")
    run("predict", "model", "data.parquet", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["predicted"].to_pylist() == labels * 5


def test_an_extractor_reports_its_calibration_and_keeps_its_taggers_threads(tmp_path):
    texts, spans = ["Ann met Bo.", "Eve saw Al."], [[(0, 3, "PER"), (8, 10, "PER")]] * 2
    model = ll.SpanExtractor(ll.CRF("words", n_threads=3), n_threads=1).fit(texts, spans)
    model.calibrate(texts, [spans[0], []]).save(tmp_path / "model")
    for each in (model, ll.load(tmp_path / "model"), model.compress()):
        assert each.is_calibrated
        assert each.temperature_ == each.tagger_.temperature_ != 1
        assert (each.n_threads, each.tagger_.n_threads) == (1, 3)
    model.set_params(warm_start=True).fit(["Rome fell."], [[(0, 4, "LOC")]])
    assert (model.classes_, model.is_calibrated) == (["LOC", "PER"], False)


@pytest.mark.parametrize("text", [{}, {"text": None}])
def test_prodigys_answer_is_not_taken_for_a_missing_text(text, tmp_path):
    record = text | {"spans": [{"start": 0, "end": 3, "label": "PER"}], "answer": "accept"}
    (tmp_path / "export").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="record 1: it has no text named 'text'"):
        ll.formats.read_spans(tmp_path / "export")


def test_a_field_of_the_data_named_answer_drops_no_record(tmp_path):
    record = {"text": "Ann?", "label": [[0, 3, "PER"]], "answer": "Yes"}
    (tmp_path / "export").write_text(json.dumps(record))
    assert ll.formats.read_spans(tmp_path / "export") == (["Ann?"], [[(0, 3, "PER")]])


def test_the_command_resumes_with_the_flags_of_the_tagger(tmp_path):
    export, path = tmp_path / "export.jsonl", str(tmp_path / "model")
    export.write_text(json.dumps({"text": "Ann ran.", "label": [[0, 3, "PER"]]}))
    train = ["train", "spanextractor", str(export), "-o", path]
    main([*train, "--checkpoint", "0", "--templates", "words"])
    main([*train, "--resume", path, "--l2", "0.5"])
    tagger = ll.load(path).tagger_
    assert (tagger.templates, tagger.l2) == ("words", 0.5)


TWO_NAMES = ["Ann Lee flew home.", "Bob Ray drove home."] * 5


@pytest.mark.parametrize("gap", ["\n\n", "\r\n \r\n", "\u2029"])
def test_a_span_ends_at_a_blank_line(gap, tmp_path):
    ll.SpanExtractor().fit(TWO_NAMES, [[(0, 7, "PER")]] * 10).save(tmp_path / "m")
    model, parts = ll.load(tmp_path / "m"), ["Ann", "Lee flew home."]
    assert [span[:2] for span in model.predict(["Ann\nLee flew home."])[0]] == [(0, 7)]
    title, body = model.predict(parts)
    shift = 3 + len(gap)
    expected = title + [s._replace(start=s.start + shift, end=s.end + shift) for s in body]
    assert model.predict(["", gap.join(parts) + gap, gap]) == [[], expected, []]


def test_paragraphs_train_as_texts_with_their_texts_weight():
    texts, spans = ["Ann Lee flew.\n\nBob ran.", "Eve sat."], [[(0, 7, "A"), (15, 18, "B")], []]
    whole = ll.SpanExtractor().fit(texts, spans, [3, 1])
    parts = ["Ann Lee flew.", "Bob ran.", "Eve sat."], [[(0, 7, "A")], [(0, 3, "B")], []]
    assert whole.objective_ == ll.SpanExtractor().fit(*parts, [3, 3, 1]).objective_


def test_spans_may_cross_blank_lines_if_those_of_training_do(tmp_path):
    texts, spans = ["Ann\n\nLee flew home.", *TWO_NAMES], [[(0, 8, "PER")]] + [[(0, 7, "PER")]] * 10
    ll.SpanExtractor(warm_start=True).fit(texts, spans).save(tmp_path / "m")
    for model in (ll.load(tmp_path / "m"), ll.load(tmp_path / "m").fit(texts[1:], spans[1:])):
        assert [span[:2] for span in model.predict(texts[:1])[0]] == [(0, 8)]


def test_span_f1_takes_spans_of_characters():
    model = ll.SpanExtractor().fit(TWO_NAMES, [[(0, 7, "PER")]] * 10)
    gold = [[(0, 7, "PER"), (13, 17, "LOC")], [{"start": 0, "end": 3, "label": "PER"}]]
    assert ll.metrics.span_f1(gold, model.predict(TWO_NAMES[:2])) == 0.4
    with pytest.raises(ValueError, match="2 gold lists, but 1 predicted"):
        ll.metrics.span_f1(gold, model.predict(TWO_NAMES[:1]))
