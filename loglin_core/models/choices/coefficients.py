"""The table that `summary` returns, as a mapping, as text, as HTML and as a frame."""

import math
import textwrap
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

from loglin_core.support.arrays import Floats
from loglin_core.support.display import html_table, html_text
from loglin_core.support.text import printable
from loglin_core.support.types import Label

if TYPE_CHECKING:
    import pandas


class Coefficient(NamedTuple):
    """One row of a `CoefficientTable`. The p value is two-sided, from the normal distribution."""

    estimate: float
    standard_error: float
    z: float
    p_value: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoefficientTable(Mapping[Hashable, Coefficient]):
    """Maps each term to its `Coefficient`, and prints as a table. `summary` returns one.

    A term is an attribute or ``"(intercept)"``. With more than two classes it is (that, class).

    Attributes
    ----------
    names, estimates, standard_errors, covariance
        The terms, and arrays in their order.
    covariance_type : {"hessian", "robust", "clustered"}
    log_likelihood, null_log_likelihood : float
        Without any penalty. The second is that of the classes' shares, or of a ranker with weights
        of 0.
    n_observations, n_parameters, n_clusters
        The second counts what the data identifies.
    references : dict
        The level of each category that its others are shown against.
    reference_class
        The class that the others are shown against.
    unidentified, separating : list of terms
        Those that the data does not determine, and those that it drives to infinity.
    notes : list of str
        What limits the reading of this table.
    """

    model: str
    names: list[Hashable]
    estimates: Floats
    standard_errors: Floats
    covariance: Floats
    covariance_type: str
    confidence: float
    log_likelihood: float
    null_log_likelihood: float
    n_observations: float
    n_parameters: int
    n_clusters: int | None
    references: dict[str, str]
    reference_class: Label
    unidentified: list[Hashable]
    separating: list[Hashable]
    notes: list[str]

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return math.log(self.n_observations) * self.n_parameters - 2 * self.log_likelihood

    @property
    def pseudo_r2(self) -> float:
        """McFadden's R²: 1 minus the ratio of the log-likelihood to the null one."""
        null = self.null_log_likelihood
        return 1 - self.log_likelihood / null if null else math.nan

    def __getitem__(self, name: Hashable) -> Coefficient:
        return self._rows[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each term. With more than two classes, the index is (term, class).

        Returns
        -------
        pandas.DataFrame
            With the columns estimate, standard_error, z, p_value, lower and upper.
        """
        import pandas as pd

        index = pd.Index(self.names, name="term", dtype=object, tupleize_cols=False)
        if self._has_classes:
            index = pd.MultiIndex.from_tuples(self.names, names=["term", "class"])
        rows = [(*row[:-1], *row.interval) for row in self._rows.values()]
        return pd.DataFrame(rows, index, [*Coefficient._fields[:-1], "lower", "upper"], float)

    def __repr__(self) -> str:
        header, rows = self._cells()
        lines = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = ["<"] * (1 + self._has_classes) + [">"] * 6 + ["<"]
        table = [
            "  ".join(f"{cell:{s}{w}}" for cell, s, w in zip(line, sides, widths, strict=False))
            for line in lines
        ]
        remarks = [
            textwrap.fill(printable(remark), 100, subsequent_indent="  ")
            for remark in self._remarks()
        ]
        parts = [self._title()], map(str.rstrip, table), remarks
        return "\n\n".join("\n".join(part) for part in parts)

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html_text(remark)}</p>" for remark in self._remarks())
        return f"<div>{html_table(*self._cells(), self._title())}{remarks}</div>"

    @cached_property
    def _rows(self) -> dict[Hashable, Coefficient]:
        reach, rows = -NormalDist().inv_cdf((1 - self.confidence) / 2), {}
        pairs = zip(self.estimates.tolist(), self.standard_errors.tolist(), strict=True)
        for name, (estimate, error) in zip(self.names, pairs, strict=True):
            z = estimate / error if 0 < error < math.inf else math.nan
            interval = estimate - reach * error, estimate + reach * error
            rows[name] = Coefficient(estimate, error, z, math.erfc(abs(z) / math.sqrt(2)), interval)
        return rows

    @property
    def _has_classes(self) -> bool:
        return any(isinstance(name, tuple) for name in self.names[:1])

    def _title(self) -> str:
        errors = {"hessian": "errors from the Hessian", "robust": "robust errors"}.get(
            self.covariance_type, f"errors for {self.n_clusters or 0:,} clusters"
        )
        return f"{self.model}: {self.n_observations:,.10g} observations, {errors}"

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        tail = 50 * (1 - self.confidence)
        header = ["term", *["class"] * self._has_classes, "estimate", "std. error", "z", "p"]
        header += [f"{tail:g}%", f"{100 - tail:g}%"]
        flags = dict.fromkeys(self.unidentified, "not identified")
        flags |= dict.fromkeys(self.separating, "separates")
        rows = []
        for name, (estimate, error, z, p, interval) in self._rows.items():
            numbers = [f"{estimate:#.5g}", *[""] * 5]
            if error < math.inf:
                tests = ["", ""] if math.isnan(z) else [f"{z:.2f}", _probability(p)]
                numbers[1:] = f"{error:#.4g}", *tests, *(f"{end:#.4g}" for end in interval)
            labels = map(str, name) if isinstance(name, tuple) else [str(name)]
            numbers = [number.removesuffix(".") for number in numbers]
            rows.append([*labels, *numbers, *[flags.get(name, "")] * bool(flags)])
        return header + [""] * bool(flags), rows

    def _remarks(self) -> list[str]:
        remarks = [
            f"Log-likelihood {self.log_likelihood:.3f} (null {self.null_log_likelihood:.3f}), "
            f"pseudo R-squared {self.pseudo_r2:.4f}",
            f"AIC {self.aic:.3f}, BIC {self.bic:.3f}, parameters {self.n_parameters:,}",
        ]
        if self.reference_class is not None:
            remarks.append(f"Reference class: {self.reference_class}")
        if self.references:
            levels = ", ".join(f"{column}:{level}" for column, level in self.references.items())
            remarks.append(f"Reference levels: {levels}")
        return remarks + self.notes


def _probability(p: float) -> str:
    return f"{p:.4f}" if p >= 1e-4 else "<0.0001"
