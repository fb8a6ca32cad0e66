"""The public surface, against signatures.txt. `python -m tests.test_signatures` rewrites that file.

A released line may gain optional parameters. It may never lose or change anything.
"""

import inspect
from importlib import import_module
from pathlib import Path

import click
import pytest

from loglin_core.cli import loglin

LISTING = Path(__file__).with_name("signatures.txt")
# Each part is listed apart, with the library that it needs.
PARTS = {
    "ll": None,
    "ll.compat": None,
    "ll.compat.hmmlearn": None,
    "ll.compat.hmmlearn.base": None,
    "ll.compat.hmmlearn.hmm": None,
    "ll.compat.kenlm": None,
    "ll.compat.pycrfsuite": None,
    "ll.compat.sklearn_crfsuite": None,
    "ll.compat.sklearn_crfsuite.metrics": None,
    "ll.compat.sklearn_crfsuite.scorers": None,
    "ll.compat.sklearn_crfsuite.trainer": None,
    "ll.compat.sklearn_crfsuite.utils": None,
    "ll.formats": None,
    "ll.integrations": None,
    "ll.integrations.plot": "matplotlib",
    "ll.integrations.torch": "torch",
    "ll.kernels": None,
    "ll.metrics": None,
    "ll.solvers": None,
    "loglin": None,
}
PROTOCOLS = ("__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("loglin_core")


def parameters(function):
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return str(inspect.Signature(bare))


def class_lines(name, kind):
    owners = {key: base for base in kind.__mro__[::-1] for key in vars(base)}
    is_estimator = hasattr(kind, "get_params")  # its parameters are listed with its constructor
    if issubclass(kind, BaseException):
        yield f"{name}: a kind of {', '.join(base.__name__ for base in kind.__bases__)}"
    else:
        has_constructor = inspect.isfunction(kind.__init__) and is_ours(owners["__init__"])
        yield name + (parameters(kind) if has_constructor else "")
    for key in sorted(
        set(owners) - set(getattr(kind, "__dataclass_fields__", ()) if is_estimator else ())
    ):
        if is_ours(owners[key]) and (not key.startswith("_") or key in PROTOCOLS):
            member = getattr(kind, key)
            if inspect.isroutine(member) and callable(member):
                yield f"{name}.{key}{parameters(member)}"
            else:
                yield f"{name}.{key}" + (": can be set" if getattr(member, "fset", None) else "")


def module_lines(part):
    module = import_module("loglin_core" + part.removeprefix("ll"))
    defined = [
        key
        for key, value in vars(module).items()
        if key[0] != "_" and getattr(value, "__module__", None) == module.__name__
    ]
    for key in sorted(getattr(module, "__all__", defined)):
        name = f"{part}.{key}"
        if name in PARTS:
            yield name
            continue
        thing = getattr(module, key)
        assert not inspect.ismodule(thing), f"add {name} to PARTS"
        if inspect.isclass(thing):
            yield from class_lines(name, thing)
        else:
            yield name + (parameters(thing) if inspect.isroutine(thing) else "")


def command_lines(name, command):
    places = [p for p in command.params if isinstance(p, click.Argument)]
    words = [p.name.upper() + "..." * (p.nargs < 0) for p in places]
    shown = (w if p.required else f"[{w}]" for w, p in zip(words, places, strict=True))
    yield " ".join([name, *shown])
    yield from sorted(f"{name} {flag(p)}" for p in command.params if p not in places)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for key in command.list_commands(context):
            yield from command_lines(f"{name} {key}", command.get_command(context, key))


def flag(option):
    words = ["/".join(option.opts + option.secondary_opts)]
    if not option.is_flag:
        words.append("|".join(getattr(option.type, "choices", ())) or option.type.name.upper())
    # click's versions differ in how they say that there is no default.
    if isinstance(option.default, str | int | float) and option.default is not False:
        words.append(f"= {option.default!r}")
    return " ".join(words + ["(required)"] * option.required + ["(repeats)"] * option.multiple)


def lines_of(part):
    return list(command_lines(part, loglin) if part == "loglin" else module_lines(part))


@pytest.mark.parametrize("part", PARTS)
def test_the_public_surface_is_as_listed(part):
    if PARTS[part]:
        pytest.importorskip(PARTS[part])
    sections = (part_text.splitlines() for part_text in LISTING.read_text().split("\n\n"))
    listed = next(set(lines) for title, *lines in sections if title == f"# {part}")
    found = set(lines_of(part))
    assert sorted(listed - found) == [], "gone or changed: released calls must keep working"
    assert sorted(found - listed) == [], "not listed: run `python -m tests.test_signatures`"


if __name__ == "__main__":
    LISTING.write_text("\n\n".join("\n".join([f"# {k}", *lines_of(k)]) for k in PARTS) + "\n")
