"""`loglin inspect MODEL FILE`: a model's `summary` on its training file."""

import json
import math

import loglin_core as ll
from loglin_core.cli.classifier_files import Csv
from loglin_core.cli.data_files import Options, located, write
from loglin_core.cli.file_formats import open_data
from loglin_core.formats.cells import NameMatcher
from loglin_core.models.choices.coefficients import CoefficientTable

_FACTS = (
    *("covariance_type", "log_likelihood", "null_log_likelihood", "pseudo_r2", "aic", "bic"),
    *("n_observations", "n_parameters", "n_clusters", "references", "reference_class"),
    *("unidentified", "separating", "notes"),
)


def write_summary(model: object, file: str, as_json: bool, options: Options) -> None:
    """Write the table of estimates. `options` are the command's flags."""
    if not isinstance(model, ll.MaxEnt | ll.LogisticRegression | ll.Ranker):
        raise ValueError(
            f"a {type(model).__name__} has no table of estimates, so inspect takes no data file"
        )
    arguments: Options = {"covariance": options.pop("covariance") or "hessian"}
    clusters, base = options.pop("clusters"), options.pop("reference_class")
    pairs = [text.partition("=") for text in options.pop("reference")]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("--reference should look like colour=red")
    arguments["reference"] = {column.strip(): level.strip() for column, _, level in pairs}
    data = open_data(type(model), file, options, model.reader_settings)
    data.adapt_to(model)
    X, y, lines, weights = examples = data.read()
    if clusters is not None:
        if not isinstance(data, Csv):
            raise ValueError("--clusters names a column, so it needs a table")
        arguments["clusters"] = data.ids_in(clusters)
    if not isinstance(model, ll.Ranker):  # a file holds the classes as text
        classes = NameMatcher(model.state_.classes)
        arguments["reference_class"] = base and classes.get(base, base)
        y = data.labels_for(model, examples)
    elif base is not None:
        raise ValueError("a ranker has no classes, so --reference-class does not apply")
    with located(data.source, lines):
        table = model.summary(X, y, sample_weight=weights, **arguments)
    write((json.dumps(_record(table), default=str) if as_json else repr(table)) + "\n")


def _record(table: CoefficientTable) -> Options:
    terms = []
    for name, row in table.items():
        term = dict(
            zip(("term", "class"), name if isinstance(name, tuple) else [name], strict=False)
        )
        keys = *row._fields[:-1], "lower", "upper"
        terms.append(term | dict(zip(keys, map(_finite, (*row[:-1], *row.interval)), strict=True)))
    return {"terms": terms} | {name: _finite(getattr(table, name)) for name in _FACTS}


def _finite(value: object) -> object:
    """JSON has no infinity and no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
