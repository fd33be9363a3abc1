"""What the command line prints and saves for three tiny models, as text.

`tests/recorded/NAME.txt` holds one case, and `test_recorded.py` replays it. After a change that is
meant to alter a case, record that case again and read the diff before you commit it:

    python tests/recording.py NAME [NAME ...]
"""

import io
import json
import logging
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt

RECORDED = Path(__file__).parent / "recorded"
RELEASED = Path(__file__).parent / "released"

_CONTEXTS = "-n 24 --min-tokens 12 --max-tokens 12"
_TEXTS = f"--texts texts.txt {_CONTEXTS}"
_SCORE = f"{_TEXTS} -k 4 --n-null 5"
_FISHER = "--fisher-n 8 --fisher-tokens 12"
STUDIES = {
    "measure": f"measure first {_SCORE}",
    "measure-several": f"measure first second {_SCORE}",
    "measure-intervals": f"measure first {_SCORE} --bootstrap 4",
    "measure-choices": f"measure masked {_TEXTS} -k 0.25 --n-null 5 --ccr 2 --seed 3 --layers 1-2",
    "measure-matched": f"measure first {_SCORE} --null matched",
    "measure-analytic": f"measure first {_TEXTS} -k 4 --null analytic",
    "measure-centered": f"measure first {_SCORE} --readout centered",
    "measure-folded": f"measure first {_SCORE} --readout folded",
    "measure-embedding": f"measure first {_SCORE} --readout embedding",
    "measure-fisher": f"measure first {_SCORE} --readout fisher {_FISHER}",
    "measure-basis": f"measure first {_TEXTS} --n-null 5 --basis basis.npy",
    "measure-site": f"measure first {_SCORE} --site mlp",
    "diagnose": f"diagnose first {_SCORE}",
    "diagnose-masked": f"diagnose masked {_TEXTS} -k 4 --n-null 20",
    "compare": f"compare first second {_SCORE} --bootstrap 4",
    "compare-unpaired": f"compare first {_SCORE} --texts-b labelled.csv --bootstrap 4",
    "track": f"track run {_SCORE}",
    "ablate": f"ablate masked {_TEXTS} --layer 1 --components 2-3",
    "ablate-basis": f"ablate first {_TEXTS} --layer 1 --basis basis.npy",
    "spectral": f"spectral first {_TEXTS}",
    "lens": f"lens first {_SCORE}",
    "mantel": f"mantel first {_TEXTS} -k 4 --permutations 20",
    "probe": f"probe first --texts labelled.csv {_CONTEXTS} --labels label --folds 3",
    "rsa": f"rsa first second {_SCORE}",
    "intervene": f"intervene first {_TEXTS} -k 4",
    "intervene-displacement": f"intervene first {_SCORE} --experiment displacement",
}
_COMMANDS = "measure diagnose compare track ablate spectral lens mantel probe rsa intervene"
_OTHERS = ["reproduce", "rehearse", "cache", "cache list", "cache clear"]
_FORMATS = ["--format table --out out", "--format csv", "--format json", "--format latex"]
CASES = {name: [f"{line} {each}" for each in _FORMATS] for name, line in STUDIES.items()}
CASES["help"] = ["--help"]
CASES |= {
    f"help-{command.replace(' ', '-')}": [f"{command} --help"]
    for command in _COMMANDS.split() + _OTHERS
}


def lay_out(folder):
    """Copy the models and texts that the cases name into `folder`."""
    first, second = RELEASED / "0.1.0", RELEASED / "0.1.0-statistics-2"
    for name, step in (("first", 10), ("second", 20)):
        shutil.copytree(first / name, folder / name)
        shutil.copytree(first / name, folder / "run" / f"checkpoint-{step}")
    shutil.copytree(first / "first", folder / "masked")
    shutil.copy(second / "masked.safetensors", folder / "masked" / "model.safetensors")
    for file in (first / "texts.txt", second / "labelled.csv", second / "basis.npy"):
        shutil.copy(file, folder)
    return folder


def _steady(record):
    """Versions change, and the checksums of saved files follow their last digits."""
    if "versions" in record:
        record["versions"] = ""
    if "files" in record:
        record["files"] = sorted(record["files"])
    return record


def _tidy(text):
    """Without colours, boxes, versions and the order of JSON's keys."""
    text = re.sub(r"(nbdev )\d+\.\d+\.\d+", r"\1VERSION", text)
    with suppress(ValueError):
        data = json.loads(text, object_hook=_steady)
        return json.dumps(data, indent=1, sort_keys=True, ensure_ascii=False)
    text = re.sub(r"\x1b\[[\d;]*m|[─│╭╮╰╯┌┐└┘]", "", text)
    return "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")


def _transcript(main, line):
    out, error = io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", ["pga", *line.split()]),
        patch("os._exit", sys.exit),
        patch.object(logging.getLogger("pga_nbdev"), "handlers", [logging.StreamHandler(error)]),
        redirect_stdout(out),
        redirect_stderr(error),
    ):
        try:
            main()
        except SystemExit as leaving:
            status = leaving.code
    parts = [f"$ pga {line}", _tidy(out.getvalue()), f"[status {status}]", _tidy(error.getvalue())]
    for file in sorted(filter(Path.is_file, Path("out").rglob("*")), key=Path.as_posix):
        parts.append(f"[saved {file.as_posix()}]")
        if file.suffix in (".json", ".csv"):
            parts.append(_tidy(file.read_text("utf-8")))
    shutil.rmtree("out", ignore_errors=True)
    return "\n".join(filter(None, parts))


def play(main, name, folder):
    """The transcript of one case, run by the command line's `main` in a folder of `lay_out`."""
    settings = {"PGA_CACHE": str(folder / "cache"), "COLUMNS": "400"}
    with (
        chdir(folder),
        patch.dict(os.environ, settings),
        patch("typer.rich_utils.MAX_WIDTH", 400),
        patch.object(plt.Figure, "savefig"),  # slow, and only the files' names are compared
    ):
        return "\n\n".join(_transcript(main, line) for line in CASES[name]) + "\n"


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    from pga_nbdev.cli.commands import main

    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(CASES):
        sys.exit(f"Name the cases to record again, from: {' '.join(CASES)}")
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch))
        for name in sys.argv[1:]:
            (RECORDED / f"{name}.txt").write_text(play(main, name, Path(scratch)), "utf-8")
