"""Readers of outside formats. Each takes a path, gzipped if it ends in `.gz`, or a binary file."""

from loglin_core.formats.alignments import read_alignments
from loglin_core.formats.conll import read_conll, stream_conll
from loglin_core.formats.conllu import read_conllu, write_conllu
from loglin_core.formats.crfsuite_text import read_crfsuite
from loglin_core.formats.libsvm import read_libsvm
from loglin_core.formats.sentences import Lines
from loglin_core.formats.spans import read_spans
from loglin_core.formats.tables import read_csv
from loglin_core.formats.trees import read_trees
from loglin_core.formats.uai import read_uai_evidence

__all__ = [
    "Lines",
    "read_alignments",
    "read_conll",
    "read_conllu",
    "read_crfsuite",
    "read_csv",
    "read_libsvm",
    "read_spans",
    "read_trees",
    "read_uai_evidence",
    "stream_conll",
    "write_conllu",
]
