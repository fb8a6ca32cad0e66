"""Feature templates, run natively on raw tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from loglin_core._native.features import Lexicon, StringTable, TokenScorer, expand_templates
from loglin_core.features import patterns
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import NamedEncoder, ReadOptions, check_values
from loglin_core.features.index import FeatureIndex
from loglin_core.features.schema import FEW_ITEMS, Schema, check_known
from loglin_core.features.tokens import Tokens, WordLists, look_up, normalized_vectors
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, split
from loglin_core.support.columns import as_collection
from loglin_core.support.lines import Source, numbered_lines, source_name
from loglin_core.support.normalization import Form, normal_form, normalized
from loglin_core.support.stored import Record, Stored, field

_WINDOW = range(-2, 3)
PRESETS = {
    "words": (
        ["word"],
        [
            "bias",
            *(f"word[{i}].{function}" for function in ("lower", "shape") for i in _WINDOW),
            *(f"word[0].lower.{end}{n}" for end in ("prefix", "suffix") for n in range(1, 5)),
            "word[0]",
            *(f"word[{i}].lower word[{i + 1}].lower" for i in (-1, 0)),
            *(f"word[{i}].lower.suffix3" for i in (-1, 1)),
            "word[-1].shape word[0].shape word[1].shape",
        ],
    ),
    "chunking": (
        ["word", "pos"],
        [
            *(f"word[{i}]" for i in _WINDOW),
            *(f"word[{i}] word[{i + 1}]" for i in (-1, 0)),
            *(f"pos[{i}]" for i in _WINDOW),
            *(f"pos[{i}] pos[{i + 1}]" for i in range(-2, 2)),
            *(f"pos[{i}] pos[{i + 1}] pos[{i + 2}]" for i in range(-2, 1)),
            "first",
            "last",
        ],
    ),
}


class Templates(Stored, kind="templates"):
    """Rules that make a token's attributes from the tokens around it.

    Parameters
    ----------
    templates : list of str
        Each is ``column[offset]`` followed by any functions, or several of those with spaces
        between, for their conjunction. The functions are ``.lower``, ``.shape``, ``.prefixN``,
        ``.suffixN``, ``.in(lexicon)`` and ``.vector(name)``. ``bias`` holds for every token, and
        ``first`` and ``last`` at the ends. A template that reaches past an end gives nothing.
    columns : list of str
        Names for a token's first columns. A token that is a string has one column.
    lexicons : dict, optional
        For each name, phrases: strings of words with spaces between, or lists of words. After
        ``.lower``, they are lower-cased too.
    vectors : dict, optional
        For each name, ``(words, matrix)``. Other words get zeros.

    Examples
    --------
    >>> Templates(["word[0].suffix2", "word[-1] word[0]"]).attributes([["Two", "cats"]])
    [[{'word[0].suffix2=wo': 1.0}, {'word[0].suffix2=ts': 1.0, 'word[-1] word[0]=Two cats': 1.0}]]
    """

    def __init__(
        self,
        templates: Iterable[str],
        columns: Sequence[str] = ("word",),
        lexicons: Mapping[str, Iterable[Any]] | None = None,
        vectors: Mapping[str, tuple[Iterable[str], Any]] | None = None,
    ) -> None:
        self.templates = tuple(dict.fromkeys(_strings(templates, "templates")))
        self.columns = tuple(_strings(columns, "column names"))
        self._phrases = {name: _phrases(name, each) for name, each in (lexicons or {}).items()}
        self._vectors = {name: _vectors(name, each) for name, each in (vectors or {}).items()}
        self._crfpp, self._transitions = False, True
        self._use(
            patterns.parse(each, self.columns, self._phrases, self._vectors)
            for each in self.templates
        )

    @classmethod
    def from_crfpp(cls, path: Source, encoding: str = "utf-8-sig") -> Self:
        """Read a CRF++ template file.

        Unigram templates give CRF++'s own attribute strings. A plain ``B`` asks for transition
        weights, and without one the model has none. Bigram templates with macros are refused.
        As in Wapiti, ``%X`` is ``%x`` in lower case, and a comment may follow a template.

        Parameters
        ----------
        path : path
        encoding : str

        Returns
        -------
        Templates
        """
        lines = []
        for number, line in numbered_lines(path, encoding):
            # Without a space before it, CRF++ takes # as part of the attribute.
            if text := re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip():
                lines.append(text)
                try:
                    cls._of_crfpp(["U", text])
                except ValueError as error:
                    raise ValueError(f"{source_name(path)}, line {number}: {error}") from None
        if all(map(_is_transition, lines)):
            raise ValueError(f"{source_name(path)} has no unigram template such as 'U00:%x[0,0]'")
        return cls._of_crfpp(lines)

    def attributes(
        self, X: Iterable[Any], normalize: str | None = "NFC"
    ) -> list[list[dict[str, float]]]:
        """Show what the templates make of some sequences.

        Parameters
        ----------
        X : iterable of sequences of tokens
        normalize : "NFC" or None
            As for `CRF`.

        Returns
        -------
        list of list of dict
            For each token, ``{attribute: value}``.
        """
        encoder = TemplateEncoder(self)
        corpus = encoder.read(X, ReadOptions(True, True, 1, normal_form(normalize)))
        return [
            [{encoder.name(k): value for k, value in corpus.row(int(row)).items()} for row in rows]
            for rows in split(np.arange(corpus.n_rows), corpus.bounds)
        ]

    def __repr__(self) -> str:
        return f"Templates({list(self.templates)!r}, columns={list(self.columns)!r})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and its vectors may be large

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_record, (self.to_record(),)

    @classmethod
    def _resolve(cls, templates: Any) -> "Templates":
        """Take a model's `templates` parameter."""
        if isinstance(templates, Templates):
            return templates
        if isinstance(templates, list | tuple):
            return cls(templates)
        columns, listed = PRESETS[checks.choice(templates, "a preset of templates", PRESETS)]
        return cls(listed, columns)

    @classmethod
    def _of_crfpp(cls, lines: Sequence[str]) -> Self:
        self = cls(["bias"])
        self.templates, self._crfpp = tuple(_strings(lines, "templates")), True
        self._transitions = any(map(_is_transition, lines))
        self._use(patterns.parse_crfpp(line) for line in lines if not _is_transition(line))
        self.columns = tuple(map(str, range(self._n_columns)))
        return self

    def _use(self, parsed: Iterable[patterns.Pattern]) -> None:
        parsed = list(parsed)
        if not parsed:
            raise ValueError("at least one template is needed")
        views = [view for each in parsed for _, view, _ in each.references]
        self._n_columns = 1 + max((column for column, _ in views), default=0)
        self._by_form: dict[Form, WordLists] = {}
        self._lexicon_steps = {
            steps[: k + 1]: (str(name), ("lower", 0) in steps[:k])
            for steps in {steps for _, steps in views}
            for k, (function, name) in enumerate(steps)
            if function == "in"
        }
        self._dense = [each for each in dict.fromkeys(parsed) if _vector_name(each)]
        self._sparse = [each for each in parsed if not _vector_name(each)]
        # The templates that give every token an attribute, whether or not the model knows it.
        self._n_certain = sum(
            each.where == "everywhere"
            and not any(offset or "in" in dict(view[1]) for _, view, offset in each.references)
            for each in self._sparse
        )
        self._views = list({view: 0 for each in self._sparse for _, view, _ in each.references})

    def _word_lists(self, form: Form) -> WordLists:
        """Return the lexicons and the vectors, with their words in the tokens' normal form."""
        if form not in self._by_form:
            self._by_form[form] = WordLists(
                {steps: self._lexicon(*each, form) for steps, each in self._lexicon_steps.items()},
                {name: normalized_vectors(*each, form) for name, each in self._vectors.items()},
            )
        return self._by_form[form]

    def _lexicon(self, name: str, lower: bool, form: Form) -> Lexicon:
        phrases = [[normalized(word, form) for word in each] for each in self._phrases[name]]
        return Lexicon([map(str.lower, each) for each in phrases] if lower else phrases)

    def _expand(self, read: Tokens, table: StringTable, options: ReadOptions) -> Corpus:
        starts, needed = read.starts, {view: read[view] for view in self._views}
        offsets, ids = expand_templates(
            self._sparse, needed, starts, table, options.grow, options.n_threads
        )
        corpus = Corpus(offsets, ids, starts=starts)
        for pattern in self._dense:
            ((name, (column, steps), offset),) = pattern.references
            words, matrix = read.word_lists.vectors[_vector_name(pattern)]
            block = look_up(read[column, steps[:-1]], offset, starts, words, matrix)
            names = [f"{name[:-1]}:{j}" for j in range(matrix.shape[1])]
            corpus = corpus.with_dense(table.numbers(names, options.grow), block)
        return corpus

    def to_record(self) -> Record:
        return {
            "templates": self.templates,
            "crfpp": self._crfpp,
            "lower_case_macro": True,
            "columns": self.columns,
            "lexicons": {k: StringTable(map("\0".join, v)) for k, v in self._phrases.items()},
            "vectors": self._vectors,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        if record["crfpp"]:
            lines = _strings(record["templates"], "templates")
            if "lower_case_macro" not in record:  # in version 1, %X was the same as %x
                lines = [line.replace("%X", "%x") for line in lines]
            return cls._of_crfpp(lines)
        lexicons = {k: [each.split("\0") for each in v] for k, v in record["lexicons"].items()}
        return cls(record["templates"], record["columns"], lexicons, record["vectors"])


class TemplateEncoder(NamedEncoder, kind="template-encoder"):
    """Reads raw tokens through templates."""

    def __init__(self, templates: Templates, table: StringTable | None = None) -> None:
        super().__init__(table)
        self.templates = templates

    def read(self, X: Any, options: ReadOptions) -> Corpus:
        return self.expand(self.read_tokens(X, options), options)

    def read_tokens(self, X: Any, options: ReadOptions) -> Tokens:
        """Read sequences of tokens, and check their columns against those of training."""
        templates, schema = self.templates, self.schema
        names = templates.columns[: templates._n_columns]
        read = Tokens(X, names, templates._word_lists(options.normalize), options.normalize)
        if options.warns:
            schema.check_tokens(read.widths, len(names), read.tuple_length)
        if options.grow:
            found = self._schema_of(read)
            self.schema = schema.joined(found) if len(self) else found
        elif options.warns and read.starts[-1] >= FEW_ITEMS:
            for k, name in enumerate(names):
                if name in schema.categories:
                    column = read[k, ()]
                    known = np.zeros(len(column.values) + 1, bool)
                    known[column.values.find(schema.categories[name])] = True
                    schema.check_categories(name, column.values.__getitem__, column.ids, known[:-1])
        return read

    def expand(self, read: Tokens, options: ReadOptions) -> Corpus:
        """Apply the templates to tokens that have been read."""
        corpus = self.templates._expand(read, self.table, options)
        if options.warns and not options.grow:
            check_known(corpus, corpus.n_rows * self.templates._n_certain - len(corpus.ids))
        return corpus

    def _schema_of(self, read: Tokens) -> Schema:
        schema = Schema(read.widths[0] if read.widths and len(set(read.widths)) == 1 else None)
        # The first column holds the words, and new words are ordinary.
        for k in range(1, self.templates._n_columns):
            name, column = self.templates.columns[k], read[k, ()]
            schema = schema.with_categories(name, column.values.__getitem__, column.ids)
        return schema

    def scorer(self, pairs: FeatureIndex, weights: Floats) -> TokenScorer | None:
        """Arrange weights to score tokens without their attributes, if that can be done."""
        if (templates := self.templates)._dense:
            return None
        scorer = TokenScorer(templates._sparse, templates._views, self.table, pairs, weights)
        return scorer if scorer.built else None

    def to_record(self) -> Record:
        return {"templates": self.templates} | super().to_record()

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(field(record, "templates", Templates), field(record, "table", StringTable))
        self.schema = Schema.of_entry(record)
        return self


def _is_transition(line: str) -> bool:
    return line[:1] in ("B", "b") and "%" not in line and len(line.split()) == 1


def _vector_name(pattern: patterns.Pattern) -> str:
    steps = [step for _, view, _ in pattern.references for step in view[1]]
    return str(steps[-1][1]) if steps and steps[-1][0] == "vector" else ""


def _strings(values: Any, what: str) -> list[str]:
    listed = list(as_collection(values, what))
    for value in listed:
        if not isinstance(value, str):
            raise TypeError(f"{what} must be strings, found {value!r:.60}")
    return listed


def _phrases(name: str, phrases: Any) -> list[list[str]]:
    what = f"phrases in lexicon {name!r}"
    return sorted(
        phrase.split() if isinstance(phrase, str) else _strings(phrase, f"the words of {what}")
        for phrase in as_collection(phrases, what)
    )


def _vectors(name: str, pair: Any) -> tuple[StringTable, Floats]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"vectors[{name!r}] must be a pair (words, matrix)")
    words, matrix = _strings(pair[0], "words"), as_floats(pair[1], f"vectors[{name!r}]")
    if matrix.ndim != 2 or len(matrix) != len(words):
        raise ValueError(f"vectors[{name!r}] has {len(words)} words, but shape {matrix.shape}")
    check_values(Corpus.of_dense(matrix), lambda column: f"{name}:{column}")
    table = StringTable()
    _, firsts = np.unique(table.add(words), return_index=True)  # a repeated word keeps its first
    return table, matrix[firsts]
