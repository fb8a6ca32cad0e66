"""The limits of docs/formats.md, tried in another process that has little memory to spare."""

import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import loglin_core as ll
from loglin_core import formats
from loglin_core.cli.file_formats import open_data
from tests.formats import fuzz, mutations
from tests.formats.samples import ARPA, GRAMMAR

MEGABYTES, SECONDS = 500, 10  # a job takes about a second at most, unless it is quadratic
N = 100_000
bif, uai, arpa = ll.BayesianNetwork.from_bif, ll.MarkovNetwork.from_uai, ll.NGram.from_arpa
grammar = ll.PCFG.from_string


def file(text):
    return io.BytesIO(text.encode())


def joined(pattern, n, separator=" "):
    return separator.join(pattern.format(k, k + 1) for k in range(n))


def bomb(byte, megabytes):
    return gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(byte * 2**20) * megabytes))


def load_with(tensors, extra):
    """Open a sound model whose record also has some tensors."""
    sound, entry = mutations.opened((fuzz.SAVED / "1" / "hmm.loglin").read_bytes())
    entry["record"]["dict"].append(["extra", extra])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(mutations.forged(sound | tensors, entry))
        ll.load(path)


def load_deflated(shape, copies=1):
    zeros = np.frombuffer(zlib.compress(bytes(10**7), 1), np.uint8)
    described = {"array": "x", "dtype": "int64", "deflated": {"dtype": "uint8", "shape": shape}}
    load_with({"x": zeros}, [described] * copies)


def save_with_little_memory(step):
    """An array is written from where it lies, unless a step makes it need a copy."""
    model = ll.Ranker().fit([np.eye(2)], [0])
    model.reader_settings = {"ballast": np.zeros(MEGABYTES * 2**17 * 3 // 5)[::step]}
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))


