"""Tagging with a CRFsuite model file."""

import contextlib
import os
import sys
from typing import Self

from loglin_core._native.features import SequenceTagger, Weights
from loglin_core.compat.pycrfsuite._dumpparser import ParsedDump, describe, text_of
from loglin_core.formats import crfsuite_binary
from loglin_core.formats.crfsuite_binary import Contents, Header
from loglin_core.models.chains.foreign import from_crfsuite
from loglin_core.support.lines import write_lines
from loglin_core.support.types import Path


class Tagger(SequenceTagger):
    """Labels sequences with a model in CRFsuite's format.

    `tag`, `marginal` and `probability` concern the current sequence: the last that was given to
    `set` or `tag`. It is kept for each thread, so threads can share a tagger.
    """

    _model: tuple[Header, Contents] | None = None

    def open(self, name: Path) -> contextlib.closing[Self]:
        """Read a model file. A damaged one is a ValueError.

        Parameters
        ----------
        name : path

        Returns
        -------
        context manager
            It yields the tagger, and closes it on exit.
        """
        return self._open(crfsuite_binary.read_bytes(name), os.fsdecode(name))

    def open_inmemory(self, value: bytes) -> contextlib.closing[Self]:
        """Read a model from the bytes of its file, which need not be kept.

        Parameters
        ----------
        value : bytes

        Returns
        -------
        context manager
            As for `open`.
        """
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f"expected the bytes of a model, found {value!r:.60}; for a path, open")
        return self._open(bytes(value), "the data")

    def close(self) -> None:
        """Forget the model."""
        self._use(None)
        self._model = None

    def labels(self) -> list[str]:
        """Return the model's labels, in the order of its file."""
        return list(self._opened(ValueError)[1].labels)

    def info(self) -> ParsedDump:
        """Return the `header`, `labels`, `attributes`, `transitions` and `state_features`."""
        return describe(*self._opened(RuntimeError))

    def dump(self, filename: Path | None = None) -> None:
        """Write the model as text.

        Parameters
        ----------
        filename : path, optional
            By default, standard output.
        """
        lines = text_of(self.info())
        if filename is None:
            sys.stdout.writelines(lines)
        else:
            write_lines(filename, lines)

    def _open(self, data: bytes, name: str) -> contextlib.closing[Self]:
        contents = crfsuite_binary.decode(data, name)
        state = from_crfsuite(contents)
        self._use(Weights(contents.attributes, state.scorer, state.transitions, contents.labels))
        self._model = Header.of(data), contents
        return contextlib.closing(self)

    def _opened(self, error: type[Exception]) -> tuple[Header, Contents]:
        """Return the model. Which error python-crfsuite raises without one depends on the call."""
        if self._model is None:
            raise error("the tagger has no model; call open or open_inmemory first")
        return self._model
