"""Where EM may start for an HMM over numbers: several ways to divide a sample among the states.

All of them see standardised columns, so that none depends on the data's units.
"""

from collections.abc import Iterator

import numpy as np

from loglin_core.features.labels import ANY
from loglin_core.models.chains.emissions import Emissions, Floors, Moments
from loglin_core.models.chains.series_data import SeriesData
from loglin_core.support.arrays import Floats, Offsets, sums_by

LLOYD_ITERATIONS = 12
SHORT_WINDOW, LONG_WINDOW = 5, 21  # rows that are averaged, to see states that last


class Starts:
    """Makes first guesses from a sample of the data.

    Attributes
    ----------
    means, variances
        Of each column, over all states.
    """

    def __init__(self, data: SeriesData, n_mixtures: int, counts: bool) -> None:
        self._sample, self._n, self._n_mixtures = data.sample, len(data.states), n_mixtures
        rows = data.sample.rows
        weights = np.repeat(data.sample.weights, np.diff(rows.starts))
        self._weights, self._present = weights / weights.mean(), ~np.isnan(rows.values)
        mass = self._weights @ self._present
        self.means = self._weights @ np.nan_to_num(rows.values) / np.where(mass, mass, 1)
        for j in np.flatnonzero(mass == 0).tolist():
            if np.isnan(middle := (data.ranges[0][j] + data.ranges[1][j]) / 2):
                raise ValueError(f"every value of {rows.column_name(j)} is missing; leave it out")
            self.means[j] = middle
        self._deviations = np.nan_to_num(rows.values - self.means)
        self.variances = self._weights @ self._deviations**2 / np.where(mass, mass, 1)
        # The square root of a count has about the same variance at any rate.
        z = np.sqrt(self._deviations + self.means + 0.375) if counts else self._deviations
        z = z - z.mean(axis=0)
        varies = z.std(axis=0) > (0 if counts else 1e-14 * np.abs(self.means))
        self._z = z * varies / np.where(varies, 1 if counts else z.std(axis=0), 1)

    def guesses(
        self, flat: Emissions, floors: Floors, random: "np.random.Generator"
    ) -> Iterator[tuple[Floats, Emissions]]:
        """Yield counts of transitions, and emissions. In `flat` all states have the same ones."""
        seen, n, size = set(), self._n, self._n_mixtures
        for clusters in self._divisions(random):
            states = self._with_labels(clusters)
            # The same division may come twice, with its clusters in another order.
            key = np.unique(states, return_index=True)[1][np.unique(states, return_inverse=True)[1]]
            if key.tobytes() in seen:
                continue
            seen.add(key.tobytes())
            components = states * size
            for state in np.unique(states) if size > 1 else ():
                components[states == state] += k_means(self._z[states == state], size, random)
            yield (
                _pair_counts(states, self._weights, n),
                flat.updated(self._moments(components, flat), floors),
            )

    def _divisions(self, random: "np.random.Generator") -> Iterator[Offsets]:
        """Yield a cluster for each row, by level, by spread, by both, and by time."""
        z, n, starts = self._z, self._n, self._sample.rows.starts
        if (gold := self._sample.gold) is not None and (known := gold.codes >= 0).any():
            labels, numbers = np.unique(gold.codes[known], return_inverse=True)
            yield labels[_nearest(z, _centres(z[known], numbers, len(labels)))].astype(np.int64)
        for _ in range(3):
            yield k_means(z, n, random)
        yield k_means(_smoothed(z, SHORT_WINDOW), n, random)
        levels = _smoothed(z, LONG_WINDOW)
        spreads = np.log(_smoothed((z - levels) ** 2, LONG_WINDOW).clip(1e-12)) / 2
        yield k_means(np.hstack([levels, spreads]), n, random)
        ranks = np.argsort(np.argsort(spreads.sum(axis=1), kind="stable"))
        yield ranks * n // len(z)
        lengths = np.diff(starts)
        yield (
            (np.arange(len(z)) - np.repeat(starts[:-1], lengths)) * n // np.repeat(lengths, lengths)
        )
        if self._n_mixtures > 1:  # the components of one state have the same neighbours in time
            components = k_means(z, n * self._n_mixtures, random)
            pairs = _pair_counts(components, self._weights, n * self._n_mixtures)
            pairs = (pairs + pairs.T) / (pairs + pairs.T).sum(axis=1, keepdims=True).clip(1e-12)
            yield k_means(np.sqrt(pairs), n, random)[components]

    def _with_labels(self, clusters: Offsets) -> Offsets:
        """Match clusters to the labels that they overlap most, and put in the known labels."""
        if (gold := self._sample.gold) is None:
            return clusters
        n, rows = self._n, np.flatnonzero(gold.codes != ANY)
        members = gold.members()[rows]
        shares = members / members.sum(axis=1, keepdims=True)
        overlaps = np.array([sums_by(clusters[rows], column, n) for column in shares.T])
        names = np.empty(n, np.int64)
        for _ in range(n):
            state, cluster = divmod(int(overlaps.argmax()), n)
            names[cluster], overlaps[state], overlaps[:, cluster] = state, -1, -1
        states = names[clusters]
        is_allowed = members[np.arange(len(rows)), states[rows]]
        states[rows] = np.where(is_allowed, states[rows], members.argmax(axis=1))
        return states

    def _moments(self, components: Offsets, flat: Emissions) -> Moments:
        """Return the moments of a division. Each component gets one more row, like all the data."""
        mass, observed, sums = np.ones(flat.weights.shape), np.ones_like(flat.means), 0 * flat.means
        spread = np.diag(self.variances) if flat.is_full else self.variances
        squares = np.broadcast_to(spread, mass.shape + spread.shape).copy()
        for k in np.unique(components).tolist():
            at, rows = divmod(k, self._n_mixtures), components == k
            weights, deviations = self._weights[rows], self._deviations[rows]
            weighted = weights[:, None] * deviations
            mass[at] += weights.sum()
            observed[at] += weights.sum() if flat.is_full else weights @ self._present[rows]
            sums[at] += weighted.sum(axis=0)
            squares[at] += (
                weighted.T @ deviations if flat.is_full else (weighted * deviations).sum(0)
            )
        if flat.is_full:
            squares = (squares + squares.swapaxes(2, 3)) / 2
        return Moments(mass, observed, sums, squares)


