"""The interface of python-crfsuite. Model files pass both ways between the two."""

from loglin_core.compat.pycrfsuite._items import ItemSequence
from loglin_core.compat.pycrfsuite._tagger import Tagger
from loglin_core.compat.pycrfsuite._trainer import BaseTrainer, CRFSuiteError, Trainer

CRFSUITE_VERSION = "0.12.2"  # the release whose files and parameters these are

__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]
