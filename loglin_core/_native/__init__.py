"""The compiled modules. Importing this package opens the best CPU variant that can run here."""

import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

try:
    import loglin_core._native.engine as engine
except ModuleNotFoundError as error:
    if error.name != "loglin_core._native.engine":
        raise
    raise ImportError(
        f"loglin_core is being imported from {Path(__file__).parents[2]}, where it is not built. "
        "Run `pip install -e .` in that folder, or leave the folder to use an installed copy."
    ) from None

__all__ = ["ISA", "VARIANTS", "engine"]

_FOLDER = Path(engine.__file__).parent
_LIBRARIES = {
    name: path
    for name in ("baseline", "avx2", "avx512")
    for path in (_FOLDER / f"variant_{name}{suffix}" for suffix in EXTENSION_SUFFIXES[::-1])
    if path.exists() and engine.cpu_supports(name)
}
VARIANTS = tuple(_LIBRARIES)
ISA = os.environ.get("LOGLIN_ISA", "").strip().lower() or (VARIANTS or ("baseline",))[-1]
if ISA not in _LIBRARIES:
    raise ImportError(
        f"the CPU variant {ISA!r} is unknown, not built, or not supported by this CPU; "
        f"unset LOGLIN_ISA or set it to one of: {', '.join(VARIANTS)}"
    )
engine.open_variant(_LIBRARIES[ISA])
