"""The choice and the checks of the compiler, and the steps that the build plans."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GCC = "__GNUC__ 12"


@pytest.fixture
def toolchain(tmp_path, monkeypatch):
    """Make the Toolchain of a fake compiler that predefines some macros."""
    monkeypatch.syspath_prepend(ROOT / "src")
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("ARCHFLAGS", " ")

    def toolchain(*macros, native=(), complaint=""):
        script = tmp_path / "compiler.py"
        script.write_text(f"""
import sys
if "-dM" in sys.argv:
    for macro in {macros!r} + {native!r} * ("-march=native" in sys.argv):
        print("#define", macro)
else:
    sys.exit({complaint!r} or 0)
""")
        monkeypatch.setenv("CXX", f'"{sys.executable}" -S "{script}"')
        return import_module("building.toolchain").Toolchain([])

    return toolchain


@pytest.mark.parametrize(
    ("macros", "complaint", "cause"),
    [
        (["__GNUC__ 7"], "", "is GCC 7"),
        (["__GNUC__ 4", "__clang__ 1", "__clang_major__ 9"], "", "is Clang 9"),
        (["_MSC_VER 1940"], "", "does not work as either"),
        ([GCC], "Python.h: No such file", "Python.h: No such file"),
    ],
)
def test_an_unfit_compiler_is_refused_with_what_to_install(toolchain, macros, complaint, cause):
    with pytest.raises(SystemExit, match=f"(?s)needs GCC 9 or Clang 10.*{cause}.*Install"):
        toolchain(*macros, complaint=complaint)


def test_a_missing_compiler_is_refused_before_anything_is_built(tmp_path):
    for name in ("Cython", "ninja", "setuptools"):
        pytest.importorskip(name)
    done = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--build-lib", tmp_path / "lib"],
        cwd=ROOT,
        env=os.environ | {"CXX": "absent-c++", "LOGLIN_BUILD": str(tmp_path / "objects")},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "found no absent-c++\nInstall" in done.stderr
    assert not list(tmp_path.iterdir())


def test_variants_follow_the_target(toolchain, monkeypatch):
    assert toolchain(GCC, "__aarch64__ 1").variants() == ["baseline"]
    assert toolchain(GCC, "__x86_64__ 1").variants() == ["baseline", "avx2", "avx512"]
    monkeypatch.setenv("ARCHFLAGS", "-arch x86_64 -arch arm64")
    universal = toolchain(GCC, "__aarch64__ 1", "__APPLE__ 1")
    assert universal.target_flags("baseline") == ["-arch", "arm64", "-arch", "x86_64"]
    assert universal.target_flags("avx2") == ["-mavx2", "-mfma", "-arch", "x86_64"]


@pytest.mark.parametrize(
    ("features", "variant"),
    [
        ("AVX2", "baseline"),
        ("AVX2 FMA AVX512F", "avx2"),
        ("AVX2 FMA AVX512F AVX512DQ AVX512VL", "avx512"),
    ],
)
def test_an_editable_install_builds_the_widest_variant_that_runs(toolchain, features, variant):
    native = tuple(f"__{name}__ 1" for name in features.split())
    assert toolchain(GCC, "__x86_64__ 1", native=native).native_variant() == variant


def test_units_without_vectors_are_compiled_once(toolchain, tmp_path):
    pytest.importorskip("Cython"), pytest.importorskip("ninja")
    tools = toolchain(GCC, "__x86_64__ 1")
    plan = import_module("building.plan").Plan(tmp_path, tools, [])
    for variant in tools.variants():
        plan.library(f"variant_{variant}")
    steps = plan.write().read_text(encoding="utf-8")
    assert steps.count("-c src/kernels/chain.cpp") == 3
    for unit in (
        "kernels/graph/junction_tree",
        "kernels/chart/grammar",
        "problems/attribute_groups",
    ):
        assert steps.count(f"-c src/{unit}.cpp") == 1
