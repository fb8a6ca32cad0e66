"""Runs the real Wapiti and CRF++, whose built checkouts LOGLIN_WAPITI and LOGLIN_CRFPP name.

``python -m tests.peers`` has them write the models and answers in tests/formats/text_models.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

RECORDED = Path(__file__).parent / "formats" / "text_models"
WORDS = [
    "The",
    "the",
    "Éte",
    "été",
    "naïve",
    "名前",
    "a/b",
    "a",
    "b",
    "3.5",
    "-7",
    "_x-1",
    "_B-1",
    "#",
]
WAPITI_TEMPLATES = r"""# Each kind of line and of macro.
*
U:word=%X[ 0,0]/%x[+1,1]  # a comment
u:far=%x[-6,1]%x[05,1]
*:tag=%x[0,1]
B:caps=%t[-1,0,"^\u"]%T[1,0,"\d"]
b:ends=%x[@1,1]/%x[@-1,1]/%x[@0,1]/%x[@9,1]
u:prefix=%m[0,0,"^.?"]
u:suffix=%M[-1,0,".?.?$"]
u%x[0,0]
u%x[1,0]
u%x[1,0]
"""
CRFPP_TEMPLATES = """# Two templates share their attributes, and one is there twice.
U0:%x[0,0]/%x[1,0]
U:%x[0,0]
U:%x[-1,0]
U1:%x[-8,1]#%x[2,1]
U1:%x[-8,1]#%x[2,1]
U2
B
B1
B2:%x[0,1]
"""
# For each model: Wapiti's options, and its templates.
WAPITI_MODELS = {
    "crf": ([], WAPITI_TEMPLATES),
    "compacted": (["--compact", "--rho1", "1.5"], WAPITI_TEMPLATES),
    "memm": (["--type", "memm"], WAPITI_TEMPLATES),
    "maxent": (["--type", "maxent"], "u:%x[0,0]\nu:%x[-1,1]\n"),
    "only-bigrams": ([], "b:%x[0,0]\n"),
    "no-templates": ([], None),
    "maxent-mode": (["--me"], None),
}


def checkout(variable):
    """Return the folder that a variable names, or skip the test."""
    if not (name := os.environ.get(variable)):
        pytest.skip(f"needs {variable}")
    return Path(name).parent if Path(name).is_file() else Path(name)


def run(program, *arguments):
    """Return what wapiti, crf_learn or crf_test writes to its output and to its error stream."""
    folder = checkout("LOGLIN_WAPITI" if program == "wapiti" else "LOGLIN_CRFPP")
    done = subprocess.run([folder / program, *map(str, arguments)], capture_output=True, check=True)
    return done.stdout.decode(), done.stderr.decode(errors="replace")


def toy_data(n, seed, name=""):
    """Return tokens (word, tag), and labels whose steps depend on the tag."""
    random, X, y = np.random.default_rng(seed), [], []
    for length in random.integers(1, 2 if name == "maxent-mode" else 8, n):
        tags = random.integers(3, size=length)
        labels = np.cumsum(tags + (random.random(length) < 0.1)) % 3
        words = (labels * 4 + random.integers(6, size=length)) % len(WORDS)
        X.append([(WORDS[w], "NVD"[t]) for w, t in zip(words, tags, strict=True)])
        y.append([("Z", "B-é", "A")[label] for label in labels])
    if name in ("no-templates", "maxent-mode"):
        X = [[[f"u{word}", f"*{tag}", "b"] for word, tag in x] for x in X]
    return X, y


def write_columns(path, X, y=None):
    rows = (
        X
        if y is None
        else [[(*a, b) for a, b in zip(*p, strict=True)] for p in zip(X, y, strict=True)]
    )
    text = "".join("".join(" ".join(row) + "\n" for row in x) + "\n" for x in rows)
    path.write_bytes(text.encode())
    return path


def last_columns(text, n):
    """Return the last n columns of each token in a program's output, by sequence."""
    blocks = [block.splitlines() for block in text.strip().split("\n\n")]
    return [[line.split("\t")[-n:] for line in lines if "\t" in line] for lines in blocks]


def record_wapiti(name, folder, seed=0):
    """Train a model; write it, its best labels, and each token's most probable label."""
    (options, templates), model = WAPITI_MODELS[name], folder / f"{name}.wapiti"
    with tempfile.TemporaryDirectory() as scratch:
        data = write_columns(Path(scratch, "train"), *toy_data(30, seed, name))
        test = write_columns(Path(scratch, "test"), toy_data(12, seed + 1, name)[0])
        Path(scratch, "templates").write_text(templates or "")
        patterns = ["--pattern", Path(scratch, "templates")] * bool(templates)
        run(
            "wapiti",
            "train",
            "--rho1",
            0.1,
            "--rho2",
            1,
            "-i",
            20,
            *options,
            *patterns,
            data,
            model,
        )
        for ending, flags in (("best", []), ("marginals", ["--post"])):
            answers = run("wapiti", "label", "--score", *flags, "--model", model, test)[0]
            (folder / f"{name}.{ending}").write_bytes(answers.encode())


def record_crfpp(folder, seed=0, options=()):
    """Train a model; write it, and its labels and marginals under a cost factor of 1.5."""
    with tempfile.TemporaryDirectory() as scratch:
        data = write_columns(Path(scratch, "train"), *toy_data(30, seed))
        test = write_columns(Path(scratch, "test"), toy_data(12, seed + 1)[0])
        Path(scratch, "templates").write_text(CRFPP_TEMPLATES)
        model = Path(scratch, "model")
        run("crf_learn", "-t", "-p", 1, "-f", 2, *options, Path(scratch, "templates"), data, model)
        (folder / "crf.crfpp").write_bytes(Path(scratch, "model.txt").read_bytes())
        answers = run("crf_test", "-v", 2, "-c", 1.5, "-m", model, test)[0]
        (folder / "crf.answers").write_bytes(answers.encode())


if __name__ == "__main__":
    for name in WAPITI_MODELS:
        record_wapiti(name, RECORDED)
    record_crfpp(RECORDED)
