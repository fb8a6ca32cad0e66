"""Feature templates, and the encoder that applies them to raw tokens."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core._native.features import KeyTable, RowReader, StringTable, TokenRows
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.items import ItemEncoder
from loglin_core.features.patterns import (
    PRESETS,
    Pattern,
    Step,
    cluster_templates,
    may_give_nothing,
    parse,
)
from loglin_core.features.schema import FEW_ITEMS, Schema, check_known
from loglin_core.features.template_files import LANGUAGES, parse_line, read_templates
from loglin_core.features.tokens import Tokens
from loglin_core.features.word_lists import WordLists, as_strings
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, is_mapped, split
from loglin_core.support.lines import Source, codec_name
from loglin_core.support.normalization import Form, normal_form
from loglin_core.support.stored import Record, Stored, field
from loglin_core.support.types import Inputs


class Templates(Stored, kind="templates"):
    """Rules that make a token's attributes from the tokens around it.

    Parameters
    ----------
    templates : list of str
        Each is ``column[offset]`` followed by any functions, or several of those with spaces
        between, for their conjunction. The functions are ``.lower``, ``.shape``, ``.prefixN``,
        ``.suffixN``, ``.ngramsN``, ``.longerN``, ``.match(regex)``, ``.test(regex)``,
        ``.in(lexicon)``, ``.unless(lexicon)``, ``.cluster(name)`` and ``.vector(name)``. ``bias``
        holds for every token, and ``first`` and ``last`` at the ends. A template that reaches past
        an end makes nothing.
    columns : list of str
        Names for a token's first columns. A token that is a string has one column. A token may
        end in a feature dict, whose attributes join those of the templates.
    lexicons : dict, optional
        For each name, phrases: strings of words with spaces between, or lists of words. After
        ``.lower``, they are lower-cased too.
    vectors : dict, optional
        For each name, ``(words, matrix)``. Other words get zeros.
    transitions : list of str
        More templates, whose attributes also get weights for pairs of labels: the previous
        token's and this one's. Transitions then depend on the input.
    clusters : dict, optional
        For each name, a dict from words to their clusters, such as `WordClusters.clusters_`.

    Examples
    --------
    >>> Templates(["word[0].suffix2", "word[-1] word[0]"]).attributes([["Two", "cats"]])
    [[{'word[0].suffix2=wo': 1.0}, {'word[0].suffix2=ts': 1.0, 'word[-1] word[0]=Two cats': 1.0}]]
    """

    def __init__(
        self,
        templates: Iterable[str],
        columns: Sequence[str] = ("word",),
        lexicons: Mapping[str, Iterable[str | Iterable[str]]] | None = None,
        vectors: Mapping[str, tuple[Iterable[str], ArrayLike]] | None = None,
        transitions: Iterable[str] = (),
        clusters: Mapping[Any, Mapping[str, object]] | None = None,
    ) -> None:
        self.templates = tuple(dict.fromkeys(as_strings(templates, "templates")))
        self.columns = tuple(as_strings(columns, "column names"))
        lexicons, vectors = lexicons or {}, vectors or {}
        if not isinstance(clusters := clusters or {}, Mapping):
            raise TypeError("clusters must be a dict, such as the clusters_ of a WordClusters")
        clusters = {str(name): mapping for name, mapping in clusters.items()}
        self._word_lists = WordLists(lexicons, vectors, clusters)
        names = {"lexicons": lexicons, "vectors": vectors, "clusters": clusters}
        self.transitions = tuple(dict.fromkeys(as_strings(transitions, "templates of transitions")))
        self._language, self._encoding, self.has_transitions = "loglin", "utf-8", True
        unigrams, bigrams = (
            [pattern for line in lines for pattern in parse(line, self.columns, names)]
            for lines in (self.templates, self.transitions)
        )
        if any(_uses(pattern, "vector") for pattern in bigrams):
            raise ValueError("a vector cannot be among the transitions; list it under templates")
        both = dict.fromkeys(pattern._replace(bigram=True) for pattern in bigrams)
        self._use([*(pattern for pattern in unigrams if pattern not in bigrams), *both])

    @classmethod
    def from_crfpp(cls, path: Source, encoding: str = "utf-8-sig") -> Self:
        """Read a CRF++ template file. The attributes have the names that CRF++ uses.

        A plain ``B`` turns on transition weights, and without one the model has none. A ``B`` with
        macros makes transitions depend on the input. As in Wapiti, ``%X`` is ``%x`` in lower case,
        and a comment may follow a template.

        Parameters
        ----------
        path : path
        encoding : str

        Returns
        -------
        Templates
        """
        return cls.from_lines(read_templates(path, "crfpp", encoding), "crfpp")

    @classmethod
    def from_wapiti(cls, path: Source, encoding: str = "utf-8-sig") -> Self:
        """Read a Wapiti pattern file. The attributes have the names that Wapiti uses.

        A plain ``b`` or ``*`` turns on transition weights, and without one the model has none.
        With macros, those lines make transitions depend on the input.

        Parameters
        ----------
        path : path
        encoding : str
            Of the file, and of the bytes of each word that its regular expressions match.

        Returns
        -------
        Templates
        """
        return cls.from_lines(read_templates(path, "wapiti", encoding), "wapiti", encoding)

    @classmethod
    def from_lines(cls, lines: Iterable[str], language: str, encoding: str = "utf-8") -> Self:
        """Take templates of CRF++ or of Wapiti from a list.

        Parameters
        ----------
        lines : list of str
            Each is one template, with no comment.
        language : {"crfpp", "wapiti"}
        encoding : str
            As for `from_wapiti`.

        Returns
        -------
        Templates
        """
        self = cls(["bias"])
        self.templates, self._encoding = tuple(as_strings(lines, "templates")), codec_name(encoding)
        self._language = checks.choice(language, "language", LANGUAGES)
        parsed = [parse_line(line, language, self._encoding) for line in self.templates]
        # A bigram template without macros stands for the transitions that all positions share.
        self.has_transitions = any(p.bigram and not p.references for p in parsed)
        parsed = [p if p.references else p._replace(bigram=False) for p in parsed]
        self._use(pattern for pattern in parsed if pattern.unigram or pattern.bigram)
        self.columns = tuple(map(str, range(self.n_columns)))
        return self

    def attributes(self, X: Inputs, normalize: str | None = "NFC") -> list[list[dict[str, float]]]:
        """Show the attributes that the templates make of some sequences.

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

    def with_clusters(self, clusters: Mapping[Any, Mapping[str, object]]) -> Self:
        """Return these templates, and more for the clusters of the words around a token.

        Parameters
        ----------
        clusters : dict
            As for the constructor. They apply to the first column.

        Returns
        -------
        Templates
        """
        if self._language in LANGUAGES:
            raise ValueError("clusters cannot join the templates of CRF++ or Wapiti")
        record, word = self.to_record(), self.columns[0]
        lines = [line for name in clusters for line in cluster_templates(word, str(name))]
        more = {"templates": [*self.templates, *lines], "clusters": record["clusters"] | clusters}
        return self.from_record(record | more)

    def __repr__(self) -> str:
        if self._language in LANGUAGES:
            return f"Templates.from_lines({list(self.templates)!r}, {self._language!r})"
        more = f", transitions={list(self.transitions)!r}" if self.transitions else ""
        return f"Templates({list(self.templates)!r}, columns={list(self.columns)!r}{more})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and its vectors may be large

    def __reduce__(self) -> tuple[Callable[[Record], Self], tuple[Record]]:
        return self.from_record, (self.to_record(),)

    def _use(self, patterns: Iterable[Pattern]) -> None:
        """Take the parsed templates. Those that read vectors are kept apart, as dense columns."""
        patterns = list(patterns)
        if not patterns:
            raise ValueError("at least one template is needed")
        self.patterns = [pattern for pattern in patterns if not _uses(pattern, "vector")]
        self._dense = [pattern for pattern in dict.fromkeys(patterns) if _uses(pattern, "vector")]
        self._views = {reference.view for pattern in patterns for reference in pattern.references}
        self.n_columns = 1 + max((column for column, _ in self._views), default=0)
        # These templates make an attribute for every token, whether or not the model knows it.
        self._n_certain = sum(
            pattern.where == "everywhere"
            and not any(map(may_give_nothing, _steps_of(pattern)))
            and not any(reference.offset for reference in pattern.references)
            for pattern in self.patterns
        )

    def to_record(self) -> Record:
        return {
            "templates": self.templates,
            "transitions": self.transitions,
            "language": self._language,
            "encoding": self._encoding,
            "columns": self.columns,
            **self._word_lists.entries(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        if "language" not in record:  # version 1, in which %X was the same as %x
            if record["crfpp"]:
                lines = as_strings(record["templates"], "templates")
                return cls.from_lines([line.replace("%X", "%x") for line in lines], "crfpp")
        elif (language := record["language"]) != "loglin":
            return cls.from_lines(record["templates"], language, field(record, "encoding", str))
        lexicons = {k: [text.split("\0") for text in v] for k, v in record["lexicons"].items()}
        more = record["vectors"], record.get("transitions", ()), record.get("clusters")
        return cls(record["templates"], record["columns"], lexicons, *more)


def as_templates(templates: object) -> Templates:
    """Interpret a model's `templates` parameter, which may also be a list or a preset's name.

    "rich" needs training data, so it is not among them: see `rich.py`.
    """
    if isinstance(templates, Templates):
        return templates
    if isinstance(templates, list | tuple):
        return Templates(templates)
    if checks.choice(templates, "a preset of templates", ["rich", *PRESETS]) == "rich":
        raise ValueError("the preset 'rich' serves taggers only; use 'words'")
    columns, listed = PRESETS[str(templates)]
    return Templates(listed, columns)


class TemplateEncoder(Encoder, kind="template-encoder"):
    """Reads raw tokens through templates.

    An attribute is an integer key: its template, and the ids of its values. Names are built only
    when someone asks for one.
    """

    def __init__(self, templates: Templates, keys: KeyTable | None = None) -> None:
        self.templates = templates
        self._keys = KeyTable(templates.patterns) if keys is None else keys
        self._names = StringTable()
        self._form: Form = None  # in which training read its tokens

    @classmethod
    def of_names(cls, templates: Templates, names: StringTable) -> Self:
        """Make the encoder whose attribute k has the k-th name, for a file of names."""
        self = cls(templates)
        self._keys.numbers(names, True)
        return self

    def __len__(self) -> int:
        return len(self._keys)

    def __reduce__(self) -> tuple[Callable[[Record], Self], tuple[Record]]:
        return self.from_record, (self.to_record(),)

    @property
    def names(self) -> StringTable:
        """The name of every attribute."""
        if len(self._names) != len(self):
            self._names = self._keys.names()
        return self._names

    def name(self, number: int) -> str:
        return self.names[number]

    def number(self, name: object) -> int:
        return int(self._keys.numbers([name], False)[0]) if isinstance(name, str) else -1

    def kinds(self) -> tuple[Flags, Flags]:
        """Return for each attribute whether it scores labels, and whether pairs of labels."""
        kinds = [(pattern.unigram, pattern.bigram) for pattern in self.templates.patterns]
        # The last is for vectors, and for names that none of the patterns makes.
        unigram, bigram = np.array([*kinds, (True, False)])[self._keys.pattern_numbers()].T
        return unigram, bigram

    def copy(self) -> Self:
        return self.from_record(self.to_record())

    def with_templates(self, templates: Templates) -> Self:
        """Return a copy that reads through other templates, and keeps the attributes it has."""
        if templates.patterns == self.templates.patterns:
            other = self.copy()
        else:
            other = self.of_names(templates, self.names)
        other.templates, other.schema, other._form = templates, self.schema, self._form
        return other

    def absorb(self, other: Self) -> None:
        self._keys.absorb(other._keys)
        self.schema = self.schema.joined(other.schema)

    def pruned(self, kept: Flags) -> Self:
        other = type(self)(self.templates)
        other._keys.absorb(self._keys, kept)
        other.schema, other._form = self.schema, self._form
        return other

    def read(self, X: object, options: ReadOptions) -> Corpus:
        templates, keys = self.templates, self._keys
        columns = templates.columns[: templates.n_columns]
        tokens = Tokens(X, columns, templates._word_lists, options.normalize)
        self._check_columns(tokens, columns, options)
        rows = keys.expand(tokens, tokens.starts, options.grow, options.n_threads)
        corpus = Corpus(*rows, starts=tokens.starts)
        for (prefix, _), ((view, offset, _),), *_ in templates._dense:
            block = tokens.vectors(view, offset)
            names = [f"{prefix[:-1]}:{j}" for j in range(block.shape[1])]
            corpus = corpus.with_dense(keys.numbers(names, options.grow), block)
        if options.warns and not options.grow:
            check_known(corpus, corpus.n_rows * templates._n_certain - len(corpus.ids))
        return corpus if tokens.dicts is None else self._add_dicts(corpus, tokens.dicts, options)

    def _add_dicts(self, corpus: Corpus, dicts: list[object], options: ReadOptions) -> Corpus:
        """Add the attributes of the dicts that tokens end in."""
        items, bounds = ItemEncoder(), corpus.bounds.tolist()
        sequences = (dicts[start:end] for start, end in pairwise(bounds))
        found = items.read(sequences, options._replace(grow=True, warns=False))
        numbers = self._keys.numbers(items.table, options.grow)
        corpus = corpus.with_entries(found.entry_rows(), numbers[found.ids], found.entry_values())
        return (
            corpus.with_dense(numbers[found.dense_ids], found.dense)
            if len(found.dense_ids)
            else corpus
        )

    def short_reader(self, nested: bool, form: Form) -> RowReader | None:
        templates, schema = self.templates, self.schema
        if templates._dense or not nested:
            return None
        columns = templates.columns[: templates.n_columns]
        tokens = Tokens([], columns, templates._word_lists, form)
        categories = [schema.categories.get(name) for name in columns]
        return TokenRows(self._keys, tokens, schema.width or 0, categories, form)

    def _check_columns(self, tokens: Tokens, names: Sequence[str], options: ReadOptions) -> None:
        """Compare the tokens' columns with those of training, or in training note them."""
        schema, widths = self.schema, tokens.widths
        if options.warns:
            schema.check_tokens(widths, len(names), tokens.tuple_length)
        if options.grow:
            found = Schema(widths[0] if widths and widths[0] == widths[1] else None)
            for k in range(1, len(names)):  # the first holds the words, and new words are ordinary
                column = tokens[k, ()]
                found = found.with_categories(names[k], column.values.__getitem__, column.ids)
            self.schema, self._form = (
                schema.joined(found) if len(self) else found,
                options.normalize,
            )
        elif options.warns and tokens.starts[-1] >= FEW_ITEMS:
            for k, name in enumerate(names):
                if name in schema.categories:
                    column = tokens[k, ()]
                    known = np.zeros(len(column.values) + 1, bool)
                    known[column.values.find(schema.categories[name])] = True
                    schema.check_categories(name, column.values.__getitem__, column.ids, known[:-1])

    def to_record(self, compact: bool = False) -> Record:
        keys = {"keys": self._keys.to_stored(compact), "normalize": self._form}
        return {"templates": self.templates} | keys | self.schema.entry()

    def to_compact_record(self) -> Record:
        """Return a record that lists the keys, instead of holding their hash tables."""
        return self.to_record(compact=True)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        templates = field(record, "templates", Templates)
        if "keys" in record:
            stored = field(record, "keys", tuple)
            self = cls(templates, KeyTable(templates.patterns, stored, is_mapped(stored[1])))
        else:  # version 1 holds names
            self = cls.of_names(templates, field(record, "table", StringTable))
        self.schema, self._form = Schema.of_entry(record), normal_form(record.get("normalize"))
        templates._word_lists.compile(templates._views, self._form)  # not in the first prediction
        return self


def _steps_of(pattern: Pattern) -> list[Step]:
    return [step for (_, steps), _, _ in pattern.references for step in steps]


def _uses(pattern: Pattern, function: str) -> bool:
    return any(name == function for name, _ in _steps_of(pattern))
