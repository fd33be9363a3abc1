"""A notebook's user has only `help`, completion, and what a call shows or says."""

import ast
import inspect
import pydoc
import re
from contextlib import contextmanager
from dataclasses import is_dataclass, replace

import nbformat
import pytest
from helpers import FLAGS, ROOT, SAMPLE, SMALL
from IPython.core.completer import IPCompleter, provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient

import pga_nbdev as pga
from pga_nbdev.core import errors
from pga_nbdev.core.options import SCORING

PUBLIC = {name: getattr(pga, name) for name in pga.__all__}
CALLED = [
    name for name, thing in PUBLIC.items() if not is_dataclass(thing) and thing is not pga.PGAError
]
MARKUP = "<script>alert(1)</script>"


def keywords(name):
    return inspect.signature(PUBLIC[name]).parameters


@pytest.mark.parametrize("name", CALLED)
def test_help_explains_every_argument_in_pythons_terms(name):
    parameters = keywords(name)
    assert not [p for p in parameters.values() if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    about, section = PUBLIC[name].__doc__.split("\nParameters\n----------\n")
    meanings = dict(re.findall(r"^(\w+) : .*((?:\n    .*)*)", section, re.M))
    assert about.strip() and list(meanings) == list(parameters)
    assert [each for each in meanings if not meanings[each].strip()] == []
    assert not re.search(r"(?<!\S)--[a-z]", re.sub("`pga [^`]*`", "", PUBLIC[name].__doc__))
    assert "**options" not in pydoc.render_doc(PUBLIC[name], renderer=pydoc.plaintext)


@pytest.mark.parametrize("name", ["measure", "compare", "ablate", "subspace_pga", "PGACallback"])
def test_keywords_complete(name):
    completer = IPCompleter(InteractiveShell.instance(), namespace={"pga": pga})
    typed = f"pga.{name}(model, pro"
    with provisionalcompleter():
        assert "progress=" in [each.text for each in completer.completions(typed, len(typed))]


def test_every_method_of_a_result_has_help():
    for kind in filter(is_dataclass, PUBLIC.values()):
        methods = inspect.getmembers(kind, inspect.isroutine)
        assert [name for name, each in methods if name[0] != "_" and not inspect.getdoc(each)] == []


@pytest.fixture(scope="module")
def states(folder):
    return pga.extract(folder, sites=True, cache=False, **SAMPLE)


@pytest.mark.parametrize("name", ["spectral", "lens", "mantel", "rsa", "bands"])
def test_an_option_is_shown_if_and_only_if_it_changes_the_result(name, states):
    changes = {"k": 4, "ccr": 2, "n_null": 5, "layers": "1", "readout": "embedding"}
    changes |= {"site": "mlp", "null": "matched", "bootstrap": 3}
    assert set(SCORING) - set(changes) == {"fisher_n", "fisher_tokens"}
    own = {"rsa": {"b": states}, "mantel": {"permutations": 9}, "bands": {"n_bands": 4}}
    given = {"n_null": 4} | own.get(name, {})
    usual = PUBLIC[name](states, **given)
    for option, value in changes.items():
        try:
            changed = not PUBLIC[name](states, **given | {option: value}).equals(usual)
        except pga.PGAError as refusal:
            assert f"takes no {option}" in str(refusal)
            changed = False
        assert changed == (option in keywords(name)), option


def test_every_result_is_html_in_which_text_stays_text(states):
    named = replace(states, contexts=replace(states.contexts, source=MARKUP))
    quick = {"k": 6, "n_null": 5, "layers": "1"}
    results = [
        named,
        pga.measure(named, **quick),
        pga.measure_all([named, named], **quick),
        pga.compare(named, readout_b="embedding", bootstrap=3, **quick),
        pga.diagnose(named, **quick),
    ]
    for result in results:
        page = result._repr_html_()
        assert "<table" in page and "&lt;script" in page and "<script" not in page, type(result)


def test_progress_is_switched_off_in_the_call_and_leaves_no_trace(folder, passes, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE")
    hidden, bar = [], errors.progress_bar

    @contextmanager
    def watched(*arguments):
        with bar(*arguments) as opened:
            hidden.append(bool(errors._open_bars[:-1]) and opened.disable)
            yield opened

    monkeypatch.setattr("pga_nbdev.method.score.progress_bar", watched)
    quiet = pga.measure(folder, progress=False, **SMALL)
    assert hidden and all(hidden)
    loud = pga.measure(folder, **SMALL)
    assert not hidden[-1] and len(passes) == 40 and quiet.to_dict() == loud.to_dict()


BARS = """
from pga_nbdev.core.errors import progress_bar, showing_progress
for progress in (True, False):
    with showing_progress(progress), progress_bar(2, "Layers") as bar:
        if not bar.disable:
            bar.last_print_t = bar.start_t = bar.start_t - 3  # as if it had waited
        bar.update(1)
"""


@pytest.mark.parametrize("widgets", [True, False])
def test_a_notebook_gets_a_widget_or_else_text_and_no_warning(widgets, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE")
    hide = "" if widgets else "import sys; sys.modules['ipywidgets'] = None"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(hide + BARS)])
    outputs = NotebookClient(notebook, kernel_name="python3").execute().cells[0].outputs
    shown = [each for each in outputs if "widget-view" in str(each.get("data"))]
    text = "".join(each.get("text", "") for each in outputs)
    assert len(shown) == widgets and text.count("Layers") == (not widgets)
    assert "Warning" not in text


@pytest.mark.parametrize(
    ("given", "flags", "in_python", "on_the_command_line"),
    [
        ({"min_tokens": 9000}, ["--min-tokens", 9000], "n= or min_tokens=", "-n or --min-tokens"),
        ({"n_null": 1}, ["--n-null", 1], "n_null must", "--n-null must"),
        ({"position": 50}, ["--position", 50], "max_tokens = 12", "--max-tokens 12"),
        ({"position": "--n-null"}, ["--position=n_null"], "not '--n-null'", "not 'n_null'"),
    ],
)
def test_a_mistake_is_named_as_the_caller_would_type_it(
    folder, pga_command, given, flags, in_python, on_the_command_line
):
    with pytest.raises(pga.PGAError, match=in_python):
        pga.measure(folder, **SMALL | given)
    assert on_the_command_line in pga_command("measure", folder, *FLAGS, *flags)[2]


def test_a_path_is_left_as_it_is(pga_command):
    for path in ("models--max-tokens--x", "a/max_tokens", "max_tokens.csv", "max_tokens/a"):
        assert errors.spelt(f"No file {path}.") == f"No file {path}."
        assert path in pga_command("measure", "gpt2", "--texts", path)[2]


def test_no_message_of_the_library_leaves_a_flag_in_python():
    """`--fetch` belongs to `pga reproduce`, the one caller that meets that message."""
    left = set()
    for folder in ("core", "method", "texts", "models", "results", "studies", "analyses"):
        for path in (ROOT / "pga_nbdev" / folder).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Raise):
                    words = [
                        each.value for each in ast.walk(node) if isinstance(each, ast.Constant)
                    ]
                    message = errors.spelt(" ".join(map(str, words)))
                    left |= set(re.findall(r"(?<![^\s(])--[a-z][-a-z]+", message))
    assert left <= {"--fetch"}


def test_a_misspelt_keyword_gets_the_nearest(folder):
    with pytest.raises(pga.PGAError, match=r"Did you mean max_tokens\?"):
        pga.measure(folder, max_token=8)
