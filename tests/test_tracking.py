"""Following a training run: saved checkpoints, the callback's track, and histories."""

import gc
import json
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, SMALL, passages, save_model, tiny_model, tiny_tokenizer
from pandas.testing import assert_frame_equal
from stand_in_hub import stand_in_hub
from transformers import Trainer, TrainingArguments

import pga_nbdev as pga
from pga_nbdev.models import loading
from pga_nbdev.results import plots
from pga_nbdev.studies import track as _tracking

STEPS = [5, 20, 100]


@pytest.fixture
def run(tmp_path):
    """As a Trainer leaves it: the tokenizer is only in the folder above the checkpoints."""
    for step in STEPS:
        tiny_model(seed=step).save_pretrained(tmp_path / "run" / f"checkpoint-{step}")
    tiny_tokenizer().save_pretrained(tmp_path / "run")
    (tmp_path / "run" / "logs").mkdir()
    return tmp_path / "run"


def test_steps_come_in_order_with_the_rows_of_measure(run, tmp_path):
    found = pga.track(run, iter(passages(40)), **SMALL)
    assert found.table.step.unique().tolist() == STEPS and not found.failed
    for step, rows in found.table.groupby("step"):
        alone = pga.measure(run / f"checkpoint-{step}", tokenizer=run, **SMALL)
        assert_frame_equal(rows.drop(columns="step").reset_index(drop=True), alone.table)
    assert "at 3 training steps from 5 to 100" in found.method() and "$100$ &" in found.to_latex()
    loaded = pga.Track.load(found.save(tmp_path / "out"))
    assert loaded.table.equals(found.table) and loaded.run == found.run
    (tmp_path / "out" / "track.csv").write_text("step,layer,z\n")
    with pytest.raises(pga.PGAError, match="has changed"):
        pga.Track.load(tmp_path / "out")


def test_one_model_is_in_memory_at_a_time(run, monkeypatch):
    loaded = []
    load = loading._load

    def counting(*arguments):
        gc.collect()
        assert not any(model() for model in loaded)
        adapter = load(*arguments)
        loaded.append(weakref.ref(adapter.model))
        return adapter

    monkeypatch.setattr(loading, "_load", counting)
    assert not pga.track(run, cache=False, **SMALL).failed and len(loaded) >= 3


