"""Drawing that the pictures share. Users' text goes through here, so that it stays text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.support.arrays import Floats
from loglin_core.support.errors import needs
from loglin_core.support.text import printable

with needs("plot"):
    from matplotlib import colormaps
    from matplotlib.artist import Artist as Artist
    from matplotlib.axes import Axes as Axes
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure as Figure
    from matplotlib.ticker import MaxNLocator as MaxNLocator
    from matplotlib.typing import ColorType

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_CELL = 0.24  # inches for a row or column with a name
_LONGEST_SIDE = 18.0  # inches; on a longer side only some cells are named
_SMALLEST_FONT, _FONT = 6.0, 9.0


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """Return the Axes to draw on: the caller's, or those of a new figure of so many inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, found {type(ax).__name__}")
    return ax


def grid_axes(ax: Axes | None, n_rows: int, n_columns: int) -> Axes:
    """Return Axes with room for the names of a table's rows and columns."""
    width, height = (min(n * _CELL, _LONGEST_SIDE) for n in (n_columns, n_rows))
    return axes(ax, max(width, 2.8) + 2.4, max(height, 1.6) + 1.7)


def short_name(name: object, most: int = 28) -> str:
    """Return a name on one short line, keeping both its ends."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most - 11]}…{text[-10:]}"


def name_ticks(ax: Axes, side: str, names: Sequence[object], most: int = 28) -> None:
    """Name the positions 0, 1, ... along "x" or "y"; every few, if they would overlap."""
    box, texts = ax.get_window_extent(), [short_name(name, most) for name in names]
    room = (box.width if side == "x" else box.height) * 72 / ax.figure.dpi / len(names)
    numbered = all(name == k for k, name in enumerate(names))  # then gaps lose nothing
    step = int(np.ceil((_SMALLEST_FONT if not numbered or room > 12 else 30) / room))
    size = min(_FONT, max(0.85 * room * step, _SMALLEST_FONT))
    upright = side == "y" or 0.7 * size * max(map(len, texts)) < room * step
    axis = ax.xaxis if side == "x" else ax.yaxis
    style = {"fontsize": size, "rotation": 0 if upright else 90, **LITERAL}
    axis.set_ticks(range(0, len(texts), step), texts[::step], **style)
    axis.set_tick_params(length=2)
    if step > 1 and not numbered:
        axis.set_label_text(f"{axis.get_label_text()} (1 in {step} named)".strip())


def heatmap(
    ax: Axes,
    table: Floats,
    rows: Sequence[object],
    columns: Sequence[object],
    meaning: str,
    probabilities: bool = False,
) -> Axes:
    """Draw a table as colours. NaN cells are left blank, and infinite ones are grey."""
    finite = table[np.isfinite(table)]
    top = 1.0 if probabilities else float(np.abs(finite).max(initial=0)) or 1.0
    signed = not probabilities and bool((finite < 0).any())
    colours = colormaps["RdBu_r" if signed else "Blues" if probabilities else "Reds"]
    # With fewer pixels than cells, "nearest" would skip whole rows.
    crowded = (2 * np.array(table.shape[::-1]) > ax.get_window_extent().size).any()
    style: dict[str, Any] = {"aspect": "auto", "origin": "upper"}
    style["interpolation"] = "hanning" if crowded else "nearest"
    image = ax.imshow(table, colours, vmin=-top * signed, vmax=top, **style)
    if np.isinf(table).any():
        ax.imshow(np.where(np.isinf(table), 0.5, np.nan), "gray", vmin=0, vmax=1, **style)
        meaning += "\n(grey: a hard constraint)"
    slim = max(15, 6 * ax.get_window_extent().height / ax.figure.dpi)
    ax.figure.colorbar(image, ax=ax, label=meaning, pad=0.02, fraction=0.06, aspect=slim)
    ax.grid(False)
    if max(table.shape) <= 100:  # faint rules lead the eye from a cell to its names
        for rule, n in ((ax.axhline, len(rows)), (ax.axvline, len(columns))):
            for k in range(1, n):
                rule(k - 0.5, color="black", alpha=0.07, linewidth=0.5)
    name_ticks(ax, "x", columns)
    name_ticks(ax, "y", rows)
    return ax


def bands(runs: Floats, **style: Any) -> PolyCollection:
    """Return upright bands from 0 to 1, each between the two places in a row of `runs`."""
    corners = np.stack(np.broadcast_arrays(runs[:, [0, 0, 1, 1]], [0, 1, 1, 0]), axis=2)
    return PolyCollection(corners, **style)  # type: ignore[arg-type]


def category_colour(k: int, n: int) -> ColorType:
    """Return the k-th of n different colours."""
    return f"C{k}" if n <= 10 else colormaps["turbo"](k / (n - 1))


def legend(ax: Axes) -> None:
    """List the lines that have a `gid` under that name, and any others as matplotlib would."""
    # matplotlib hides a label that opens with an underscore, so the names go in afterwards.
    usual = ax.get_legend_handles_labels()[0]
    handles: list[Artist] = [line for line in ax.lines if line.get_gid() or line in usual]
    handles += [artist for artist in usual if artist not in handles]
    box = ax.legend(handles, ["?"] * len(handles), frameon=False)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **LITERAL)


def line(
    ax: Axes, x: ArrayLike, y: ArrayLike, name: object, marker: str, size: int = 6
) -> ColorType:
    """Draw a line that `legend` lists, and return its colour."""
    label = short_name(name, 40)
    (drawn,) = ax.plot(x, y, label=label, gid=f"{label}-{len(ax.lines)}", marker=marker, ms=size)
    return drawn.get_color()
