"""The interface of hmmlearn: its Gaussian, mixture, categorical and Poisson HMMs."""

from loglin_core.compat.hmmlearn import base, hmm
from loglin_core.compat.hmmlearn.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM

__version__ = "0.3.3"  # the release whose behaviour this follows
__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM", "base", "hmm"]
