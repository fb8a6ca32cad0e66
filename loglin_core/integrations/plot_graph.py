"""The picture of a network's graph."""

from itertools import combinations, pairwise

import numpy as np

from loglin_core.integrations import plot_axes as draw
from loglin_core.integrations.plot_axes import Axes
from loglin_core.integrations.plot_tables import wrong_model
from loglin_core.models.networks.bayesian import BayesianNetwork
from loglin_core.models.networks.bayesian_tables import topological_order
from loglin_core.models.networks.markov import MarkovNetwork
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import needs

with needs("plot"):
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

# In inches, at the largest font: a character, the gap between boxes, and that between layers.
_FONT, _CHARACTER, _GAP, _LAYER = 9.0, 0.08, 0.16, 0.75
_LONGEST_SIDE, _MOST_EDGES, _SWEEPS = 40.0, 5000, 12
Route = list[int]  # the points that an edge passes, of which the first and the last are variables


def network(model: object, ax: Axes | None = None) -> Axes:
    """Draw a network's graph: a Bayesian one in layers from its roots, a Markov one on a circle.

    Parameters
    ----------
    model : BayesianNetwork or MarkovNetwork
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(model, BayesianNetwork | MarkovNetwork):
        raise wrong_model("network", "a BayesianNetwork or a MarkovNetwork", model)
    numbers = {name: k for k, name in enumerate(model.variables_)}
    names = [draw.short_name(name) for name in numbers]
    widths = [_CHARACTER * (len(name) + 1.5) for name in names]
    is_directed = isinstance(model, BayesianNetwork)
    if isinstance(model, BayesianNetwork):
        pairs = [(u, v) for v, parents in model.parents_.items() for u in parents]
    else:
        pairs = list(dict.fromkeys(p for scope in model.edges_ for p in combinations(scope, 2)))
    checks.count(
        max(len(pairs), len(names)), "for a picture, the edges and variables", 1, _MOST_EDGES
    )
    edges = [[numbers[u], numbers[v]] for u, v in pairs]
    points, routes = _layered(widths, edges) if is_directed else (_circle(widths), edges)
    margin = np.array([max(widths) / 2 + _GAP, _LAYER / 3])
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    size = (high - low) * min(1, _LONGEST_SIDE / (high - low).max())
    ax = draw.axes(ax, *np.maximum(size, 1) + 0.1)
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    ax.set_axis_off()
    ax.figure.figure.draw_without_rendering()  # the whole figure, which settles the Axes' size
    scale = min(1, *(np.array(ax.get_window_extent().size) / ax.figure.dpi / (high - low)))
    box = {"boxstyle": "round", "facecolor": "#e8f0fa", "edgecolor": "#4a6f9c", "linewidth": scale}
    style = {"ha": "center", "va": "center", "fontsize": max(_FONT * scale, 1), **draw.LITERAL}
    places = zip(points.tolist(), names, strict=False)
    texts = [ax.text(x, y, name, bbox=box, zorder=3, **style) for (x, y), name in places]
    for route in routes:
        corners = points[route]
        if is_directed:  # from the foot of one box to the head of the other
            corners[[0, -1], 1] += 0.1, -0.11
        arrow = FancyArrowPatch(
            path=_rounded(corners),
            arrowstyle="-|>" if is_directed else "-",
            mutation_scale=10 * scale,
            linewidth=0.8 * scale,
            color="#555555",
        )
        ax.add_artist(arrow).set_in_layout(False)
    for text in texts:
        text.set_in_layout(False)
    return ax


def _circle(widths: list[float]) -> Floats:
    angles = 2 * np.pi * np.arange(len(widths)) / len(widths)
    radius = max(len(widths) * (max(widths) + _GAP) / (2 * np.pi), max(widths), 0.6)
    return np.column_stack([radius * np.sin(angles), -radius * np.cos(angles)])


def _layered(widths: list[float], edges: list[Route]) -> tuple[Floats, list[Route]]:
    """Lay out an acyclic graph as Sugiyama, Tagawa and Toda (1981) do.

    An edge gets a point in each layer that it crosses. Sweeps then order each layer by the mean
    place of each point's neighbours, and move the points as near to those places as they fit.
    """
    depths, routes, widths = _depths(len(widths), edges), [], list(widths)
    for u, v in edges:
        between = range(depths[u] + 1, depths[v])
        routes.append([u, *range(len(depths), len(depths) + len(between)), v])
        depths += between
        widths += [0.0] * len(between)
    above, below = ([list[int]() for _ in depths] for _ in range(2))
    for u, v in (step for route in routes for step in pairwise(route)):
        below[u].append(v)
        above[v].append(u)
    layers = [list[int]() for _ in range(max(depths) + 1)]
    for v, depth in enumerate(depths):
        layers[depth].append(v)
    x = [0.0] * len(depths)
    for sweep in range(_SWEEPS):
        near, far = (below, above) if sweep % 2 else (above, below)
        for layer in layers[:: -1 if sweep % 2 else 1]:
            guides = {v: near[v] + far[v] if sweep >= _SWEEPS - 4 else near[v] for v in layer}
            aims = {v: sum(x[u] for u in us) / len(us) if us else x[v] for v, us in guides.items()}
            layer.sort(key=aims.__getitem__)
            places = _spaced([aims[v] for v in layer], [widths[v] + _GAP for v in layer])
            for v, place in zip(layer, places, strict=True):
                x[v] = place
    return np.column_stack([x, _LAYER * np.array(depths)]), routes


def _depths(n: int, edges: list[Route]) -> list[int]:
    """Put each variable below its parents, and just above its children if they are as many."""
    parents, children = ({v: list[int]() for v in range(n)} for _ in range(2))
    for u, v in edges:
        parents[v].append(u)
        children[u].append(v)
    depths, order = [0] * n, topological_order(parents)
    for v in order:
        depths[v] = max((depths[u] + 1 for u in parents[v]), default=0)
    for v in reversed(order):
        if children[v] and len(children[v]) >= len(parents[v]):
            depths[v] = min(depths[u] for u in children[v]) - 1
    alone = [v for v in range(n) if not parents[v] and not children[v]]
    first, per_row = max(depths) + bool(edges), max(int(n**0.5), 6)
    for k, v in enumerate(alone):
        depths[v] = first + k // per_row
    return depths


def _spaced(aims: list[float], rooms: list[float]) -> list[float]:
    """Return the nearest places, in this order, that leave each point its room."""
    offsets = (np.cumsum(rooms) - np.array(rooms) / 2).tolist()
    pools: list[tuple[float, int]] = []  # of adjacent violators: their sum, and their number
    for aim, offset in zip(aims, offsets, strict=True):
        total, size = aim - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / size:
            more, others = pools.pop()
            total, size = total + more, size + others
        pools.append((total, size))
    shifts = [total / size for total, size in pools for _ in range(size)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


def _rounded(corners: Floats) -> Path:
    """Return a line through some points, with its bends rounded off."""
    vertices, codes = [corners[0]], [Path.MOVETO]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        vertices += [0.7 * corner + 0.3 * before, corner, 0.7 * corner + 0.3 * after]
        codes += [Path.LINETO, Path.CURVE3, Path.CURVE3]
    return Path([*vertices, corners[-1]], [*codes, Path.LINETO])
