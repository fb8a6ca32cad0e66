"""The models that have a weight for each attribute and label."""

from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.choices.conditional import LinearClassifier
from loglin_core.models.choices.ranker import Ranker
from loglin_core.models.grammars.tree_crf import TreeCRF

Trained = LinearTagger | LinearClassifier | Ranker | FeatureHMM | TreeCRF
