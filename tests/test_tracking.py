"""Following a training run: saved checkpoints, the callback's track, and histories."""

import gc
import json
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import peft
import pytest
import torch
from helpers import FLAGS, SMALL, passages, save_model, tiny_model, tiny_tokenizer
from pandas.testing import assert_frame_equal
from stand_in_hub import stand_in_hub
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

import pga_nbdev as pga
from pga_nbdev.models import loading
from pga_nbdev.results import plots
from pga_nbdev.studies import track as tracking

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
        network = load(*arguments)
        loaded.append(weakref.ref(network.model))
        return network

    monkeypatch.setattr(loading, "_load", counting)
    assert not pga.track(run, cache=False, **SMALL).failed and len(loaded) >= 3


def test_a_stopped_run_goes_on_where_it_was(run, monkeypatch, passes):
    scored = []
    score = tracking.profile_of

    def interrupted(sample):
        scored.append(sample.states.origin.label)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(sample)

    monkeypatch.setattr(tracking, "profile_of", interrupted)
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


NAMES = {
    "step1k": 1000,
    "step1.5k": 1500,
    "Step2M": 2_000_000,
    "step1.001k": 1001,
    "step_1000": 1000,
    "step_10_000": 10_000,
    "global_step500": 500,
    "step1000-tokens4B": 1000,
    "stage2-step10k-tokens4.2B": 10_000,
    "checkpoint-epoch-3-step-500": 500,
    "iter_0000500": 500,
    "llama-7b-10k-steps": 10_000,
    "TinyLlama-1.1B-step-50K-105b": 50_000,
    "20k": 20_000,
    "step0": 0,
    "main": None,
    "step1.5": None,
    "step1k5": None,
    "step2million": None,
    "step100-to-step200": None,
}


def test_a_name_gives_its_step_or_none():
    assert {name: tracking.step_in(name) for name in NAMES} == NAMES
    listed = tracking.checkpoints_of("lab/tiny", "main=143k epoch=2-step=500 best-checkpoint=7")[0]
    assert listed == {
        7: "lab/tiny@best-checkpoint",
        500: "lab/tiny@epoch=2-step=500",
        143_000: "lab/tiny@main",
    }


def test_no_checkpoint_folder_is_passed_over_in_silence(run):
    (run / "checkpoint-5").rename(run / "step1k")
    (run / "checkpoint-20").rename(run / "mine-step0.5k-tokens4B")
    others = ["best", "checkpoint-100-merged", "checkpoint-final", "epoch-3", "tmp-checkpoint-200"]
    for name in others:
        shutil.copytree(run / "checkpoint-100", run / name)
    (run / "eval_step100").mkdir()
    found = pga.track(run, **SMALL)
    assert found.table.step.unique().tolist() == [100, 500, 1000] and not found.failed
    assert f": {', '.join(others)}. " in found.notes[0]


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


DATA = [{"input_ids": ids, "labels": ids} for ids in np.arange(192).reshape(16, 12).tolist()]


def trained(folder, callbacks, model=None, optimizer=None, **arguments):
    """Two steps an epoch."""
    arguments = TrainingArguments(folder, learning_rate=0.01, use_cpu=True, **arguments)
    data = {"train_dataset": DATA, "eval_dataset": DATA, "processing_class": tiny_tokenizer()}
    more = {"callbacks": callbacks, "optimizers": (optimizer, None)}
    trainer = Trainer(model or tiny_model(), arguments, **data, **more)
    trainer.train()
    return trainer


@pytest.mark.parametrize(
    ("event", "strategy"),
    [
        ("on_step_end", "steps"),
        ("on_evaluate", "steps"),
        ("on_save", "epoch"),
        ("on_epoch_end", "epoch"),
    ],
)
def test_the_last_step_is_scored_however_training_ends(event, strategy, tmp_path):
    def stop(self, args, state, control, **_):
        control.should_training_stop = state.global_step >= 4

    callback = pga.PGACallback(every=50, **SMALL)
    stopper = type("Stopper", (TrainerCallback,), {event: stop})()
    when = {"eval_strategy": strategy, "save_strategy": strategy, "eval_steps": 2, "save_steps": 2}
    worst = {"metric_for_best_model": "loss", "greater_is_better": True}
    trainer = trained(
        tmp_path, [callback, stopper], max_steps=20, load_best_model_at_end=True, **when, **worst
    )
    trainer.evaluate()
    assert trainer.state.best_global_step == 2
    assert [entry["step"] for entry in callback.history] == [0, 4]
    last = pga.measure(tmp_path / "checkpoint-4", **SMALL).table.z
    assert np.allclose(callback.track.table.query("step == 4").z, last, atol=0.01)


