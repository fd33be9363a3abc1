"""The command line, and the hub behind it."""

import inspect
import io
import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, SMALL, save_model
from stand_in_hub import stand_in_hub

import pga_nbdev as pga
from pga_nbdev.cli.flags import SHARED
from pga_nbdev.core.options import Options


def test_every_format_gives_pythons_numbers(pga_command, folder, tmp_path):
    wanted = pga.measure(folder, **SMALL)
    assert pga_command("measure", folder, *FLAGS, "--out", tmp_path / "run")[:2] == (
        0,
        f"{wanted!r}\n",
    )
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        "layers.csv",
        "null.csv",
        "profile.pdf",
        "profile.png",
        "run.json",
    ]
    assert np.allclose(
        pd.read_csv(io.StringIO(pga_command("measure", folder, *FLAGS, "--format", "csv")[1])),
        wanted.table,
    )
    assert (
        json.loads(pga_command("measure", folder, *FLAGS, "--format", "json")[1])
        == wanted.to_dict()
    )


def test_python_and_the_command_line_share_their_defaults():
    arguments = inspect.signature(pga.measure).parameters
    for field in (field for field in fields(Options) if field.name not in ("n", "k", "cache")):
        assert SHARED[field.name][1] == arguments[field.name].default == field.default


def test_help_lists_every_analysis_without_loading_one():
    code = """
import sys
from pga_nbdev.cli.commands import app
app(["--help"], standalone_mode=False)
assert "numpy" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "mantel" in done.stdout and "A Mantel test" in done.stdout


def test_an_analysis_has_its_own_flags_and_shows_only_those_that_bear_on_it(pga_command):
    mantel, ablate = (pga_command(name, "--help")[1] for name in ("mantel", "ablate"))
    assert "--permutations" in mantel and "--ccr" in mantel and "--bootstrap" not in mantel
    assert "--components" in ablate and "--basis" in ablate and "--ccr" not in ablate


def test_several_models_and_a_basis(pga_command, folder, other_folder, tmp_path):
    np.save(tmp_path / "basis.npy", np.eye(32)[:, :6])
    options = [
        "--basis",
        tmp_path / "basis.npy",
        "--layers",
        "0,2-3",
        "--format",
        "csv",
        "--out",
        tmp_path / "run",
    ]
    table = pd.read_csv(
        io.StringIO(pga_command("measure", folder, other_folder, *FLAGS, *options)[1])
    )
    assert table.layer.tolist() == [0, 2, 3] * 2 and table.model.nunique() == 2
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        "other",
        "profile.pdf",
        "profile.png",
        "tiny",
    ]
    assert np.allclose(pga.load(tmp_path / "run" / "other").table.z, table.z[3:])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--texts", "missing.csv"], "no file or folder"),
        (["-n", "20001"], "above the limit"),
        (["--precision", "half"], "float32, mixed, bfloat16"),
        (["--device", "cuda:99"], "no GPU"),
        (["--basis", __file__], "Cannot read the basis"),
        (["--out", __file__], "Cannot write"),
        (["--position", "middle"], "last, random, mean or"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(pga_command, folder, arguments, cause):
    status, out, err = pga_command("measure", folder, *FLAGS, *arguments)
    assert (status, out) == (2, "") and cause in err and len(err.splitlines()) == 1


def test_cache_list_and_clear(pga_command, folder, other_folder, cache):
    assert pga_command("measure", folder, *FLAGS, "--no-cache")[0] == 0 and not cache.exists()
    pga_command("measure", folder, other_folder, *FLAGS)
    (cache / "v1" / "notes.txt").write_text("not ours")
    assert pga_command("cache", "list")[1].count(" float32") == 2
    assert pga_command("cache", "clear", "misspelt")[0] == 2
    pga_command("cache", "clear", folder)
    assert (
        str(other_folder) in (listed := pga_command("cache", "list")[1])
        and str(folder) not in listed
    )
    pga_command("cache", "clear")
    assert [path.name for path in (cache / "v1").iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_hub_revisions_and_refusals(tmp_path):
    for seed, revision in enumerate(("main", "step1")):
        save_model(tmp_path / "hub" / "lab" / "tiny" / revision, seed=seed)
    code = f"""
import json, pga_nbdev as pga, huggingface_hub
def outcome(model, **more):
    try:
        return pga.measure(model, **{SMALL} | more).run["fingerprint"]
    except pga.PGAError as error:
        return str(error)
found = [outcome("lab/tiny@step1", k=99), outcome("lab/tiny")]
found += [outcome("lab/gated"), outcome("lab/tinny"), outcome("lab/tiny@step2"), ""]
found += [outcome("lab/tiny@step1"), outcome("lab/tiny", revision="step1")]
huggingface_hub.constants.HF_HUB_OFFLINE = True
print(json.dumps([*found, outcome("lab/tiny"), outcome("lab/other")]))
"""
    with stand_in_hub(tmp_path / "hub") as hub:
        done = subprocess.run(
            [sys.executable, "-c", code], env=hub.env, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    large_k, main, gated, misspelt, unknown, _, step1, by_option, offline, absent = json.loads(
        done.stdout
    )
    local = pga.measure(tmp_path / "hub" / "lab" / "tiny" / "step1", **SMALL).run["fingerprint"]
    assert (
        offline == main != step1 == by_option == local
        and hub.fetched.count("model.safetensors") == 2
    )
    assert "k must be" in large_k and "is gated" in gated and "spelling" in misspelt
    assert "no revision 'step2'" in unknown and "HF_HUB_OFFLINE" in absent
