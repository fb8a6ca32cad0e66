"""Chooses the encoder for a model's training data."""

from loglin_core.features.adapter import column_name, detect, text_columns
from loglin_core.features.encoder import Encoder
from loglin_core.features.frames import FrameEncoder
from loglin_core.features.items import ItemEncoder
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.text import TextEncoder, TextFeatures
from loglin_core.support.arrays import is_frame
from loglin_core.support.columns import Frame
from loglin_core.support.normalization import normal_form

_ENCODERS = {"frame": FrameEncoder, "matrix": MatrixEncoder, "items": ItemEncoder}


def encoder_for(
    X: object, nested: bool, text: object = None, normalize: str | None = None
) -> tuple[Encoder, object]:
    """Return an empty encoder, and X with whatever was read of it put back.

    `text` and `normalize` are a classifier's `features` and `normalize` parameters.
    """
    if text is None:
        kind, X = detect(X, nested)
        return _ENCODERS[kind](), X
    if not isinstance(text, TextFeatures):
        raise TypeError(f"features must be a TextFeatures or None, found {text!r:.60}")
    settings = text.ngrams, text.tfidf, text.normalize
    if not is_frame(X):
        return TextEncoder(*settings), X
    keys, form = text_columns(Frame(X), text.columns), normal_form(normalize)
    return FrameEncoder(texts={column_name(key, form): TextEncoder(*settings) for key in keys}), X
