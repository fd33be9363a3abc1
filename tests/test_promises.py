"""Released names, arguments and flags keep working, and what a release saved keeps opening."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import surface
from helpers import ROOT

import pga_nbdev as pga
from pga_nbdev.core._aliases import RENAMED
from pga_nbdev.core.errors import ModelUnavailable
from pga_nbdev.reproduction.settings import Settings
from pga_nbdev.models.model import Model
from pga_nbdev.models.cache import list_cache
from pga_nbdev.paper import scale

RELEASE = ROOT / "tests" / "released" / "0.1.0"
RELEASED = json.loads((RELEASE / "surface.json").read_text("utf-8"))
OPTIONS = {"texts": "texts.txt", "n": 24, "min_tokens": 12, "max_tokens": 12, "k": 4, "n_null": 5}


def breaks(old, new):
    """How a call with the `old` arguments could fail or change its meaning under the `new`."""

    def parsed(arguments):
        return {
            argument.lstrip("*").partition("=")[0]: argument.lstrip("*") for argument in arguments
        }

    def positional(arguments):
        return list(parsed(argument for argument in arguments if not argument.startswith("*")))

    before = parsed(old)
    after = parsed(new)
    found = [f"{name} is gone" for name in before if name not in after]
    found += [
        f"{before[name]} became {now}"
        for name, now in after.items()
        if before.get(name, name) not in (name, now)
    ]
    optional = parsed(
        argument for argument in new if "=" in argument or argument.startswith(("**", "..."))
    )
    found += [
        f"{name} is new and required"
        for name in after
        if name not in before and name not in optional
    ]
    return found + ["the order changed"] * (
        positional(new)[: len(positional(old))] != positional(old)
    )


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (["a", "b=1", "*c=2"], False),
        (["a=0", "b=1", "c=2", "*d=3", "**more"], False),
        (["a", "b=1"], True),
        (["a", "b", "*c=2"], True),
        (["a", "b=5", "*c=2"], True),
        (["a", "*b=1", "*c=2"], True),
        (["a", "d=0", "b=1", "*c=2"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert bool(breaks(["a", "b=1", "*c=2"], new)) == broken


def resolve(name):
    """A name may have become an alias, so it is looked up as a user would."""
    module, _, path = name.partition(":")
    owner, _, member = path.partition(".")
    thing = getattr(import_module(module), owner)
    if member and not hasattr(thing, member):
        return thing.__dataclass_fields__[member]
    return getattr(thing, member) if member else thing


def test_every_released_name_argument_and_flag_remains():
    commands = surface.commands()
    broken = {}
    for name, old in RELEASED.items():
        try:
            new = surface.arguments(resolve(name)) if ":" in name else commands[name]
        except (ImportError, AttributeError, KeyError):
            broken[name] = ["it is gone"]
            continue
        if old is not None and (found := breaks(old, new or [])):
            broken[name] = found
    assert len(RELEASED) == 625 and broken == {}


def test_no_new_name_is_public_outside_all():
    """A class in `__all__` may gain members. A new field is an argument, checked above."""
    promised = tuple(f"{getattr(pga, name).__module__}:{name}." for name in pga.__all__)
    new = [
        name
        for name in surface.names()
        if name not in RELEASED and not name.startswith(("pga_nbdev:", *promised))
    ]

    def is_field(name):
        owner, _, member = name.rpartition(".")
        return owner in RELEASED and member in getattr(resolve(owner), "__dataclass_fields__", ())

    renamed = [f"{home}:{name}" for home, names in RENAMED.items() for name in names.values()]
    assert [
        name for name in new if not is_field(name) and not name.startswith(tuple(renamed))
    ] == []


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A copy of what the release wrote, as working folder and cache. No model may be loaded."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    monkeypatch.setenv("PGA_CACHE", str(tmp_path / "release" / "cache"))
    monkeypatch.setattr(Model, "running", lambda _: pytest.fail("the model was loaded"))


@pytest.mark.parametrize(
    "run", ["bootstrap", "diagnose", "several/first", "several/second", "compare/a", "compare/b"]
)
def test_a_released_run_opens_whole(run, tmp_path):
    folder = RELEASE / "runs" / run
    profile = pga.load(folder)
    pd.testing.assert_frame_equal(profile.table, pd.read_csv(folder / "layers.csv"))
    assert np.allclose(profile.null, pd.read_csv(folder / "null.csv").drop(columns="layer"))
    stored = json.loads((folder / "run.json").read_text("utf-8"))
    assert set(stored.pop("notes")) <= set(profile.notes)
    assert stored.items() <= ({"format_version": 1} | profile.run).items()
    assert "n = 24" in repr(profile) and len(profile.to_dict()["layers"]) == 3
    again = pga.load(profile.save(tmp_path / "again"))
    assert again.table.equals(profile.table) and again.run == profile.run


def test_the_released_cache_serves_every_study(release, monkeypatch):
    assert {"first", "second"} <= {Path(name).name for name in list_cache().model}
    saved = pga.load("runs/bootstrap")
    again = pga.measure("first", **OPTIONS, bootstrap=4)
    assert np.allclose(again.table[["rho", "z"]], saved.table[["rho", "z"]], atol=1e-3)
    assert all(again.run[key] == saved.run[key] for key in ("fingerprint", "text_hash"))
    compared = pga.compare("first", "second", **OPTIONS, bootstrap=4)
    assert np.allclose(
        compared.table.delta_z, pd.read_csv("runs/compare/comparison.csv").delta_z, atol=1e-3
    )

    def out_of_reach(_):
        raise ModelUnavailable("Cannot get the weights.")

    # The Fisher control needs the model. Without it, all that the release gave is still there.
    monkeypatch.setattr(Model, "running", out_of_reach)
    diagnosis = pga.diagnose("first", **OPTIONS)
    behaviour = pd.read_csv("runs/diagnose/behaviour.csv")
    assert np.allclose(diagnosis.behaviour[behaviour.columns], behaviour, atol=1e-4)
    assert list(diagnosis.left_out) == ["k = 50", "k = 100", "k = 200", "fisher readout"]  # d = 16


def test_released_rows_open_whole_and_stay_finished(release):
    shutil.rmtree("cache")
    for analysis in (
        analysis for analysis in scale.ANALYSES if analysis.name in ("profiles", "corrections")
    ):
        written = pd.read_csv(analysis.path(Path("reproduce")))
        assert (
            np.array_equal(analysis.read(Path("reproduce")).z, written.z)
            and written.model.nunique() == 2
        )
        assert analysis.unfinished(Settings.load("tiny", "settings.ini"), Path("reproduce")) == []