def guess_format(text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data")).write_text(text)
        open_data(ll.CRF, str(path), {"encoding": "utf-8"})


def star(n_parents):
    variables = joined("variable v{} {{ type discrete [2] {{a, b}}; }}", n_parents + 1)
    return file(f"{variables} probability ({joined('v{}', n_parents + 1)}) {{ default .5 .5; }}")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def cycle(n):
    return grammar(joined("A{0} -> A{1} [0.5] | 'a' [0.5]\n", n) + f"A{n} -> A0 [1]")


def corners(n):
    return grammar(joined("A{0} -> A{1} A{0} [0.25] | 'a' [0.75]\n", n) + f"A{n} -> A0 A0 [1]")


def clique(n):
    pairs = [((a, b), np.ones((2, 2))) for a in range(n) for b in range(a)]
    return ll.MarkovNetwork(factors=pairs)


def bit_columns(n):
    return {k: [0, 1] for k in range(n)}


def search(n, required=()):
    return ll.BayesianNetwork("search", required=required).fit(bit_columns(n))


def branching():
    return ll.Tree.from_string("(S (A (A a) (A a)) (A a))")


def parse_unpruned():
    """This limit is met only by listing the edges, which takes more than the others may."""
    fuzz.cap_memory(3 * MEGABYTES)
    try:
        ll.PCFG(splits=1, max_iter=2, prune=0).fit([branching()]).predict([["a"] * 520])
    finally:
        fuzz.cap_memory(MEGABYTES)


def tagger(n_labels):
    return ll.CRF(max_iter=1).fit([[["x"]]] * n_labels, [[str(k)] for k in range(n_labels)])


def columns(n):
    return scipy.sparse.csr_matrix(([1.0, 1.0], [0, n - 1], [0, 1, 2]), (2, n))


def wide(n):
    X, y = [dict.fromkeys(map(str, range(n)), 1), {"0": 2}], ["a", "b"]
    return ll.MaxEnt().fit(X, y), X, y


REFUSED = {
    "labels": (lambda: tagger(20_001), "20,?000"),
    "columns": (lambda: ll.MaxEnt().fit(columns(2**30 + 1), [0, 1]), "1,?073,?741,?824"),
    "weights": (lambda: ll.MaxEnt().fit(columns(2**30)[[0, 1, 1]], [0, 1, 2]), "2,147,483,648"),
    "samples": (lambda: clique(3).sample(2**30), "2,147,483,648"),
    "value": (lambda: ll.MaxEnt().fit([{"a": 1e101}, {"a": 1}], [0, 1]), r"1e\+?100"),
    "feature dict": (lambda: ll.MaxEnt().fit([nested(34), {}], [0, 1]), "32"),
    "offset": (lambda: ll.Templates(["word[10001]"]), "10000"),
    "paths": (lambda: tagger(2).predict_top_k([[["x"]] * 30], 10**7 + 1), "10,?000,?000"),
    "parses": (lambda: grammar(GRAMMAR).predict_top_k([["dogs"]], 10**7 + 1), "10,?000,?000"),
    "words": (lambda: grammar(GRAMMAR).predict([["dogs"] * 5001]), "5,?000"),
    "chart": (lambda: cycle(500).predict([["a"] * 4000]), "GiB"),
    "splits": (lambda: ll.PCFG(splits=9).fit([branching()]), "splits.* 8"),
    "vertical": (lambda: ll.PCFG(101).fit([branching()]), "vertical.* 100"),
    "pruned chart": (parse_unpruned, "20 million"),
    "children": (lambda: grammar("S -> " + "'a' " * 5001 + "[1]"), "5,000"),
    "unary cycle": (lambda: cycle(2000).log_probability([["a"]]), "2,?000"),
    "left corners": (lambda: corners(2000).surprisal([["a"]]), "2,?000"),
    "order": (lambda: ll.NGram(1001).fit([["a"]]), "1,?000"),
    "ARPA order": (lambda: arpa(file("\\data\\\n" + joined("ngram {1}=1\n", 1001))), "1,000"),
    "ARPA counts": (lambda: arpa(file(ARPA.replace("1=5", f"1={10**17}"))), "promises"),
    "BIF states": (lambda: bif(file("variable v { type discrete [99999999] {a}; }")), "should"),
    "BIF cells": (lambda: bif(star(27)), "134,217,728"),
    "UAI variables": (lambda: uai(file(f"MARKOV {2**27} 2")), "file ends"),
    "UAI cells": (lambda: uai(file(f"MARKOV 1 {2**27} 1 1 0 {2**27} 1")), "file ends"),
    "UAI unused states": (lambda: uai(file(f"MARKOV 1 {2**27} 0")), "1,000,000"),
    "junction tree": (lambda: clique(40).log_partition(method="exact"), "1 GiB"),
    "all edges": (lambda: ll.MarkovNetwork("all").fit([[0] * 1449, [1] * 1449]), "2,?896"),
    "Chow-Liu": (lambda: ll.BayesianNetwork().fit([[0] * 10_001, [1] * 10_001]), "10,?000"),
    "search": (lambda: search(5001), "5,?000"),
    "required edges": (lambda: search(41, [(k, 40) for k in range(40)]), "67,108,864"),
    "network cells": (
        lambda: ll.BayesianNetwork({27: range(27)}).fit(bit_columns(28)),
        "134,?217,?728",
    ),
    "network states": (lambda: ll.FactorGraph([2**27, 2], []), "134,?217,?728"),
    "units": (lambda: ll.RBM(5000).fit([[0, 1]]), "5,?000"),
    "outcomes": (lambda: ll.JointMaxEnt(float, range(10**7 + 1)).fit([1]), "10,?000,?000"),
    "tree": (lambda: ll.Tree.from_string("(A " * 1_000_001), "1,000,000"),
    "standard errors": (lambda: ll.MaxEnt.standard_errors(*wide(5001)), "5,?000"),
    "summary": (lambda: ll.MaxEnt.summary(*wide(2500)), "5,000"),
    "states": (lambda: ll.GaussianHMM(20_001).fit([[1, 2]]), "20,?000"),
    "series value": (lambda: ll.GaussianHMM(1).fit([[1, 1e101]]), r"1e\+100"),
    "mean": (lambda: ll.GaussianHMM.from_tables([1], [[1]], [1e101], [1]), r"1e\+100"),
    "count": (lambda: ll.PoissonHMM(1).fit([[1, 2**53 + 2]]), r"2\*\*53"),
    "rate": (lambda: ll.PoissonHMM.from_tables([1], [[1]], [2**53 + 2]), r"2\*\*53"),
    "mixtures": (lambda: ll.GaussianHMM(n_mixtures=10_001).fit([[1, 2]]), "10,?000"),
    "line": (lambda: list(formats.Lines(bomb(b"a", 4000))), "134,217,728"),
    "LIBSVM index": (lambda: formats.read_libsvm(file(f"1 {2**30}:1")), "1073741823"),
    "NAACL gap": (lambda: formats.read_alignments(file("999999999 1 1")), "1,000,000"),
    "tensor": (lambda: load_deflated([2**16, 2**16]), "2,147,483,648"),
    "tensor that is not there": (lambda: load_deflated([2**31]), "cannot be read"),
    "tensor's shape": (lambda: load_deflated(["a", 2**31]), "side"),
    "tensor used again": (lambda: load_deflated([10**7], 100), "cannot be read"),
    "long weight in UAI": (lambda: uai(file("MARKOV 1 1 1 1 0 1 " + "9" * N + "x")), "number"),
    "long weight in a rule": (lambda: grammar(f"S -> 'a' [{'9' * N}x]"), "probability"),
    "long template": (lambda: ll.Templates(["word[0]" + ".a" * N]), "too many functions"),
}
ACCEPTED = {
    "blanks after a rule": lambda: grammar("S -> 'a' [1]" + " " * N + "\\\n"),
    "many rules": lambda: grammar(joined("A{0} -> A{1} 'a' [1]\n", 5000) + "A5000 -> 'a' [1]"),
    "many states": lambda: bif(
        file(
            f"variable p {{ type discrete [40000] {{ {joined('s{}', 40_000)} }}; }}"
            "variable c { type discrete [1] {a}; }"
            f"probability (p) {{ table {'0.000025 ' * 40_000}; }}"
            f"probability (c | p) {{ {joined('(s{}) 1;', 40_000)} }}"
        )
    ),
    "many columns": lambda: formats.read_csv(
        file(joined("c{}", 20_000, ",") + ("\n" + joined("{}", 20_000, ",")) * 2), "c0"
    ),
    "many variables": lambda: uai(file(f"MARKOV {N} {'2 ' * N} 0")),
    "large index": lambda: formats.read_libsvm(file(f"1 {2**30 - 1}:1")),
    "long comment": lambda: formats.read_conll(file("#" + " a" * N + "\na O\nb O\n")),
    "guessing a format": lambda: guess_format("\t" + "a=" * N),
    "many CRF++ templates": lambda: ll.Templates.from_crfpp(file(joined("U{}:%x[0,0]\n", 3000))),
    "saving in place": lambda: save_with_little_memory(1),
}
OUT_OF_MEMORY = {
    "saving": lambda: save_with_little_memory(-1),
    "BIF": lambda: bif(star(26)),
    "native chart": lambda: cycle(20).log_probability([["a"] * 3000]),
    "native threads": lambda: cycle(20).set_params(n_threads=4).predict([["a"] * 3000] * 4),
}
JOBS = {name: job for name, (job, _) in REFUSED.items()} | ACCEPTED | OUT_OF_MEMORY


@pytest.fixture(scope="module")
def outcomes():
    if sys.platform != "linux" or "san.so" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("memory cannot be capped here")
    command, root = [sys.executable, "-m", "tests.formats.test_limits"], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    found = dict(map(json.loads, done.stdout.splitlines()))
    assert not done.returncode, f"{min(JOBS.keys() - found, key=list(JOBS).index)}: {done.stderr}"
    return found


@pytest.mark.parametrize("name", REFUSED)
def test_past_a_limit_comes_a_quick_refusal(outcomes, name):
    assert re.match(f"ValueError: .*{REFUSED[name][1]}", outcomes[name])


@pytest.mark.parametrize("name", ACCEPTED)
def test_large_input_costs_no_more_than_its_size(outcomes, name):
    assert outcomes[name] == "done"


@pytest.mark.parametrize("name", OUT_OF_MEMORY)
def test_running_out_of_memory_is_an_error(outcomes, name):
    assert outcomes[name].startswith("MemoryError")


if __name__ == "__main__":
    fuzz.cap_memory(MEGABYTES)
    for name, job in JOBS.items():
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            job()
            outcome = "done"
        except (ValueError, MemoryError) as error:
            kind = "ValueError" if isinstance(error, ValueError) else "MemoryError"
            outcome = f"{kind}: {str(error)[-300:]}"
        print(json.dumps([name, outcome]), flush=True)
