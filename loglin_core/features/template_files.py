"""The template languages of CRF++ and of Wapiti.

In both, a line is an attribute's name with macros in it, and its first character says whether the
attribute scores labels (U), pairs of labels (B) or, in Wapiti, both (*).
"""

import re
from collections.abc import Iterable
from functools import cache

from loglin_core._native.features import WapitiMacro
from loglin_core.features.patterns import Padding, Pattern, Reference, Step, checked_offset
from loglin_core.support.lines import (
    BLANKS,
    Source,
    codec_name,
    numbered_lines,
    problem,
    source_name,
)

LANGUAGES = ("crfpp", "wapiti")
_CRFPP_MACRO = re.compile(r"%([xX])\[\s*([+-]?[0-9]{1,9})\s*,\s*([0-9]{1,3})\s*\]")
_CRFPP_COMMENT = re.compile(r"(?:^|\s)#")  # any other # is part of the attribute
_ONLY_IN_WAPITI = re.compile(r"^\*|%[tTmM]\[|%[xX]\[@")
_WAPITI_MACRO = re.compile(
    r"%([xXtTmM])\[(@?)\s*([+-]?(?:0[xX][0-9a-fA-F]{1,8}|0[0-7]{0,9}|[1-9][0-9]{0,8})),"
    r'\s*\+?([0-9]{1,3})(?:,"((?:[^"\\]|\\.)*+)")?\]',
    re.ASCII,
)
_WAPITI_PADDING = tuple(f"_x-{k}" for k in "1234#"), tuple(f"_x+{k}" for k in "1234#")


def parse_crfpp(template: str) -> Pattern:
    """Parse a template of CRF++, such as ``U05:%x[-1,0]/%x[0,0]``.

    ``%X``, which CRF++ lacks, stands for the value in lower case.
    """
    if other := _ONLY_IN_WAPITI.search(template):
        raise ValueError(f"{template!r} uses Wapiti's {other[0]!r}; read it with from_wapiti")
    pieces = _CRFPP_MACRO.split(template)
    if not template.startswith(tuple("UuBb")) or any("%" in text for text in pieces[::4]):
        raise ValueError(f"cannot read {template!r}; expected something like 'U01:%x[-1,0]'")
    references = []
    for letter, row, column in _CRFPP_MACRO.findall(template):
        offset = checked_offset(int(row), template)
        padding = _crfpp_padding(max(abs(offset) - 1, 3).bit_length())
        lower: list[Step] = [("lower", 0)] if letter == "X" else []
        references.append(Reference((int(column), (*lower, ("pad", padding))), offset))
    return _pattern(pieces[::4], references)


def parse_wapiti(template: str, encoding: str) -> Pattern:
    """Parse a template of Wapiti, such as ``*:suffix=%m[0,0,".?.?$"]``."""
    texts = _WAPITI_MACRO.split(template[:1].lower() + template[1:])[::6]
    if not template.startswith(tuple("UuBb*")):
        raise ValueError(f"cannot read {template!r}; a template begins with u, b or *")
    for text in texts:
        if "%" in text:
            raise ValueError(
                f"cannot read {text[text.index('%') :]!r:.40} in {template!r}; expected a macro "
                'such as %x[-1,0], %X[@1,0], %t[0,0,"^\\u"] or %m[0,0,".?$"]'
            )
    references = [
        _wapiti_reference(macro, template, encoding) for macro in _WAPITI_MACRO.finditer(template)
    ]
    return _pattern(texts, references)


def parse_line(template: str, language: str, encoding: str) -> Pattern:
    """Parse a template of one of `LANGUAGES`."""
    return parse_wapiti(template, encoding) if language == "wapiti" else parse_crfpp(template)


def language_of(lines: Iterable[str]) -> str | None:
    """Return the language of a file's lines; None if it is neither. What fits both is CRF++'s."""
    templates = [_CRFPP_COMMENT.split(line, 1)[0].strip() for line in lines]
    if not any(re.search(r"%[xXtTmM]\[", template) for template in templates):
        return None
    return "wapiti" if any(map(_ONLY_IN_WAPITI.search, templates)) else "crfpp"


def read_templates(path: Source, language: str, encoding: str) -> list[str]:
    """Return a file's templates without their comments. One that cannot be read names its line."""
    templates, patterns = [], []
    for number, line in numbered_lines(path, encoding):
        if language == "wapiti":
            text = line.partition("#")[0].strip(BLANKS)
        else:
            text = _CRFPP_COMMENT.split(line, 1)[0].strip()
        if text:
            templates.append(text)
            try:
                patterns.append(parse_line(text, language, codec_name(encoding)))
            except ValueError as error:
                raise problem(path, number, str(error)) from None
    if not any(pattern.unigram or pattern.references for pattern in patterns):
        raise ValueError(f"{source_name(path)} has no unigram template such as 'U00:%x[0,0]'")
    return templates


@cache
def _crfpp_padding(bits: int) -> Padding:
    """Return what stands up to 2**bits places past the ends. Near references then share a view."""
    reach = range(1, 2**bits + 1)
    return tuple(f"_B-{k}" for k in reach), tuple(f"_B+{k}" for k in reach)


def _pattern(texts: list[str], references: list[Reference]) -> Pattern:
    kind = texts[0][0].lower()
    return Pattern(tuple(texts), tuple(references), unigram=kind != "b", bigram=kind != "u")


def _wapiti_reference(macro: re.Match[str], template: str, encoding: str) -> Reference:
    letter, absolute, row, column, expression = macro.groups()
    if (expression is None) != (letter in "xX"):
        raise ValueError(f"cannot read {macro[0]!r}; %t and %m need an expression, and %x has none")
    # Wapiti reads offsets as C does: 0x10 is 16, and 010 is 8.
    digits = row.lstrip("+-").lower()
    base = 16 if "x" in digits else 8 if digits[0] == "0" else 10
    offset = checked_offset(int(row, base), template)
    steps: list[Step] = [("pad", _WAPITI_PADDING)]  # the macros apply to the padding too
    if letter != "x":
        try:
            steps.append(("map", WapitiMacro(letter, expression or "", encoding)))
        except ValueError as error:
            raise ValueError(f"cannot read {macro[0]!r}: {error}") from None
    view = int(column), tuple(steps)
    if not absolute:
        return Reference(view, offset)
    return Reference(view, offset, "end") if offset < 0 else Reference(view, offset - 1, "start")
