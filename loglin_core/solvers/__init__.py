"""Objectives, and the solvers that minimise them."""

from loglin_core.solvers.monitor import Result
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.solve import minimize

__all__ = ["Objective", "Result", "minimize"]
