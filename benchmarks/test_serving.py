"""Raw text, Arrow columns, shared and small models, and a budget of memory."""

import copy
import os
from functools import cache, partial
from itertools import accumulate

import numpy as np
import pytest

import loglin_core as ll
from benchmarks.jobs import CRF, chunking, spanish
from benchmarks.measuring import fresh, in_new_process, measured, private_megabytes, timed
from loglin_core.models.chains.span_extractor import default_tagger
from loglin_core.support.schemes import spans


@cache
def running_text(part):
    """Rejoin the Spanish tokens as they would be typed, and count their spans in characters."""
    texts, marked = [], []
    for words, labels in zip(*spanish(part), strict=True):
        pairs = zip(["(", *words], words, strict=False)
        typed = [w if before in "(¿¡" or w in ",.;:)?!" else f" {w}" for before, w in pairs]
        ends = list(accumulate(map(len, typed)))
        texts.append("".join(typed))
        marked.append([(ends[a] - len(words[a]), ends[b - 1], k) for a, b, k in spans(labels)])
    return texts, marked


@pytest.fixture(scope="module")
def extractor():
    return ll.SpanExtractor().fit(*running_text("train"))


@pytest.fixture(scope="module")
def chunker():
    return CRF("chunking").fit(*chunking())


def test_spans_from_raw_text(note, extractor):
    X, y = spanish("test")
    tokens = ll.metrics.span_f1(y, default_tagger().fit(*spanish()).predict(X))
    found = extractor.score(*running_text("test"))
    text = f"{found:.4f}; the same tagger on the corpus's tokens, {tokens:.4f}"
    note(
        "`SpanExtractor()`, Spanish as running text, F1",
        text,
        found,
        at_least=round(tokens - 0.01, 4),
    )


def test_one_short_text(cliff, extractor):
    texts = [text for text in running_text("test")[0] if 40 < len(text) < 200]
    tokens = [[text[a:b] for a, b in extractor.tokenize(text)] for text in texts]

    def seconds(model, inputs):
        return timed(lambda: all(model.predict([x]) for x in inputs))[0] / len(inputs)

    rounds = [
        (seconds(extractor, fresh(texts)), seconds(extractor.tagger_, fresh(tokens)))
        for _ in range(15)
    ]
    cliff(
        "One call on one text, beside the tagger's `predict` on its tokens",
        *np.median(rounds, 0),
        2,
    )


def calibration_error(model):
    texts, gold = running_text("test")
    pairs = zip(model.predict(texts), gold, strict=True)
    shares, right = np.transpose([(s[3], s[:3] in true) for found, true in pairs for s in found])
    return np.abs(np.bincount(np.minimum(shares * 10, 9).astype(int), shares - right)).sum() / len(
        right
    )


def test_calibration(note, extractor):
    calibrated = copy.copy(extractor).calibrate(*running_text("testa"))
    before, after = calibration_error(extractor), calibration_error(calibrated)
    temperature = calibrated.tagger_.temperature_
    text = f"{after:.4f} at a temperature of {temperature:.2f}; before, {before:.4f}"
    note("Expected calibration error of its spans, in ten bins", text, after, at_most=0.03)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_million_rows(compare, note, library):
    import polars as pl
    import pyarrow as pa

    X, y = chunking()
    X = [[word for word, _ in x] for x in X]
    model, rows = ll.CRF("words").fit(X, y), pa.array(X)
    column = pa.concat_arrays([rows] * 112)[:1_000_000]
    convert = pa.array if library == "pyarrow" else pl.Series
    column = column if library == "pyarrow" else pl.Series(column)
    to_list = column.to_pylist if library == "pyarrow" else column.to_list
    ours = measured(lambda: convert(model.predict(column, output="arrow")))
    theirs = measured(lambda: convert(model.predict(to_list())))
    assert pl.Series(ours.result[-999:]).to_list() == pl.Series(theirs.result[-999:]).to_list()
    size = ours.result.nbytes if library == "pyarrow" else ours.result.estimated_size()
    ratio, added = theirs.seconds / ours.seconds, ours.megabytes - size / 1e6
    text = f"{ratio:.2f} times as fast: {ours.seconds:.1f} s against {theirs.seconds:.1f} s"
    note(
        f"Tagging a million rows of {library}, beside going through lists",
        text,
        ratio,
        at_least=2.5,
    )
    text = f"{added:.0f} MB; through lists, {theirs.megabytes:,.0f} in all"
    note(f"Its memory beyond the result, with {library}", text, added, at_most=300, unit="MB")