def test_a_stopped_run_goes_on_where_it_was(run, monkeypatch, passes):
    scored = []
    score = _tracking.score_states

    def interrupted(states, *more):
        scored.append(states.subject.label)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(states, *more)

    monkeypatch.setattr(_tracking, "score_states", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pga.track(run, **SMALL)
    found = pga.track(run, **SMALL)
    assert scored[3:] == [str(run / "checkpoint-100")] and len(passes) == 3 * 40
    assert not np.allclose(pga.track(run, ccr=0, **SMALL).table.z, found.table.z)


def test_failures_and_twins_are_reported(pga_command, run, tmp_path):
    (run / "checkpoint-5" / "model.safetensors").write_bytes(b"cut")
    shutil.copytree(run / "checkpoint-100", twin := run / "checkpoint-300")
    (twin / "config.json").write_text((twin / "config.json").read_text() + "\n")
    tiny_tokenizer().save_pretrained(run / "checkpoint-20")
    save_model(run / "checkpoint-400", vocab=300)
    status, out, _ = pga_command("track", run, *FLAGS, "--out", tmp_path / "out")
    found = pga.Track.load(tmp_path / "out")
    assert status == 1 and out == f"{found!r}\n" and (tmp_path / "out" / "track.png").exists()
    assert found.table.step.unique().tolist() == [20, 100, 300] and list(found.failed) == [5, 400]
    assert "Step 5 failed" in out and "another vocabulary" in found.failed[400]
    assert f"checkpoint-100 and {twin} have the same weights" in out
    assert out.count("same weights") == 1


def test_revisions_may_be_listed_in_any_way(pga_command, run):
    (run / "checkpoint-100").rename(run / "final")
    for listed in (["final=99,checkpoint-5"], ["final=99", "checkpoint-5"]):
        status, out, _ = pga_command(
            "track", run, "--revisions", *listed, *FLAGS, "--format", "json"
        )
        assert status == 0 and [each["step"] for each in json.loads(out)["checkpoints"]] == [5, 99]


def test_mistakes_stop_the_run_before_any_pass(pga_command, run, passes):
    for arguments, cause in [
        ([run / "logs"], "holds no checkpoint"),
        ([run / "absent"], "--revisions"),
        ([run, run], "takes one run"),
        ([run, "--revisions", "logs"], "logs=1000"),
        ([run, "--revisions", "step7"], "no sub-folder"),
        ([run, "--revisions", "logs=5,checkpoint-5"], "both step 5"),
        ([run, "--texts", "missing.csv"], "no file or folder"),
        ([run, "--layers", "9"], "no layer 9"),
    ]:
        status, out, error = pga_command("track", *arguments, *FLAGS)
        assert (status, out, passes) == (2, "", []) and cause in error


@pytest.mark.slow
def test_a_hub_models_revisions(tmp_path):
    for revision, seed in {"main": 1, "step512": 0, "step1000": 1}.items():
        save_model(tmp_path / "hub" / "lab" / "tiny" / revision, seed=seed)
    code = (
        "import json, pga_nbdev as pga\n"
        f"found = pga.track('lab/tiny', revisions='step1000 step512 step2 main=2000', **{SMALL})\n"
        "print(json.dumps([found.summary().step.tolist(), found.notes]))"
    )
    with stand_in_hub(tmp_path / "hub") as hub:
        done = subprocess.run([sys.executable, "-c", code], env=hub.env, capture_output=True)
    steps, notes = json.loads(done.stdout)
    assert steps == [512, 1000, 2000] and "no revision 'step2'" in notes[0]
    assert "lab/tiny@step1000 and lab/tiny@main have the same weights." in notes


def test_the_callback_gives_the_track_of_its_own_checkpoints_and_resumes(tmp_path):
    data = [{"input_ids": ids, "labels": ids} for ids in np.arange(192).reshape(16, 12).tolist()]

    def train(steps, resume):
        callback = pga.PGACallback(every=2, **SMALL)
        arguments = TrainingArguments(
            tmp_path, max_steps=steps, save_steps=2, learning_rate=0.01, use_cpu=True
        )
        more = {"processing_class": tiny_tokenizer(), "callbacks": [callback]}
        Trainer(tiny_model(), arguments, train_dataset=data, **more).train(resume)
        return callback

    first = train(2, resume=False)
    resumed = train(4, resume=True)
    saved = pga.track(tmp_path, **SMALL).table
    assert isinstance(first.track, pga.Track) and isinstance(first.history, list)
    assert np.allclose(first.track.table.query("step == 2"), saved.query("step == 2"), atol=0.05)
    assert resumed.track.summary().step.tolist() == [0, 2, 4]
    assert np.allclose(resumed.track.table.query("step > 0").z, saved.z, atol=0.05)
    assert pga.Track.load(resumed.track.save(tmp_path / "out")).table.equals(resumed.track.table)


EARLY = {"pga/z_layer_0": 1.0, "pga/z_layer_10": 2.0, "pga/min_z": 1.0}
LATE = {"pga/z_layer_0": 3.0, "pga/z_layer_10": 4.0, "pga/min_z": 3.0}
LOGGED = [{"step": 1, **EARLY}, {"step": 1, "loss": 2.0}, {"step": 20, **LATE}]
HISTORIES = {
    "with no steps": [EARLY, LATE],
    "among other entries": LOGGED,
    "an iterator": iter(LOGGED),
    "a data frame": pd.DataFrame(LOGGED),
    "out of order": LOGGED[::-1],
    "with a repeated step": [{"step": 1, **LATE}, *LOGGED],
    "with no minimum": [{k: v for k, v in entry.items() if "min" not in k} for entry in LOGGED],
    "with prefixes": [
        {"train/" + key.replace("step", "global_step"): value for key, value in entry.items()}
        for entry in LOGGED
    ],
}


@pytest.mark.parametrize("kind", HISTORIES)
def test_every_valid_history_is_drawn_alike(kind, monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "draw_heat_map", lambda grid, ax: drawn.append(grid))
    pga.plot_history(HISTORIES[kind], ax=object())
    assert drawn[0].index.tolist() == [10, 0] and drawn[0].to_numpy().tolist() == [[2, 4], [1, 3]]


@pytest.mark.parametrize("history", [[], [{"loss": 1.0}], [EARLY, {"step": 2, **LATE}], EARLY])
def test_what_is_no_history_is_refused(history):
    with pytest.raises(pga.PGAError):
        pga.plot_history(history)
