"""Builds the Cython bindings once, and the engine once for each CPU variant."""

import compileall
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "loglin_core._native"
# Never -march=native or -ffast-math: wheels must run anywhere, and -inf must behave.
FLAGS = ["-std=c++17", "-g0", "-pthread", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]
ENGINE_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-Wall", "-Wextra"]
COMMON_HEADERS = ["cmath", "numeric", "optional", "support/simd.hpp", "support/threads.hpp"]
VARIANTS = {"baseline": []}
if platform.machine() == "x86_64":
    VARIANTS["avx2"] = ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"]
    # GCC 12 warns of the undefined lanes in its own AVX-512 headers.
    VARIANTS["avx512"] += ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]
UNOPTIMISED = ["-O0", "-Dalways_inline="]
# Set by .ci/run for a variant that its machine cannot run: it need only compile and link.
if idle := os.environ.get("LOGLIN_UNOPTIMISED"):
    VARIANTS[idle] += UNOPTIMISED
# Set by .ci/sanitize. These flags come last, so that they override the others.
SANITIZE = []
if sanitizers := os.environ.get("LOGLIN_SANITIZE"):
    SANITIZE = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-fno-wrapv"]
    SANITIZE += ["-D_GLIBCXX_ASSERTIONS", "-g1", *UNOPTIMISED]
    # The rest make it compile several times as fast. Unoptimised, a null pointer or a misaligned
    # vector traps without a check.
    SANITIZE += ["-fno-sanitize=null,alignment,pointer-overflow,vptr"]
    SANITIZE += ["-fno-sanitize-address-use-after-scope", "--param=asan-globals=0"]
    SANITIZE += ["--param=asan-instrumentation-with-call-threshold=0"]
    VARIANTS = {name: VARIANTS[name] for name in os.environ["LOGLIN_VARIANTS"].split()}


def files(pattern):
    return sorted(str(path) for path in Path("src").rglob(pattern))


def extension(name, sources, flags):
    return Extension(
        f"{PACKAGE}.{name}",
        sources,
        include_dirs=["src"],
        depends=files("*.hpp"),
        language="c++",
        extra_compile_args=FLAGS + flags + SANITIZE,
        extra_link_args=["-pthread", *SANITIZE],
    )


def bindings():
    # Cython resolves `from . cimport` by the package's folders, so the sources are laid out so.
    staging = Path("build/cython")
    folder = staging.joinpath(*PACKAGE.split("."))
    shutil.copytree("src/bindings", folder, dirs_exist_ok=True)
    for each in (folder, folder.parent):
        if not (each / "__init__.pxd").exists():
            (each / "__init__.pxd").touch()
    sources = [folder / Path(path).name for path in files("*.pyx")]
    return cythonize(
        [extension(path.stem, [str(path)], ["-O2", "-ftree-vectorize"]) for path in sources],
        include_path=[str(staging)],
        compiler_directives={"language_level": 3, "auto_pickle": False},
    )


class BuildVariants(build_ext):
    """Compiles on all cores, and keeps each variant's object files apart."""

    def build_extensions(self):
        compile_together = self.compiler.compile

        def precompile(options):
            """Parse the headers that most of the engine needs, and give the flags that use them."""
            header = Path(options["output_dir"], "common.cpp")  # setuptools refuses a .hpp
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS))
            (built,) = compile_together([str(header)], extra_preargs=["-xc++-header"], **options)
            os.replace(built, f"{header}.gch")
            return ["-include", str(header)]

        def compile_apart(sources, output_dir, extra_postargs, **options):
            matches = (n for n in reversed(VARIANTS) if {*VARIANTS[n]} <= {*extra_postargs})
            variant = next(matches, "baseline")
            options.update(output_dir=f"{output_dir}/{variant}", extra_postargs=extra_postargs)
            # Not on macOS, where one command may compile for two architectures.
            if len(sources) > 1 and platform.system() == "Linux":
                options.update(extra_preargs=precompile(options))
            objects = pool.map(lambda source: compile_together([source], **options), sources)
            return [name for names in objects for name in names]

        self.compiler.compile = compile_apart
        self.parallel = os.cpu_count()
        with ThreadPoolExecutor(self.parallel) as pool:
            super().build_extensions()

    def run(self):
        super().run()
        if self.inplace:  # pip compiles the bytecode of every install but an editable one
            compileall.compile_dir("loglin_core", quiet=1)


engines = [
    extension(f"variant_{name}", files("*.cpp"), ENGINE_FLAGS + flags)
    for name, flags in VARIANTS.items()
]
setup(ext_modules=engines + bindings(), cmdclass={"build_ext": BuildVariants})
