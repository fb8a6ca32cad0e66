"""Builds the Cython modules, and the engine for each CPU variant. `src/building/` has the steps."""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, "src")

from building.plan import PACKAGE, Plan
from building.toolchain import X86_VARIANTS, Toolchain

MODULES = sorted(path.stem for path in Path("src/bindings").glob("*.pyx"))


class BuildWithNinja(build_ext):
    def run(self):
        tools = Toolchain(["src", *self.include_dirs])
        # An editable install runs on this machine alone, so by default it needs only one variant.
        asked = os.environ.get("LOGLIN_VARIANTS") or ("native" if self.inplace else "all")
        variants = tools.variants() if asked == "all" else asked.split()
        variants = [tools.native_variant()] if asked == "native" else variants
        if not set(variants) <= set(tools.variants()):
            sys.exit(f"error: LOGLIN_VARIANTS must be all, native, or some of {tools.variants()}")
        wanted = [f"{PACKAGE}.{name}" for name in MODULES + [f"variant_{v}" for v in variants]]
        self.extensions = [extension for extension in self.extensions if extension.name in wanted]

        # Not pip's temporary folder, so that the next install finds the objects again.
        platform = self.get_ext_filename("module").split(".")[1]
        folder = Path(os.environ.get("LOGLIN_BUILD") or f"build/{platform}")
        plan = Plan(folder, tools, self.python_libraries() if tools.windows else [])
        built = {
            Path(self.get_ext_fullpath(extension.name)): plan.library(
                extension.name.rpartition(".")[2]
            )
            for extension in self.extensions
        }
        jobs = [f"-j{self.parallel}"] if self.parallel else []
        if subprocess.call([sys.executable, "-m", "ninja", "-f", plan.write(), *jobs]):
            sys.exit("error: the build failed; the compiler's message is above")

        # A library left by an earlier build would be loaded, though it may not fit the new ones.
        destination = next(iter(built)).parent
        destination.mkdir(parents=True, exist_ok=True)
        for stale in destination.glob(self.get_ext_filename("*")):
            stale.unlink()
        for target, library in built.items():
            shutil.copy(library, target)
        if self.inplace:  # pip compiles the bytecode of every install but an editable one
            compileall.compile_dir("loglin_core", quiet=1)

    def python_libraries(self):
        default = f"python{sys.version_info[0]}{sys.version_info[1]}"
        default += "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
        names = self.libraries or [default]
        return [*(f"-L{folder}" for folder in self.library_dirs), *(f"-l{name}" for name in names)]


libraries = MODULES + [f"variant_{name}" for name in ("baseline", *X86_VARIANTS)]
setup(
    ext_modules=[Extension(f"{PACKAGE}.{name}", []) for name in libraries],
    cmdclass={"build_ext": BuildWithNinja},
)
