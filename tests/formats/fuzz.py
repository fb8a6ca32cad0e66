"""Feed each parser damaged files, and use what it accepts.

    python -m tests.formats.fuzz --seconds 120 [PARSER ...]

A file must be read, or refused with a ValueError or an OSError. Another error, a crash, a hang or
a huge allocation is a fault. The first file of each kind of fault is kept.
"""

import argparse
import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from functools import cache, partial
from pathlib import Path
from random import Random

import loglin_core as ll
from loglin_core import formats
from loglin_core.cli.convert import open_model
from tests.formats import arrow_buffers, mutations, samples
from tests.models.examples import ALL, VARIANTS, load, outputs

TEXT_MODELS = Path(__file__).parent / "text_models"
PROBING = Path(__file__).parent / "kenlm" / "small.probing"
SAVED = Path(__file__).parents[1] / "models" / "saved"
PATIENCE = 10  # seconds of CPU time for one file
refusals = partial(contextlib.suppress, ValueError, OSError)


@cache
def example(name):
    if name in VARIANTS:
        return None, VARIANTS[name][1]()[:3]
    model, X, *y = ALL[name]()
    return model, X[:3], *(each[:3] for each in y)


def use(model, path, X, *y):
    """Call all that the model has of the usual methods."""
    with refusals():
        outputs(model, X) if X else None
    calls = {"sample": (2,), "weight_names": (), "marginals": (), "best": (), "to_string": ()}
    calls |= {"log_probability": (X, *y), "predict_top_k": (X, 2), "surprisal": (X,)} if X else {}
    if not y and hasattr(type(model), "weights_") and hasattr(model, "predict"):
        calls.pop("log_probability", None)  # it needs labels, which the variants lack
    # Saving mostly waits for the disk.
    if Random(path.read_bytes()).random() < 0.25:
        calls |= dict.fromkeys(["save", "to_arpa", "to_bif", "to_uai"], (path.with_name("out"),))
    for name, arguments in calls.items():
        with refusals():
            getattr(model, name, lambda *_: None)(*arguments)
    repr(model)


def model_file(path, original):
    model, X, *y = example(original.stem)
    is_mapped = Random(path.read_bytes()).random() > 0.5
    use(
        load(path, model, is_mapped), path, X.to_dict("records") if hasattr(X, "to_dict") else X, *y
    )


def using(read, X=None, *y):
    return lambda path, _: use(read(path), path, X, *y)


def reading(*readers):
    def read(path, _):
        for reader in readers[1:]:
            with refusals():
                reader(path)
        readers[0](path)

    return read


def text_of(path):
    return path.read_bytes().decode(errors="replace")


def listed_templates(path):
    lexicons, vectors = {"known": ["a b"]}, {"tiny": (["a"], [[1, 2]])}
    return ll.Templates(text_of(path).splitlines(), ["word", "pos"], lexicons, vectors)


def crfsuite_model():
    with tempfile.TemporaryDirectory() as folder:
        crf = ll.CRF(boundaries=False).fit([[["x", "é"], ["y"], ["z"]]], [["a", "b", "a"]])
        crf.to_crfsuite(path := Path(folder, "model"))
        return {"crfsuite": path.read_bytes()}


TOKENS = [[("a", "X"), ("b", "Y"), ("É", "X")], []]
PARSERS = {
    "model": model_file,
    "crfsuite": using(ll.CRF.from_crfsuite, [[["x"], ["y", "z"]]], [["a", "b"]]),
    "wapiti-model": using(lambda path: open_model(str(path)), TOKENS[:1], [["A", "Z", "A"]]),
    "crfpp-model": using(ll.CRF.from_crfpp, TOKENS[:1], [["A", "Z", "A"]]),
    "arpa": using(ll.NGram.from_arpa, [["a", "b", "c"], []]),
    "probing": using(ll.NGram.from_kenlm, [["a", "b", "the"], []]),
    "bif": using(ll.BayesianNetwork.from_bif),
    "uai": using(ll.MarkovNetwork.from_uai),
    "evidence": reading(formats.read_uai_evidence),
    "trees": reading(lambda path: [str(tree) for tree in formats.read_trees(path)]),
    "grammar": using(lambda path: ll.PCFG.from_string(text_of(path)), [["dogs", "bark"]]),
    "templates": reading(lambda path: listed_templates(path).attributes(TOKENS)),
    "crfpp": reading(lambda path: ll.Templates.from_crfpp(path).attributes(TOKENS)),
    "wapiti": reading(lambda path: ll.Templates.from_wapiti(path).attributes(TOKENS)),
    "conll": reading(formats.read_conll, partial(formats.read_conll, label=0, repair=True)),
    "libsvm": reading(formats.read_libsvm, partial(formats.read_libsvm, n_features=3)),
    "conllu": reading(formats.read_conllu),
    "csv": reading(*(partial(formats.read_csv, label=label) for label in (-1, 0, "label", None))),
    "crfsuite-text": reading(formats.read_crfsuite),
    "spans": reading(formats.read_spans, partial(formats.read_spans, offsets="utf-16")),
    "alignments": reading(formats.read_alignments),
    "arrow": arrow_buffers.read,
}


