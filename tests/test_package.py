"""CPU variants, imports, signals and processes."""

import doctest
import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest

import loglin_core as ll
from loglin_core import _native
from tests.watching import assert_kernel_is_interruptible, unsanitized

ROOT = Path(__file__).parents[1]
MODULES = (ll, ll.kernels, ll.formats, ll.metrics, ll.solvers, ll.compat)
PUBLIC = [
    member
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(member := getattr(module, name))
]


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize("variant", [name for name in _native.VARIANTS if name != _native.ISA])
@pytest.mark.parametrize("is_of_kernels", [True, False], ids=["kernels", "models"])
def test_the_other_cpu_variants(variant, is_of_kernels):
    # The other files of tests/models are about Python code, which no variant changes.
    suites = [f"tests/test_{name}.py" for name in ("kernels", "problems", "scorer")]
    suites += ["tests/structures"]
    if not is_of_kernels:
        models = ["alignment", "chains", "choices", "grammars", "test_contract.py"]
        models += [f"networks/test_{k}.py" for k in ("networks", "binary_units", "joint_maxent")]
        suites = ["--cases=3", "tests/solvers", *(f"tests/models/{name}" for name in models)]
    options = ["-q", "-x", "-p", "no:cacheprovider", "-k", "not real_data"]
    done = python("-m", "pytest", *options, *suites, LOGLIN_ISA=variant)
    assert done.returncode == 0, done.stdout[-3000:]
    assert f"CPU variant in use: {variant}" in done.stdout


def test_a_variant_that_cannot_run_fails_loudly():
    message = python("-c", "import loglin_core", LOGLIN_ISA="x").stderr
    assert message.endswith(f"set it to one of: {', '.join(_native.VARIANTS)}\n")


def test_info():
    assert ll.info() == {"isa": _native.ISA, "threads": ll.info()["threads"]}
    assert 1 <= ll.info()["threads"] <= os.cpu_count()


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    ignore = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "loglin_core", tmp_path / "loglin_core", ignore=ignore)
    assert "pip install -e ." in python("-c", "import loglin_core", cwd=tmp_path).stderr


def test_loading_and_predicting_import_nothing_slow():
    code = """
import sys, loglin_core as ll
ll.load("tests/models/saved/1/crf.loglin").predict([["a1"]])
print([name for name in ("scipy", "sklearn", "pandas", "click", "tqdm") if name in sys.modules])
"""
    assert python("-c", code).stdout == "[]\n"


@pytest.mark.parametrize("name", ["rbm", "tree-crf", "aligner-ibm3"])
def test_load_imports_the_model_that_it_needs(name):
    code = f"import loglin_core as ll; print(ll.load('tests/models/saved/1/{name}.loglin')._kind)"
    assert python("-c", code).stdout == name.removesuffix("-ibm3") + "\n"


def long_chains(n_threads=1):
    return ll.Chain(np.zeros((10_000, 1200)), np.eye(1200), [5000] * 2, n_threads=n_threads)


def long_gibbs():
    graph = ll.FactorGraph([2] * 50, [((k, k + 1), np.eye(2)) for k in range(49)])
    return partial(graph.gibbs, 10_000_000, 8)


# Each makes a call that spends several seconds in one kernel.
LONG_CALLS = {
    "forward-backward": lambda: long_chains().marginals,
    "on two threads": lambda: long_chains(2).marginals,
    "viterbi": lambda: long_chains().best,
    "inside": lambda: ll.Chart("S -> S S [0.5] | 'a' [0.5]", ["a"] * 2500).log_partition,
    "gibbs": long_gibbs,
}


@pytest.mark.parametrize("name", LONG_CALLS)
@unsanitized
def test_ctrl_c_interrupts_a_long_call(name):
    assert_kernel_is_interruptible(LONG_CALLS[name]())


def test_fork_after_threads_have_run():
    code = """
import os, numpy as np, loglin_core as ll
run = ll.Chain(np.zeros((9000, 30)), np.zeros((30, 30)), [9] * 1000, n_threads=2).marginals
run()
if os.fork():
    print(os.wait()[1])
else:
    os._exit(int(abs(run() - 1 / 30).max() > 1e-12))
"""
    assert python("-c", code).stdout == "0\n"


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_public_names_have_docstrings_whose_examples_run(thing):
    assert thing.__doc__
    for test in doctest.DocTestFinder().find(thing, globs={thing.__name__: thing}):
        assert not doctest.DocTestRunner().run(test).failed


def test_every_public_method_has_a_docstring_or_inherits_one():
    pytest.importorskip("torch")
    names = [found.name for found in pkgutil.walk_packages(ll.__path__, "loglin_core.")]
    modules = [import_module(name) for name in names if "._" not in name]
    classes = {
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    }
    missing = [
        f"{kind.__name__}.{name}"
        for kind in classes
        if kind.__module__.startswith("loglin_core") and not kind.__name__.startswith("_")
        for name, member in vars(kind).items()
        if name[0] != "_" and isinstance(member, FunctionType | property | classmethod)
        if not any(getattr(base, name).__doc__ for base in kind.__mro__ if name in vars(base))
    ]
    assert ll.CRF in classes and not missing


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert text.startswith("# ")
    examples = doctest.DocTestParser().get_doctest(
        text.replace("```", "\n"), {"ll": ll}, page.name, None, 0
    )
    assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed
