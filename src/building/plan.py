"""Writes the steps of the build for Ninja, which runs those that an edit has outdated.

The Cython modules are compiled once. The engine is linked once for each CPU variant, from units
that are compiled for that variant if they use vectors, and once for all variants if they do not.
"""

import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import Cython
from ninja import ninja_syntax

from building.toolchain import Toolchain, user_flags

SOURCE = Path("src")
PACKAGE = "loglin_core._native"
VECTORS = SOURCE / "support/simd.hpp"
ENGINE_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-Wall", "-Wextra"]
# GCC 12 warns of the undefined lanes in its AVX-512 headers.
GCC_AVX512_FLAGS = ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]
BINDING_FLAGS = ["-O2", "-ftree-vectorize"]
CYTHON_FLAGS = [
    "--cplus",
    "-3",
    "--fast-fail",
    "-X",
    "auto_pickle=False,freethreading_compatible=True",
]


class Plan:
    """The steps that build some libraries under `folder`."""

    def __init__(self, folder: Path, tools: Toolchain, python_libraries: list[str]) -> None:
        self.folder, self.tools, self.python_libraries = folder, tools, python_libraries
        self._steps: dict[Path, tuple[list[Path], list[str], str]] = {}

    def library(self, name: str) -> Path:
        """Add the steps for a Cython module or for ``variant_<name>``, and return its file."""
        if name.startswith("variant_"):
            variant, libraries = name.removeprefix("variant_"), []
            # The linker keeps the first copy of an inline function, so vector units come first.
            units = sorted(SOURCE.rglob("*.cpp"), key=lambda unit: (not uses_vectors(unit), unit))
            objects = [self._engine_object(unit, variant) for unit in units]
        else:
            variant, libraries = "baseline", self.python_libraries
            objects = [self._binding_object(name)]
            objects += [
                self._engine_object(unit, variant) for unit in sorted(SOURCE.glob("support/*.cpp"))
            ]
        output = self.folder / f"{name}.library"
        flags = [*self.tools.target_flags(variant), *self.tools.link_flags, *user_flags("LDFLAGS")]
        command = [*self.tools.command, *objects, *flags, *libraries, "-o", output]
        return self._step(output, objects, command, f"Linking {name}")

    def write(self) -> Path:
        """Write Ninja's file, and return its path."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "build.ninja"
        join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
        with path.open("w", encoding="utf-8") as file:
            writer = ninja_syntax.Writer(file, width=10**6)
            writer.variable("builddir", self.folder.as_posix())
            writer.rule("run", "$line", description="$title")
            for output, (inputs, command, title) in self._steps.items():
                variables = {"line": ninja_syntax.escape(join(command)), "title": title}
                if "-MF" in command:  # the compiler lists the headers that it has read
                    variables |= {"deps": "gcc", "depfile": f"{output.as_posix()}.d"}
                sources = [source.as_posix() for source in inputs]
                writer.build(output.as_posix(), "run", sources, variables=variables)
        return path

    def _engine_object(self, unit: Path, variant: str) -> Path:
        variant = variant if uses_vectors(unit) else "baseline"
        flags = ENGINE_FLAGS + GCC_AVX512_FLAGS * (variant == "avx512" and not self.tools.clang)
        output = self.folder / variant / unit.relative_to(SOURCE).with_suffix(".o")
        # One command that compiles for two architectures cannot use a precompiled header.
        if not uses_vectors(unit) or len(self.tools.architectures) > 1:
            return self._compile([unit], output, variant, flags)
        stem, header = (
            self.folder / variant / "precompiled.hpp",
            SOURCE / "building/precompiled.hpp",
        )
        parsed = stem.with_suffix(".hpp.pch" if self.tools.clang else ".hpp.gch")
        self._compile([header], parsed, variant, [*flags, "-xc++-header"])
        return self._compile([unit, parsed], output, variant, [*flags, "-include", stem.as_posix()])

    def _binding_object(self, name: str) -> Path:
        # Cython resolves `from . cimport` by the package's folders, so the sources are laid out so.
        staging = self.folder / "cython"
        package = staging.joinpath(*PACKAGE.split("."))
        package.mkdir(parents=True, exist_ok=True)
        for folder in (package, package.parent):
            _write_if_changed(folder / "__init__.pxd", b"")
        for path in SOURCE.glob("bindings/*.p[xy][dix]"):
            _write_if_changed(package / path.name, path.read_bytes())
        version = _write_if_changed(staging / "version", Cython.__version__.encode())
        source, translated = package / f"{name}.pyx", self.folder / "bindings" / f"{name}.cpp"
        command = [sys.executable, "-m", "cython", *CYTHON_FLAGS, "-I", staging, source]
        parts = re.findall(r'^include "(.+)"', source.read_text(encoding="utf-8"), re.MULTILINE)
        inputs = [
            source,
            *(package / name for name in parts),
            *sorted(package.glob("*.pxd")),
            version,
        ]
        self._step(translated, inputs, [*command, "-o", translated], f"Translating {name}.pyx")
        return self._compile([translated], translated.with_suffix(".o"), "baseline", BINDING_FLAGS)

    def _compile(self, inputs: list[Path], output: Path, variant: str, flags: list[str]) -> Path:
        command = [
            *self.tools.command,
            *self.tools.flags,
            *self.tools.target_flags(variant),
            *flags,
        ]
        command += [*user_flags("CXXFLAGS"), "-MMD", "-MF", f"{output.as_posix()}.d"]
        title = f"Compiling {inputs[0].name} ({variant})"
        return self._step(output, inputs, [*command, "-c", inputs[0], "-o", output], title)

    def _step(
        self, output: Path, inputs: list[Path], command: list[str | Path], title: str
    ) -> Path:
        words = [word.as_posix() if isinstance(word, Path) else word for word in command]
        self._steps[output] = inputs, words, title
        return output


@cache
def uses_vectors(path: Path) -> bool:
    """Tell whether a source file includes the vector types, directly or not."""
    included = re.findall(r'#include "(.+?)"', path.read_text(encoding="utf-8"))
    return path == VECTORS or any(uses_vectors(SOURCE / name) for name in included)


def _write_if_changed(path: Path, content: bytes) -> Path:
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)
    return path
