"""Finds the C++ compiler, checks it, and chooses the flags for the system that it targets."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile

OLDEST_GCC, OLDEST_CLANG = 9, 10
# Never -march=native or -ffast-math: wheels must run anywhere, and -inf must behave.
X86_VARIANTS = {
    "avx2": ["avx2", "fma"],
    "avx512": ["avx2", "fma", "avx512f", "avx512dq", "avx512vl"],
}
HOW_TO_INSTALL = {
    "darwin": "Install Apple's command line tools: xcode-select --install",
    "win32": "Install MinGW-w64, for example with: winget install BrechtSanders.WinLibs.POSIX.UCRT "
    "(Microsoft's compiler lacks the vector extensions that the kernels use)",
}.get(
    sys.platform,
    "Install them with: sudo apt install g++ python3-dev (Debian, Ubuntu), or "
    "sudo dnf install gcc-c++ python3-devel (Fedora, Red Hat)",
)


class Toolchain:
    """The compiler that CXX names, or else Python's, or else the first that is installed."""

    def __init__(self, include_dirs: list[str]) -> None:
        self.command = _find_compiler()
        self.architectures = _apple_architectures()
        self.flags = ["-std=c++17", "-DNDEBUG", "-fwrapv", "-fsigned-char"]
        self.flags += [f"-I{folder}" for folder in include_dirs]
        self._macros = self._predefined()
        self.windows, self.clang = "_WIN32" in self._macros, "__clang__" in self._macros
        self.link_flags = ["-shared"]
        if not self.windows:
            self.flags += ["-fPIC", "-pthread", "-fvisibility=hidden"]
            self.flags += ["-fvisibility-inlines-hidden"]
            self.link_flags += ["-pthread"]
        elif sysconfig.get_config_var("Py_GIL_DISABLED"):
            self.flags += ["-DPy_GIL_DISABLED"]  # on Windows, both kinds of Python share headers
        if "__MINGW32__" in self._macros:
            self.flags += ["-DMS_WIN64"]  # Python's headers set it for Microsoft's compiler only
            self.link_flags += ["-static"]  # the users of a wheel have none of MinGW's libraries
        if "__APPLE__" in self._macros:
            self.link_flags += ["-undefined", "dynamic_lookup"]
        self._check()

    def variants(self) -> list[str]:
        """Return the CPU variants of the target, the widest last."""
        x86 = "x86_64" in self.architectures or "__x86_64__" in self._macros
        return ["baseline", *(X86_VARIANTS if x86 else ())]

    def native_variant(self) -> str:
        """Return the widest variant that this machine runs."""
        if self.variants() == ["baseline"]:
            return "baseline"
        macros = self._predefined("-march=native")
        return [
            name
            for name in self.variants()
            if all(f"__{feature.upper()}__" in macros for feature in X86_VARIANTS.get(name, ()))
        ][-1]

    def target_flags(self, variant: str) -> list[str]:
        """Return the flags, for compiling and for linking, that choose a variant's instructions."""
        flags = [f"-m{feature}" for feature in X86_VARIANTS.get(variant, ())]
        if flags and self.windows and not self.clang:
            # GCC spills wide vectors to a stack that it has not aligned for them (its bug 54412).
            flags += ["-Wa,-muse-unaligned-vector-move"]
        for name in self.architectures:
            if variant == "baseline" or name == "x86_64":
                flags += ["-arch", name]
        return flags

    def _run(self, source: str, *flags: str) -> subprocess.CompletedProcess[str]:
        target = ["-arch", self.architectures[0]] if self.architectures else []
        command = [*self.command, *target, *self.flags, *user_flags("CXXFLAGS"), *flags]
        return subprocess.run(
            [*command, "-xc++", "-"], input=source, capture_output=True, text=True, errors="replace"
        )

    def _predefined(self, *flags: str) -> dict[str, str]:
        return dict(re.findall(r"#define (\w+) (.*)", self._run("", *flags, "-dM", "-E").stdout))

    def _check(self) -> None:
        name = shlex.join(self.command)
        major = self._macros.get("__clang_major__" if self.clang else "__GNUC__")
        if major is None:
            raise _refusal(f"{name} does not work as either")
        if int(major) < (OLDEST_CLANG if self.clang else OLDEST_GCC):
            raise _refusal(f"{name} is {'Clang' if self.clang else 'GCC'} {major}")
        with tempfile.TemporaryDirectory() as folder:
            source = "#include <Python.h>\n#include <thread>\nstd::thread helper;\n"
            probe = self._run(source, "-c", "-o", os.path.join(folder, "probe.o"))
        if probe.returncode:
            raise _refusal(f"{name} cannot compile a first test:\n{probe.stderr.strip()}")


def user_flags(variable: str) -> list[str]:
    """Return the words of an environment variable such as CXXFLAGS."""
    return _words(os.environ.get(variable, ""))


def _words(text: str) -> list[str]:
    return shlex.split(text.replace("\\", "/") if os.name == "nt" else text)


def _find_compiler() -> list[str]:
    usual = [sysconfig.get_config_var("CXX") or "c++", "g++", "clang++"]
    candidates = [user_flags("CXX")] if user_flags("CXX") else [_words(name) for name in usual]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    raise _refusal(f"found no {' or '.join(dict.fromkeys(command[0] for command in candidates))}")


def _apple_architectures() -> list[str]:
    """Return the architectures of the Python to build for, which may differ from the machine's."""
    flags = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS") or ""
    return sorted(set(re.findall(r"(?<!\S)-arch\s+(\w+)", flags)))


def _refusal(cause: str) -> SystemExit:
    return SystemExit(
        f"error: building loglin-core needs GCC {OLDEST_GCC} or Clang {OLDEST_CLANG} or later, and "
        f"Python's headers, but {cause}\n{HOW_TO_INSTALL}\nTo choose a compiler, set CXX."
    )
