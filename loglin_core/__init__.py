"""Fast log-linear models: CRFs, MaxEnt and their generative counterparts, on compiled kernels."""

import importlib
from typing import TYPE_CHECKING

from loglin_core import _native, formats, kernels, metrics, solvers
from loglin_core.features.templates import Templates
from loglin_core.features.text import TextFeatures
from loglin_core.models.base import Model, load
from loglin_core.models.chains.crf import CRF, MEMM
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.chains.hmm import HMM
from loglin_core.models.chains.margins import StructuredPerceptron, StructuredSVM
from loglin_core.models.chains.ngram import NGram
from loglin_core.models.chains.span_extractor import SpanExtractor
from loglin_core.models.chains.word_clusters import WordClusters
from loglin_core.models.checkpoint import Checkpoint
from loglin_core.models.choices.coefficients import CoefficientTable
from loglin_core.models.choices.margins import LinearSVM, Perceptron
from loglin_core.models.choices.maxent import LogisticRegression, MaxEnt
from loglin_core.models.choices.naive_bayes import NaiveBayes
from loglin_core.models.choices.ranker import Ranker
from loglin_core.structures.chain import Chain
from loglin_core.support import checks
from loglin_core.support.errors import ConvergenceWarning, InputWarning, NotFittedError
from loglin_core.support.spans import Span
from loglin_core.support.stored import LAZY_MODULES
from loglin_core.support.system import usable_cores
from loglin_core.trees.tree import Tree

__version__ = "0.2.0"
__all__ = [
    "CRF",
    "HMM",
    "MEMM",
    "PCFG",
    "RBM",
    "Aligner",
    "BayesianNetwork",
    "BoltzmannMachine",
    "Chain",
    "Chart",
    "Checkpoint",
    "CoefficientTable",
    "ConvergenceWarning",
    "FactorGraph",
    "FeatureHMM",
    "GaussianHMM",
    "Hopfield",
    "InputWarning",
    "JointMaxEnt",
    "LinearSVM",
    "LogisticRegression",
    "MarkovNetwork",
    "MaxEnt",
    "Model",
    "NGram",
    "NaiveBayes",
    "NotFittedError",
    "Perceptron",
    "PoissonHMM",
    "Ranker",
    "SigmoidBeliefNet",
    "Span",
    "SpanExtractor",
    "StructuredPerceptron",
    "StructuredSVM",
    "Templates",
    "TextFeatures",
    "Tree",
    "TreeCRF",
    "WordClusters",
    "compat",
    "formats",
    "info",
    "integrations",
    "kernels",
    "load",
    "metrics",
    "solvers",
]

# These are imported when first named or loaded, so that a program that only tags starts sooner.
_LATE = {
    "Aligner": "models.alignment.aligner",
    "GaussianHMM": "models.chains.series_models",
    "PoissonHMM": "models.chains.series_models",
    "PCFG": "models.grammars.pcfg",
    "TreeCRF": "models.grammars.tree_crf",
    "BayesianNetwork": "models.networks.bayesian",
    "SigmoidBeliefNet": "models.networks.belief_net",
    "BoltzmannMachine": "models.networks.boltzmann",
    "Hopfield": "models.networks.hopfield",
    "JointMaxEnt": "models.networks.joint_maxent",
    "MarkovNetwork": "models.networks.markov",
    "RBM": "models.networks.rbm",
    "Chart": "structures.chart",
    "FactorGraph": "structures.factor_graph",
}
LAZY_MODULES.extend(f"{__name__}.{module}" for module in _LATE.values())

if TYPE_CHECKING:
    from loglin_core import compat, integrations
    from loglin_core.models.alignment.aligner import Aligner
    from loglin_core.models.chains.series_models import GaussianHMM, PoissonHMM
    from loglin_core.models.grammars.pcfg import PCFG
    from loglin_core.models.grammars.tree_crf import TreeCRF
    from loglin_core.models.networks.bayesian import BayesianNetwork
    from loglin_core.models.networks.belief_net import SigmoidBeliefNet
    from loglin_core.models.networks.boltzmann import BoltzmannMachine
    from loglin_core.models.networks.hopfield import Hopfield
    from loglin_core.models.networks.joint_maxent import JointMaxEnt
    from loglin_core.models.networks.markov import MarkovNetwork
    from loglin_core.models.networks.rbm import RBM
    from loglin_core.structures.chart import Chart
    from loglin_core.structures.factor_graph import FactorGraph
else:

    def __getattr__(name: str) -> object:
        if name in ("compat", "integrations"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in _LATE:
            module = importlib.import_module(f"{__name__}.{_LATE[name]}")
            return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def info() -> dict[str, str | int]:
    """Describe how the package runs on this machine.

    Returns
    -------
    dict
        ``isa``, the CPU variant in use, and ``threads``, the number that ``n_threads=None`` means.
    """
    return {"isa": _native.ISA, "threads": min(usable_cores(), checks.MOST_THREADS)}