class Averaging(torch.optim.SGD):
    """Swaps its weights as the schedule-free optimisers do: by a step that rounds."""

    def _swap(self, training, factor):
        for group in self.param_groups:
            if group.get("train_mode", True) != training:
                for weight in group["params"]:
                    weight.data.mul_(factor if weight.ndim == 2 else 1 / factor)
            group["train_mode"] = training

    def eval(self):
        self._swap(False, 1.7)

    def train(self):
        self._swap(True, 1 / 1.7)


def test_a_schedule_free_run_is_scored_at_its_evaluation_weights_and_is_unchanged(tmp_path):
    def run(*callbacks):
        model = tiny_model()
        optimizer = Averaging(model.parameters(), lr=0.01)
        trained(tmp_path, list(callbacks), model, optimizer, max_steps=2, save_strategy="no")
        return model, optimizer

    callback = pga.PGACallback(every=1, **SMALL)
    (plain, _), (watched, optimizer) = run(), run(callback)
    assert all(map(torch.equal, plain.parameters(), watched.parameters()))
    assert optimizer.param_groups[0]["train_mode"]
    logged = callback.track.table.query("step == 2").z
    options = SMALL | {"tokenizer": tiny_tokenizer()}
    assert not np.allclose(logged, pga.measure(watched, **options).table.z, atol=0.01)
    optimizer.eval()
    assert np.allclose(logged, pga.measure(watched, **options).table.z, atol=0.01)


def test_intervals_are_logged_and_kept_when_asked_for(tmp_path):
    model, options = tiny_model(), SMALL | {"tokenizer": tiny_tokenizer(), "bootstrap": 4}
    wanted = pga.measure(model, **options).table
    logs = pga.monitor(model, **options)
    assert [logs[f"pga/z_low_layer_{layer}"] for layer in range(4)] == wanted.z_low.tolist()
    callback = pga.PGACallback(**options)
    trained(tmp_path, [callback], model, max_steps=1, save_strategy="no")
    assert np.allclose(callback.track.table.query("step == 0").z_high, wanted.z_high, atol=0.01)


def test_a_history_is_drawn_without_torch():
    code = f"import sys, pga_nbdev as p; p.plot_history([{EARLY}]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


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
    monkeypatch.setattr(plots, "draw_heat_map", lambda grid, ax, **_: drawn.append(grid))
    pga.plot_history(HISTORIES[kind], ax=object())
    assert drawn[0].index.tolist() == [10, 0] and drawn[0].to_numpy().tolist() == [[2, 4], [1, 3]]


@pytest.mark.parametrize("history", [[], [{"loss": 1.0}], [EARLY, {"step": 2, **LATE}], EARLY])
def test_what_is_no_history_is_refused(history):
    with pytest.raises(pga.PGAError):
        pga.plot_history(history)


def test_the_change_from_the_first_step_is_drawn():
    table = pd.DataFrame({"step": [5, 5, 5, 9, 9], "layer": [0, 1, 2, 0, 2]})
    table = table.assign(z=[10.0, 20, 30, 9, 34], z_robust=[1.0, 2, 3, 1.5, 1])
    cells, dots = pga.Track(table).plot(change=True).collections
    np.testing.assert_array_equal(cells.get_array().filled(np.nan), [[0, 4], [0, np.nan], [0, -1]])
    assert dots.get_array().tolist() == [0, 0, 0, 0.5, -2]
    assert cells.get_clim() == dots.get_clim() == (-4, 4)


def test_an_adapters_run_starts_from_its_base(tmp_path):
    save_model(base := tmp_path / "base")
    settings = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings)
    adapted.save_pretrained(tmp_path / "run" / "checkpoint-10")
    found = pga.track(tmp_path / "run", **SMALL)
    z = found.table.groupby("step").z.apply(list)
    assert list(z.index) == [0, 10] and z[0] == pga.measure(base, **SMALL).table.z.tolist() != z[10]
    assert f"Step 0 is {base}" in found.notes[0]
    adapted.save_pretrained(tmp_path / "run" / "checkpoint-0")
    assert pga.track(tmp_path / "run", **SMALL).table.query("step == 0").z.tolist() == z[10]


def test_intervals_are_printed_under_their_scores(run):
    found = pga.track(run, revisions="checkpoint-5", bootstrap=10, **SMALL)
    rows = [line.split() for line in str(found).splitlines() if " z" in line[:18]]
    printed = {row[1]: row[2:] for row in rows if row[0] == "5"}
    assert list(printed)[:4] == ["z", "z_low", "z_high", "z_robust"] and len(printed) == 6
    assert printed["z_high"] == [f"{z:+z.1f}" for z in found.table.z_high]
