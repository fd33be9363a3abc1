"""The package's public names, their arguments and the command line, as data.

`python tests/surface.py > tests/released/VERSION/surface.json` records a release.

A name maps to its arguments, or to null if it takes none. `x=1` has a default, and `*x` is
keyword-only.
"""

import ast
import inspect
import json
import pkgutil
from dataclasses import fields, is_dataclass
from importlib import import_module

import typer

import pga_nbdev as pga


def is_public(name):
    return not any(part.startswith("_") for part in name.split("."))


def arguments(thing):
    if not (
        inspect.isfunction(inspect.unwrap(thing))
        or inspect.isclass(thing)
        or inspect.ismethod(thing)
    ):
        return None
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:  # an exception class
        return None
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}

    def default(value):
        plain = isinstance(value, str | int | float | tuple | None)
        return "" if value is inspect.Parameter.empty else f"={value!r}" if plain else "="

    return [marks.get(p.kind.name, "") + p.name + default(p.default) for p in parameters]


def defined_in(module):
    """What a module defines, apart from what it imports."""
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = (
                part
                for target in getattr(node, "targets", None) or [node.target]
                for part in ast.walk(target)
            )
            yield from (
                part.id
                for part in targets
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            )


def names():
    found = {f"pga_nbdev:{name}": getattr(pga, name) for name in pga.__all__}
    for info in pkgutil.walk_packages(pga.__path__, "pga_nbdev."):
        if is_public(info.name) and not info.ispkg:
            module = import_module(info.name)
            found |= {
                f"{info.name}:{name}": getattr(module, name)
                for name in defined_in(module)
                if is_public(name)
            }
    for name, owner in list(found.items()):
        if inspect.isclass(owner) and owner.__module__.startswith("pga_nbdev"):
            members = [
                *vars(owner),
                *(field.name for field in (fields(owner) if is_dataclass(owner) else ())),
            ]
            found |= {
                f"{name}.{member}": getattr(owner, member, None)
                for member in filter(is_public, members)
            }
    return {name: arguments(thing) for name, thing in sorted(found.items())}


def commands(command=None, name="pga"):
    """Each command's arguments in order, and its flags with their defaults."""
    command = command or typer.main.get_command(import_module("pga_nbdev.cli.commands").app)
    positional = [
        p.name + "=" * (not p.required) for p in command.params if p.param_type_name == "argument"
    ]
    options = [p for p in command.params if p.param_type_name == "option"]
    found = {
        name: positional
        + [f"*{flag}" + f"={p.default}" * (not p.required) for p in options for flag in p.opts]
    }
    for child, own in getattr(command, "commands", {}).items():
        found |= commands(own, f"{name} {child}")
    return found


if __name__ == "__main__":
    lines = (
        f" {json.dumps(name)}: {json.dumps(taken)}"
        for name, taken in (names() | commands()).items()
    )
    print("{\n" + ",\n".join(lines) + "\n}")
