"""Metrics of predictions. Scores are fractions from 0 to 1."""

from loglin_core.metrics.brackets import bracket_f1, bracket_report
from loglin_core.metrics.labels import label_report, many_to_one, span_f1, span_report
from loglin_core.metrics.links import alignment_error_rate
from loglin_core.metrics.report import Report
from loglin_core.metrics.span_errors import span_errors

__all__ = [
    "Report",
    "alignment_error_rate",
    "bracket_f1",
    "bracket_report",
    "label_report",
    "many_to_one",
    "span_errors",
    "span_f1",
    "span_report",
]
