"""Objectives, and the solvers that minimise them."""

from loglin_core.solvers.dispatch import minimize
from loglin_core.solvers.monitor import Result
from loglin_core.solvers.objective import Objective

__all__ = ["Objective", "Result", "minimize"]