def test_workers_share_a_mapped_model(note, chunker, tmp_path):
    chunker.save(path := tmp_path / "model")
    size, X = path.stat().st_size / 1e6, chunking("test")[0]
    mapped, loaded = (max(private_megabytes(path, X, "predict", 4, mmap)) for mmap in (True, False))
    text = f"{mapped / size:.3f}: {mapped:.1f} MB of {size:.1f}; without mapping, {loaded:.1f} MB"
    note(
        "Share of a mapped chunker that each of four processes holds privately",
        text,
        mapped / size,
        0.1,
    )
    models = ll.load(path), ll.load(path, mmap=True), chunker.compress(100_000)
    seconds = [timed(partial(model.set_params(n_threads=1).predict, X), 9)[0] for model in models]
    text = "; ".join(f"{sum(map(len, X)) / each / 1e6:.1f}" for each in seconds)
    note("Million tokens a second on one thread: loaded; mapped; compressed", text)


_HELD = """
def resident(): return int(open('/proc/self/statm').read().split()[1]) * 4096 / 1e6
before = resident()
model = ll.load({!r})
model.predict([[("The", "DT"), ("dog", "NN")]] * 2000)
print(resident() - before)
"""


def test_compressing_the_chunker(note, chunker, tmp_path):
    if not (earlier := os.environ.get("LOGLIN_EARLIER")):
        pytest.skip("needs LOGLIN_EARLIER, a built checkout of 0.1.0")
    (X, y), paths = chunking("test"), [tmp_path / name for name in ("earlier", "small")]
    train = os.path.abspath(os.environ["LOGLIN_DATA"]) + "/conll2000/train.txt.gz"
    fit = f"ll.CRF('chunking', **{CRF.keywords}).fit(*ll.formats.read_conll({train!r}))"
    in_new_process(f"{fit}.save({str(paths[0])!r})", folder=earlier)
    (small := chunker.compress(80_000, bits=8)).save(paths[1])
    before, after = (ll.metrics.span_f1(y, model.predict(X)) for model in (chunker, small))
    text = f"{before - after:.4f}: {after:.4f} against {before:.4f}"
    note("`compress(80_000, bits=8)` of the chunker: F1 lost", text, before - after, 0.002)
    held = [
        float(in_new_process(_HELD.format(str(path)), folder=folder).result[0])
        for path, folder in zip(paths, (earlier, None), strict=True)
    ]
    for what, (old, new) in {
        "file": [p.stat().st_size / 1e6 for p in paths],
        "memory": held,
    }.items():
        note(
            f"Its {what}, over that of 0.1.0",
            f"{new / old:.3f}: {new:.2f} MB against {old:.1f}",
            new / old,
            0.1,
        )


def test_a_budget_of_memory(note, cliff):
    code = """
from tests.real_data import folder
X, y = ll.formats.read_conll(folder() / "conll2000" / "train.txt.gz")
copies = lambda items: (item for _ in range(20) for item in items)
print(ll.CRF("chunking", memory={!r}, **{}).fit(copies(X), copies(y)).objective_)
"""
    whole, within = (in_new_process(code.format(size, CRF.keywords)) for size in (None, "300MB"))
    assert float(within.result[0]) == pytest.approx(float(whole.result[0]), rel=2e-5)
    cliff(
        'Twenty copies of chunking with `memory="300MB"`, beside no limit',
        within.seconds,
        whole.seconds,
        2,
    )
    text = f"{within.megabytes:.0f} MB; with no limit, {whole.megabytes:,.0f}"
    note("The peak of that whole process", text, within.megabytes, 600, unit="MB")