def k_means(points: Floats, k: int, random: "np.random.Generator") -> Offsets:
    """Return a cluster for each point, by Lloyd's algorithm from a greedy k-means++ start."""
    norms = np.einsum("ij,ij->i", points, points)
    centres, distances = np.empty((k, points.shape[1])), np.full(len(points), np.inf)
    for j in range(k):
        totals = np.cumsum(distances if j and distances.any() else np.ones(len(points)))
        tried = np.searchsorted(totals, random.random(3 if j else 1) * totals[-1])
        new = (norms[tried, None] - 2 * points[tried] @ points.T + norms).clip(0)
        best = int((new := np.minimum(new, distances)).sum(axis=1).argmin())
        centres[j], distances = points[tried[best]], new[best]
    clusters = _nearest(points, centres)
    for _ in range(LLOYD_ITERATIONS):
        is_used = np.bincount(clusters, minlength=k) > 0
        centres[is_used] = _centres(points, clusters, k)[is_used]
        before, clusters = clusters, _nearest(points, centres)
        if (before != clusters).mean() < 0.002:
            break
    return clusters


def _centres(points: Floats, clusters: Offsets, k: int) -> Floats:
    sums = np.column_stack([sums_by(clusters, column, k) for column in points.T])
    return np.asarray(sums / np.bincount(clusters, minlength=k).clip(1)[:, None])


def _nearest(points: Floats, centres: Floats) -> Offsets:
    return np.asarray((points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1))


def _smoothed(values: Floats, window: int) -> Floats:
    """Return the mean of the rows around each."""
    totals, places = np.vstack([0 * values[:1], values.cumsum(axis=0)]), np.arange(len(values))
    first, end = (places - window // 2).clip(0), (places + window // 2 + 1).clip(0, len(values))
    return np.asarray((totals[end] - totals[first]) / (end - first)[:, None])


def _pair_counts(states: Offsets, weights: Floats, n: int) -> Floats:
    return sums_by(states[:-1] * n + states[1:], weights[1:], n * n).reshape(n, n)
