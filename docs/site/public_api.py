"""A Griffe extension that describes the public API as it is at run time.

Reading the source is not enough. A method that a class takes from a shared function, as in
``predict = tagger.predict``, would pass for an attribute, and the constructors that ``@estimator``
writes and the options of the command would be missing.
"""

import inspect
import re
from importlib import import_module

import click
import griffe

import loglin_core as ll
from loglin_core.cli import loglin

CONSTRUCTORS = ("__init__", "__new__")
PROTOCOLS = ("__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")
REQUEST = re.compile(r"set_\w+_request")
# A line that names parameters, fields or a result, with the indented lines that describe them.
ITEM = re.compile(r"(?m)^(\S.*)((?:\n .*|\n(?=\n ))*)")
LISTS = {
    "Parameters": (griffe.DocstringSectionParameters, griffe.DocstringParameter),
    "Attributes": (griffe.DocstringSectionAttributes, griffe.DocstringAttribute),
}


class PublicAPI(griffe.Extension):
    """Replaces what Griffe read of the package by its public names."""

    def on_package(self, *, pkg, **_):
        if pkg.name == ll.__name__:
            for name, member in module_entry(ll).members.items():
                member.parent = pkg
                pkg.members[name] = member


def is_ours(thing):
    """Tell whether this package defines a class or a function."""
    return getattr(thing, "__module__", "").startswith(ll.__name__)


def described(entry, text):
    """Give an entry its docstring, and return the entry."""
    if not text:
        return entry
    entry.docstring = griffe.Docstring(
        text, parent=entry, parser="numpy", parser_options={"warnings": False}
    )
    # Griffe rewrites types as Python expressions, repeats the description of "X, y", and takes the
    # first of {8, 16} for the default. So these lists are kept as they are written.
    sections = entry.docstring.parsed
    for title, (section, item) in LISTS.items():
        if body := re.search(rf"(?ms)^{title}\n-+\n(.*?)(?=^[\w ]+\n---|\Z)", text):
            items = []
            for head, description in ITEM.findall(body[1]):
                names, _, kind = head.partition(" : ")
                words = inspect.cleandoc(description)
                items.append(item(names, annotation=kind or None, description=words))
            sections[:] = [section(items) if isinstance(s, section) else s for s in sections]
    return entry


def function_entry(name, function):
    """Describe a function. Its types are left to the docstring, which gives them in words."""
    parameters = [
        griffe.Parameter(
            p.name,
            kind=griffe.ParameterKind[p.kind.name.lower()],
            default=None if p.default is p.empty else repr(p.default),
        )
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters))


def member_entry(kind, name):
    """Describe a method or a property, with the docstring that it has or inherits."""
    member = getattr(kind, name)
    if inspect.isroutine(member) and callable(member):
        entry = function_entry(name, member)
        entry.labels = {"classmethod"} if inspect.ismethod(member) else set()
    else:
        entry = griffe.Attribute(name)
        entry.labels = {"property", "writable"} if getattr(member, "fset", None) else {"property"}
        if not inspect.isdatadescriptor(member) and not inspect.ismethoddescriptor(member):
            return griffe.Attribute(name, value=repr(member))
    versions = [getattr(base, name) for base in kind.__mro__ if name in vars(base)]
    text = next((inspect.cleandoc(v.__doc__) for v in versions if v.__doc__), "")
    return described(entry, "" if text.startswith("Alias for field") else text)


def is_common(kind, name):
    """Tell whether a model's member is described once for all, under `Model`."""
    if kind is ll.Model or not issubclass(kind, ll.Model):
        return False
    theirs = inspect.getattr_static(ll.Model, name, None)
    return bool(REQUEST.fullmatch(name)) or inspect.getattr_static(kind, name) is theirs


def class_entry(name, kind):
    """Describe a class and all its public members: `fit`, the other methods, then properties."""
    entry = griffe.Class(name)
    owners = {key: base for base in kind.__mro__[::-1] for key in vars(base)}
    parameters = kind.__dataclass_fields__ if hasattr(kind, "__dataclass_fields__") else ()
    names = [
        key
        for key, owner in sorted(owners.items())
        if is_ours(owner) and (key[0] != "_" or key in PROTOCOLS) and key not in parameters
    ]
    members = [member_entry(kind, key) for key in names if not is_common(kind, key)]
    if kind is ll.Model:
        members += [member_entry(ll.MaxEnt, key) for key in dir(ll.MaxEnt) if REQUEST.match(key)]
    # A compiled class has a `__new__` of its own, which has no signature.
    if any(is_ours(owners[key]) and inspect.isfunction(getattr(kind, key)) for key in CONSTRUCTORS):
        members.append(function_entry("__init__", kind))
    members.sort(key=lambda member: (member.name != "fit", member.is_attribute))
    for place, member in enumerate(members):
        member.lineno = place  # which mkdocstrings orders them by
        entry.set_member(member.name, member)
    described(entry, inspect.getdoc(kind) or "")
    common = [f"[`{key}`][loglin_core.Model.{key}]" for key in names if is_common(kind, key)]
    if common:
        line = f"It has these members of [`Model`][loglin_core.Model] too: {', '.join(common)}."
        entry.docstring.parsed.append(griffe.DocstringSectionText(line))
    return entry


def module_entry(module):
    """Describe what a module exports, or failing `__all__`, the public names that it defines."""
    entry = described(griffe.Module(module.__name__.rpartition(".")[2]), inspect.getdoc(module))
    defined = [
        name
        for name, thing in vars(module).items()
        if name[0] != "_" and getattr(thing, "__module__", None) == module.__name__
    ]
    for place, name in enumerate(getattr(module, "__all__", defined)):
        thing = getattr(module, name, None)
        if thing is None or inspect.ismodule(thing):
            member = module_entry(import_module(f"{module.__name__}.{name}"))
        elif inspect.isclass(thing):
            member = class_entry(name, thing)
        elif inspect.isroutine(thing):
            member = described(function_entry(name, thing), inspect.getdoc(thing))
        else:
            member = griffe.Attribute(name, value=repr(thing))
        member.lineno = place
        entry.members[name], member.parent = member, entry
    if module is ll:
        entry.members["cli"] = griffe.Module("cli")
        entry.members["cli"].docstring = griffe.Docstring("\n\n".join(helps(loglin, "loglin")))
    return entry


def helps(command, name, parent=None):
    """Yield a section of Markdown with the help of a command, and of each command below it."""
    context = command.context_class(
        command, parent, name, **command.context_settings | {"terminal_width": 96}
    )
    yield f"# {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for key in command.list_commands(context):
            yield from helps(command.get_command(context, key), key, context)
