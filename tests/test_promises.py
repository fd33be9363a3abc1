"""What the manual shows is there: each name, argument, attribute, column and flag, read from it."""

import ast
import inspect
import re
from dataclasses import fields
from functools import reduce

import pytest
import typer
from helpers import ROOT, SAMPLE
from recording import RECORDED, RELEASED

import pga_nbdev as pga
from pga_nbdev.cli.commands import app
from pga_nbdev.core.options import Options

PAGES = {
    page.name: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
MANUAL = "\n".join(PAGES.values())
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
SPANS = re.findall(r"`([^`]+)`", BLOCK.sub("", MANUAL))
COMMANDS = typer.main.get_group(app).commands
OPTIONS = {field.name for field in fields(Options)} | {"tokenizer", "basis", "maps", "unembedding"}


def blocks(language):
    return [code for kind, code in BLOCK.findall(MANUAL) if kind == language]


def rows(page, heading):
    """The cells of the table rows that follow a heading, up to the next."""
    section = PAGES[page].split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:2] == "| "]
    return [cells for cells in found if "`" in cells[0]]


def resolve(path):
    return reduce(getattr, path.split("."), pga)


def takes(function, keyword):
    """A function with `**options` passes on the shared keywords, whether it lists them or not."""
    if keyword in inspect.signature(function).parameters:
        return True
    written = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    return bool(written.__code__.co_flags & inspect.CO_VARKEYWORDS) and keyword in OPTIONS


def flags_of(command):
    return {flag: each for each in command.params for flag in each.opts if flag[0] == "-"}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]*|-[a-z]\b)", text))


def test_the_names_are_those_of_the_manual():
    code = " ".join(SPANS + blocks("python"))
    shown = set(re.findall(r"(?<![\w/-])pga\.(\w+(?:\.\w+)?)", code))
    assert {"measure", "Diagnosis.load"} <= shown
    for path in shown:
        resolve(path)
    assert set(pga.__all__) <= set(re.findall(r"\w+", code))


def test_the_calls_in_examples_fit_their_functions():
    calls = [
        node
        for block in blocks("python")
        for node in ast.walk(ast.parse(block))
        if isinstance(node, ast.Call) and re.fullmatch(r"pga\.[\w.]+", ast.unparse(node.func))
    ]
    assert len(calls) > 20
    for call in calls:
        function = resolve(ast.unparse(call.func).removeprefix("pga."))
        inspect.signature(function).bind_partial(*call.args)
        for keyword in filter(None, (each.arg for each in call.keywords)):
            assert takes(function, keyword), ast.unparse(call)


def test_the_keywords_in_the_prose_are_taken():
    calls = [re.fullmatch(r"(?:pga\.)?(\w+)\((.*)\)", span) for span in SPANS]
    named = {
        (call[1], keyword)
        for call in calls
        if call and call[1] in pga.__all__
        for keyword in re.findall(r"(\w+)=", call[2])
    }
    assert ("ablate", "components") in named
    assert [(name, keyword) for name, keyword in named if not takes(resolve(name), keyword)] == []


def test_results_have_the_attributes_that_the_manual_lists(folder):
    runs = RELEASED / "0.1.0-statistics-2" / "runs"
    results = {
        "Profile": pga.load(runs / "measure-intervals"),
        "Diagnosis": pga.Diagnosis.load(runs / "diagnose-masked"),
        "Comparison": pga.Comparison.load(runs / "compare"),
        "Track": pga.Track.load(runs / "track"),
    }
    things = results | {"States": pga.extract(folder, **SAMPLE)}
    shown = set(re.findall(rf"\b({'|'.join(things)})\.(\w+)", " ".join(SPANS)))
    # A row or sentence lists the attributes of the kind that it names, or else of every result.
    for part in re.split(r"\n\||\n\n|\.\s", BLOCK.sub("", PAGES["python.md"])):
        kinds = re.findall(f"`({'|'.join(things)})`", part)[:1] or results
        shown |= {(kind, name) for kind in kinds for name in re.findall(r"`\.(\w+)", part)}
    listed = re.findall(r"`\.(\w+)", PAGES["mechanism.md"])
    shown |= {("Diagnosis", name) for name in listed} | {("States", "subject")}
    assert {("States", "hidden"), ("Track", "to_latex"), ("Diagnosis", "plot_writers")} <= shown
    assert [(kind, name) for kind, name in shown if not hasattr(things[kind], name)] == []


def test_the_analyses_have_the_columns_that_the_manual_lists():
    """Against the recordings, which `test_recorded.py` holds to the code."""
    listed = [cells for cells in rows("python.md", "The other analyses") if len(cells) == 4]
    assert len(listed) >= 6
    for function, _, columns, _ in listed:
        name = re.search(r"`(\w+)", function)[1] + "-displacement" * ("displacement" in function)
        recorded = (RECORDED / f"{name}.txt").read_text("utf-8")
        header = recorded.split("--format csv\n")[1].splitlines()[0].split(",")
        assert set(re.findall(r"`(\w+)`", columns)) <= set(header), name


def test_the_commands_in_the_manual_have_their_flags():
    lines = SPANS + [line for block in blocks("sh") for line in block.splitlines()]
    shown = [line.split(" #")[0] for line in lines if re.match(r"pga [a-z]", line)]
    assert len(shown) > 20
    for line in shown:
        command = COMMANDS[line.split()[1]]
        assert flags_in(line) <= {*flags_of(command), "--help"}, line
    for names, flags, _ in rows("command-line.md", "Options of one command"):
        for name in re.findall(r"`(\w+)`", names):
            assert flags_in(flags) <= set(flags_of(COMMANDS[name])), (name, flags)


@pytest.mark.parametrize("name", ["measure", "diagnose", "compare", "lens"])
def test_the_shared_options_are_flags_and_keywords_with_their_defaults(name):
    flags = flags_of(COMMANDS[name])
    listed = rows("command-line.md", "Options")
    assert len(listed) > 20
    for shown, default, *_ in listed:
        for flag in flags_in(shown):
            assert flag in flags
            keyword = flag.lstrip("-").replace("-", "_").removeprefix("no_")
            assert keyword in ("out", "format") or takes(resolve(name), keyword), keyword
            if flags[flag].default not in (None, False):
                assert str(flags[flag].default) in re.split("[`, ]+", default), flag