@cache
def originals(parser):
    """Return the sound files by name, and the way to damage them."""
    if parser == "model":
        paths = sorted(SAVED.rglob("*.loglin"))
        return {path: path.read_bytes() for path in paths}, mutations.of_model
    if parser == "arrow":
        return arrow_buffers.sound(), mutations.of_bytes
    if parser == "crfsuite":
        return crfsuite_model(), mutations.of_bytes
    if parser == "probing":
        return {"small": PROBING.read_bytes()}, mutations.of_bytes
    if parser.endswith("-model"):
        paths = sorted(TEXT_MODELS.glob(f"*.{parser.removesuffix('-model')}"))
        sound = {path.stem: path.read_bytes() for path in paths}
        return sound, mutations.of_text
    return dict(enumerate(text.encode() for text in samples.TEXTS[parser])), mutations.of_text


def cap_memory(megabytes):
    """Let this process grow by only so much."""
    # Only Linux says how large it is, and a sanitiser reserves terabytes.
    if sys.platform == "linux" and "san.so" not in os.environ.get("LD_PRELOAD", ""):
        import resource

        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (size + (megabytes << 20), hard))


def work(parser, options, counts, deadline):
    """Try files until time is up. Each depends only on the seed and its number."""
    (files, mutate), path, seen = originals(parser), options.folder / parser, set()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    cap_memory(1000)
    while time.monotonic() < deadline and counts[0] < options.files:
        counts[0] += 1
        random = Random(f"{options.seed} {counts[0]}")
        name = list(files)[counts[0] % len(files)]
        data = mutate(files[name], random)
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            with refusals():
                PARSERS[parser](path, name)
                counts[1] += 1
        except Exception as error:
            counts[2] += 1
            frames = traceback.extract_tb(error.__traceback__)[-2:]
            where = " > ".join(f"{Path(each.filename).name}:{each.lineno}" for each in frames)
            if (kind := f"{type(error).__name__} at {where}") not in seen:
                seen.add(kind)
                keep(path, counts[0], f"({name}) {kind}: {str(error)!a:.150}")


def keep(path, number, fault):
    print(path.rename(f"{path}-{number}"), fault, flush=True)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parsers", nargs="*", default=PARSERS, help=", ".join(PARSERS))
    arguments.add_argument("--seconds", type=float, default=120, help="for each parser")
    arguments.add_argument("--files", type=int, default=sys.maxsize, help="for each parser")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--folder", type=Path, help="for the files that are kept")
    options, n_faults = arguments.parse_args(), 0
    options.folder = options.folder or Path(tempfile.mkdtemp(prefix="fuzz-"))
    context = multiprocessing.get_context("fork")
    for parser in options.parsers:
        counts, deadline = context.RawArray("q", 3), time.monotonic() + options.seconds
        while time.monotonic() < deadline and counts[0] < options.files:
            worker = context.Process(target=work, args=(parser, options, counts, deadline))
            worker.start()
            worker.join()
            if status := worker.exitcode:
                counts[2] += 1
                fault = "hang" if status == -signal.SIGPROF else f"crash, with status {status}"
                keep(options.folder / parser, counts[0], fault)
        print("{}: {} files, {} accepted, {} faults".format(parser, *counts), flush=True)
        n_faults += counts[2]
    return bool(n_faults)


if __name__ == "__main__":
    sys.exit(main())
