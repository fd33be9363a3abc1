"""The reference pages, from the signatures, docstrings and help texts of the code itself."""

import ast
import inspect
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import typer
from rich.text import Text

import pga_nbdev as pga
from pga_nbdev.cli.commands import app

from . import ROOT
from .pages import Page, fenced


class Option(NamedTuple):
    """An argument or a flag of a command."""

    name: str
    usage: str
    default: str
    meaning: str


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _prose(text: str | None) -> str:
    """Plain text as Markdown. Only its `code` is markup."""
    parts = re.split(r"(`[^`]*`)", inspect.cleandoc(text or ""))
    parts[::2] = [re.sub(r"([\\*_<>\[\]|$~^])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def _help(text: str | None) -> str:
    return _prose(Text.from_markup(inspect.cleandoc(text or "")).plain)


def commands(command: Any = None, name: str = "pga") -> Iterator[tuple[str, Any]]:
    """`pga` and every command under it, by the words that call it."""
    command = command or typer.main.get_command(app)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from commands(inner, f"{name} {word}")


def _options(command: Any, kind: str = "option") -> list[Option]:
    found = []
    for given in command.params:
        if given.param_type_name != kind or given.hidden:
            continue
        usage = (given.metavar or given.name).upper()
        if kind == "option":
            usage = given.get_help_record(typer.Context(command))[0]
        if isinstance(given.show_default, str):
            default = _prose(given.show_default)
        elif given.default is None or given.default is False:
            default = "required" if given.required else ""
        else:
            default = f"`{given.default}`"
        found.append(Option(given.name, usage, default, " ".join(_help(given.help).split())))
    return found


def _option_table(options: Sequence[Option]) -> str:
    rows = [(f"`{option.usage}`", option.default, option.meaning) for option in options]
    return _table(["Argument", "Default", "Meaning"], rows)


def command_page() -> Page:
    """Every command and flag. What a command shares with `pga measure` is described there alone."""
    of_measure = _options(dict(commands())["pga measure"])
    parts = ["[The manual](../docs/command-line.md) has examples, and the exit statuses."]
    for name, command in commands():
        arguments = _options(command, "argument")
        options = _options(command)
        words = [a.usage if a.default == "required" else f"[{a.usage}]" for a in arguments]
        words += ["[OPTIONS]"] * bool(options) + ["COMMAND"] * hasattr(command, "commands")
        parts += [f"## {name}", _help(command.help), fenced(" ".join([name, *words]), "sh")]
        shared = [option for option in options if option in of_measure and name != "pga measure"]
        parts.append(_option_table([o for o in arguments + options if o not in shared]))
        if shared == of_measure:
            parts.append("It also takes every option of [`pga measure`](#pga-measure).")
        elif shared:
            flags = ", ".join(f"`{re.split('[ ,]', option.usage)[0]}`" for option in shared)
            parts.append(f"It also takes these options of [`pga measure`](#pga-measure): {flags}.")
    source = PurePosixPath("reference/commands.md")
    return Page(source, "Commands", "\n\n".join(parts), "Every command and flag of `pga`.")


def flag_entries() -> list[dict[str, Any]]:
    """An entry in the search for each flag, under the first command that has it."""
    entries: dict[str, dict[str, Any]] = {}
    for name, command in commands():
        for option in _options(command):
            href = f"reference/commands.html#{name.replace(' ', '-')}"
            text = re.sub(r"\\(.)|`", r"\1", option.meaning)
            entry = {"href": href, "title": option.usage, "section": name, "text": text}
            entries.setdefault(option.name, entry | {"objectID": f"{href} {option.name}"})
    return list(entries.values())


def _signature(name: str, function: Any) -> str:
    """A call with its defaults. The types would crowd it, and the arguments are described below."""
    given = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in given if one.name not in ("self", "cls")]
    call = name + str(inspect.Signature(bare))
    return fenced(
        textwrap.fill(call, 90, subsequent_indent="    ", break_on_hyphens=False), "python"
    )


def _described(thing: Any) -> tuple[str, list[Option]]:
    """A docstring's prose, and the entries of its Parameters section."""
    prose, _, listed = inspect.cleandoc(thing.__doc__).partition("\nParameters\n----------\n")
    entries = re.findall(r"^(\w+) : (.*)\n((?:    .*\n?)*)", listed, re.M)
    return _prose(prose), [
        Option(name, name, _prose(default.removeprefix("default ")), _prose(" ".join(text.split())))
        for name, default, text in entries
    ]


def _arguments(thing: Any) -> list[str]:
    """A table of the arguments. Those that mean the same as in `measure` are described there."""
    own = _described(thing)[1]
    shared = [one for one in own if one in _described(pga.measure)[1] and thing is not pga.measure]
    names = ", ".join(f"`{one.name}`" for one in shared)
    table = _option_table([one for one in own if one not in shared])
    return [table, f"As in [`measure`](#pga.measure): {names}." * bool(shared)]


def _fields(owner: type) -> list[tuple[str, str]]:
    """A class's public fields, each with the comments within its lines or right above them."""
    source = inspect.getsource(owner)
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {t.start[0]: t.string.lstrip("#: ") for t in tokens if t.type == tokenize.COMMENT}
    found = []
    previous = 0
    for node in ast.parse(source).body[0].body:  # type: ignore[attr-defined]
        if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target))[0] != "_":
            said = [text for line, text in comments.items() if previous < line <= node.end_lineno]
            found.append(
                (f"`{name}`", _prose(" ".join(said)) or f"`{ast.unparse(node.annotation)}`")
            )
        previous = node.end_lineno
    return found


def _members(name: str, owner: Any) -> list[str]:
    methods = []
    ours = [base for base in owner.__mro__[::-1] if base.__module__.startswith("pga_nbdev")]
    attributes = [field for base in ours for field in _fields(base)]
    for key, member in {key: m for base in ours for key, m in vars(base).items()}.items():
        if key.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            attributes.append((f"`{key}`", " ".join(_prose(member.__doc__).split())))
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            methods += [f"### {name}.{key}", _signature(key, function), _prose(function.__doc__)]
    return [_table(["Attribute", "Holds"], attributes), *methods]


def _notebook(thing: Any) -> str:
    """The notebook that exports a function or class, as nbdev's header names it."""
    text = Path(inspect.getfile(inspect.unwrap(thing))).read_text("utf-8")
    path = re.findall(r"File to edit: \S*?(nbs/\S+\.ipynb)", text)[0]
    assert (ROOT / path).exists(), "Run `make export`."
    return f"[How it works](../{path})"


def _linked(text: str) -> str:
    names = "|".join(pga.__all__)
    return re.sub(rf"`({names})`", lambda found: f"[{found[0]}](#pga.{found[1]})", text)


def python_page() -> Page:
    """Everything in `pga.__all__`: the functions, then the classes."""
    things = {name: getattr(pga, name) for name in pga.__all__}
    names = sorted(things, key=lambda name: (inspect.isclass(things[name]), name != "measure"))
    parts = [fenced("import pga_nbdev as pga", "python")]
    parts.append("[The manual](../docs/python.md) has examples.")
    for name in names:
        thing = things[name]
        parts.append(f"## pga.{name} {{#pga.{name}}}")
        prose, arguments = _described(thing)
        parts += [_signature(name, thing)] if arguments or not inspect.isclass(thing) else []
        parts += [_linked(prose), *_arguments(thing), f"{_notebook(thing)}."]
        parts += _members(name, thing) if inspect.isclass(thing) else []
    source = PurePosixPath("reference/python.md")
    return Page(source, "Python names", "\n\n".join(parts), "Everything in `pga.__all__`.")
