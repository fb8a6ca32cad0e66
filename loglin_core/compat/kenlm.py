"""A stand-in for the `kenlm` module, over ARPA files, KenLM's probing files and our own."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from loglin_core._native.ngrams import KenlmQueries, State
from loglin_core.formats import kenlm_binary
from loglin_core.formats.model_file import is_model_file
from loglin_core.models.base import load
from loglin_core.models.chains.ngram import NGram
from loglin_core.support.normalization import normal_form

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]


class LoadMethod:
    """How a binary file is opened: the first three map it, and the others read it."""

    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    """When KenLM advises building a binary file. Nothing is printed here."""

    ALL, EXPENSIVE, NONE = range(3)


@dataclass
class Config:
    """The options of `Model`. Only `load_method` has an effect."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    """A word's log10 probability, the length of its n-gram, and whether it is unknown."""

    log_prob: float
    ngram_length: int
    oov: bool


class Model(KenlmQueries):
    """A language model. Its scores are logarithms to the base 10, and -99 stands for log 0.

    Parameters
    ----------
    path : str, bytes or path
        An ARPA file, a probing binary file, or a file of `NGram.save`.
    config : Config, optional

    Raises
    ------
    OSError
        If the file cannot be read, as with `kenlm`.
    """

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        self.path = os.path.abspath(os.fsencode(path))
        name, mmap = os.fsdecode(self.path), (config or Config()).load_method < LoadMethod.READ
        try:
            if is_model_file(name):
                model = load(name, mmap=mmap)
            elif kenlm_binary.is_binary(name):
                model = NGram.from_kenlm(name, mmap)
            else:
                model = NGram.from_arpa(name)
            if not isinstance(model, NGram):
                raise ValueError(f"it holds a {type(model).__name__}")
        except ValueError as error:
            raise OSError(f"Cannot read model '{name}' ({error})") from error
        self._order: int = model.state_.table.order
        self._use(model.state_.queries, normal_form(model.normalize))

    @property
    def order(self) -> int:
        """The length of the longest n-grams."""
        return self._order

    def BaseFullScore(self, in_state: State, word: str, out_state: State) -> FullScoreReturn:
        """Do what `BaseScore` does, and say more.

        Parameters
        ----------
        in_state, word, out_state
            As for `BaseScore`.

        Returns
        -------
        FullScoreReturn
        """
        return FullScoreReturn(*self._base_full_score(in_state, word, out_state))

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Model, (self.path,)


class LanguageModel(Model):
    """The other name that `kenlm` has for `Model`."""
