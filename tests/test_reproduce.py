"""The runner, its ledger and its executors. `.ci/run` runs every notebook under the ci profile."""

import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, run_pga, save_model
from stand_in_hub import stand_in_hub

from pga_nbdev import PGAError
from pga_nbdev.analyses.spectral import METRICS
from pga_nbdev.paper.dynamics import DYNAMICS, by_step
from pga_nbdev.paper.scale import PROFILES
from pga_nbdev.paper.spectral import correlations
from pga_nbdev.reproduction import plan, runner
from pga_nbdev.reproduction.claims import judge, published
from pga_nbdev.reproduction.executors import run_notebook, run_round
from pga_nbdev.reproduction.jobs import Job, labelled_texts
from pga_nbdev.reproduction.settings import Settings

TINY = "[tiny]\ntexts = builtin\nn = 30\nmin_tokens = 12\nmax_tokens = 12\nk = 4\nn_null = 5\n"


def settings_file(tmp_path, text):
    (tmp_path / "mine.ini").write_text(TINY + text)
    return tmp_path / "mine.ini"


def test_finished_rows_are_skipped_even_with_an_empty_cache(
    folder, other_folder, tmp_path, cache, passes
):
    file = settings_file(tmp_path, f"models = {folder} {other_folder}")
    PROFILES.update(Settings.load("tiny", file, models=[str(other_folder)]), tmp_path)
    shutil.rmtree(cache)
    passes.clear()
    PROFILES.update(settings := Settings.load("tiny", file), tmp_path)
    assert 0 < len(passes) <= 30 and PROFILES.read(tmp_path).model.unique().tolist() == [
        str(folder),
        str(other_folder),
    ]
    assert PROFILES.needs(settings, tmp_path) == []
    for change in ({"n": "20"}, {"precision": "mixed"}, {"seed": "1"}, {"texts": __file__}):
        assert len(PROFILES.needs(Settings.load("tiny", file, change), tmp_path)) == 2


def test_checkpoints_in_folders_and_equal_weights(tmp_path, caplog):
    for step, seed in ((5, 0), (20, 1), (100, 1)):
        save_model(tmp_path / "run" / f"checkpoint-{step}", seed=seed)
    text = f"dynamics.models = {tmp_path / 'run'}\n"
    text += "dynamics.checkpoints = checkpoint-100 checkpoint-5 checkpoint-20"
    DYNAMICS.update(Settings.load("tiny", settings_file(tmp_path, text)), tmp_path)
    loss = by_step(DYNAMICS.read(tmp_path)).groupby("step", sort=False).loss.first()
    assert loss.index.tolist() == [5, 20, 100] and loss[5] != loss[20] == loss[100]
    assert re.search("same weights: .*checkpoint-100, .*checkpoint-20", caplog.text)


@pytest.mark.slow
def test_hub_checkpoints_and_a_gated_model(tmp_path):
    for step in (0, 8):
        save_model(tmp_path / "hub" / "lab" / "tiny" / f"step{step}", seed=step)
    file = settings_file(
        tmp_path, "dynamics.models = lab/tiny lab/gated\ndynamics.checkpoints = step0 step8"
    )
    with stand_in_hub(tmp_path / "hub") as hub:
        done = run_pga(
            "reproduce",
            "--settings",
            file,
            "--profile",
            "tiny",
            "--only",
            "dynamics",
            env=hub.env,
            cwd=tmp_path,
        )
    assert done.returncode == 0 and "lab/gated@step8: not run" in done.stdout, done.stderr
    table = pd.read_csv(tmp_path / "runs" / "tiny" / "table4.csv")
    ours, gated = table[table.status == "ok"], table[table.model.str.contains("gated")]
    assert (
        ours.model.tolist() == ["lab/tiny"] * 2
        and ours.step.tolist() == [0, 8]
        and ours.loss.nunique() == 2
    )
    assert (
        len(gated) == 2
        and gated.status.str.contains("not run: .*gated").all()
        and gated.min_z.isna().all()
    )


def test_the_papers_plan_holds_every_model_and_checkpoint_of_its_tables(tmp_path):
    result = run_pga(
        "reproduce",
        "--profile",
        "paper",
        "--dry-run",
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    planned = {tuple(line.split()[:2]) for line in result.stdout.splitlines()}
    wanted = {
        (model, f"step{claim.where.split()[-1]}" if claim.where.startswith("step") else "main")
        for claim in published().query("model != 'synthetic' and source != 'width'").itertuples()
        for model in claim.model.replace("+", " ").split()
    }
    assert (
        result.returncode == 0
        and len(wanted) == 11 + 3 * 8
        and wanted <= planned
        and not (tmp_path / "runs").exists()
    )


def test_a_failing_notebook_is_named_and_the_others_run(pga_command, tmp_path, monkeypatch, caplog):
    header = next(
        c
        for c in nbformat.read(ROOT / "nbs/paper/71_scale.ipynb", 4).cells
        if c.metadata.get("tags")
    )
    kernel = {"kernelspec": {"name": "python3", "display_name": "python3", "language": "python"}}
    for name, code in {
        "70_a": "1 / 0",
        "71_b": "raise SystemExit(0)",
        "72_c": "open(f'{out}/done', 'w').close()",
    }.items():
        cells = [header, nbformat.v4.new_code_cell(code)]
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / f"{name}.ipynb"
        )
    monkeypatch.setattr(plan, "project_file", lambda _: tmp_path)
    monkeypatch.setattr(plan, "import_module", lambda _: SimpleNamespace(EXPERIMENTS=[]))
    assert pga_command("reproduce", "--profile", "ci", "--out", tmp_path / "out")[0] == 1
    assert (
        "70_a.ipynb failed in cell [3], `1 / 0`" in caplog.text
        and "71_b.ipynb stopped early" in caplog.text
    )
    assert (tmp_path / "out" / "done").exists() and (
        tmp_path / "out" / "notebooks" / "70_a.ipynb"
    ).exists()


@pytest.mark.slow
def test_a_notebook_with_no_rows_says_not_run(tmp_path):
    for name in ("75_probes", "73_dynamics"):
        parameters = {"out": str(tmp_path), "profile": {"profile": "ci", "models": ["synthetic"]}}
        assert (
            run_notebook(ROOT / f"nbs/paper/{name}.ipynb", tmp_path / "done.ipynb", parameters)
            is None
        )
    assert pd.read_csv(tmp_path / "table3.csv").status.str.startswith("not run").all()


@pytest.mark.slow
def test_the_local_executor_gives_inlines_rows(folder, tmp_path):
    file = settings_file(tmp_path, f"models = {folder}")
    assert (
        runner.reproduce("tiny", file, only=["question"], out=tmp_path / "local", executor="local")
        == []
    )
    shutil.rmtree(os.environ["PGA_CACHE"])
    PROFILES.update(Settings.load("tiny", file), tmp_path / "inline")
    assert PROFILES.read(tmp_path / "local").equals(PROFILES.read(tmp_path / "inline"))


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(os.name == "nt", reason="submitit needs POSIX")
@pytest.mark.slow
def test_a_killed_job_is_run_again_and_a_failing_one_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    steps = {"killed": partial(die_once, tmp_path / "died"), "broken": partial(int, "x")}
    (problem,) = run_round(steps, "local", Settings.load("ci"), tmp_path / "jobs")
    assert (tmp_path / "died").exists() and problem.startswith("broken failed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nulls = 3", "unknown setting 'nulls'"),
        ("extends = tiny", "extends itself"),
        ("seed = 1,000", "one whole number"),
    ],
)
def test_a_mistake_in_the_settings(tmp_path, text, cause):
    with pytest.raises(PGAError, match=cause):
        _ = Job(Settings.load("tiny", settings_file(tmp_path, text)), "main", "any").options


def test_ag_news_is_read_as_utf8_and_never_guessed(tmp_path):
    (file := tmp_path / "news.csv").write_text("1,Café,Open.\n2,Cup,Won.\n", "utf-8-sig")
    assert labelled_texts(str(file), 2, classes=2) == (["Café Open.", "Cup Won."], ["1", "2"])
    file.write_text("1,Café,Open.\n2,Cup,Won.\n", "cp1252")
    with pytest.raises(PGAError, match=r"news.csv is not UTF-8. Save it as UTF-8, and run again"):
        labelled_texts(str(file), 2, classes=2)


def test_a_claims_status_is_computed():
    claim = next(
        published().query("source == 'table7' and column == 'z' and paper == -12.8").itertuples()
    )
    row = {
        "model": [claim.model],
        "layer": 8,
        "n": 200,
        "max_tokens": 512,
        "precision": "float32",
        "texts": "web",
        "status": "ok",
    }

    def status(**changes):
        return judge(claim, pd.DataFrame(row | {"z": -12} | changes))["status"]

    assert [status(), status(z=-5), status(model=["gpt2"])] == ["reproduced", "differs", "not run"]
    assert status(texts="builtin (model-generated)") == "not comparable"
    assert "n = 200" in judge(claim, pd.DataFrame(row | {"z": -12}))["note"]


def test_another_family_does_not_change_what_is_consistent_across_the_pythias():
    values = {"pythia-a": [1, 2, 3, 4], "pythia-b": [1, 2, 4, 3], "phi": [4, 3, 2, 1]}
    rows = pd.DataFrame(
        {"model": model, "tied": 0, "stage": "after", "z": z} | dict.fromkeys(METRICS, value)
        for model in values
        for z, value in enumerate(values[model])
    )
    found = correlations(rows).groupby("model").consistent.max()
    assert found[["pythia-a", "pythia-b"]].tolist() == pytest.approx([0.8, 0.8]) and pd.isna(
        found["phi"]
    )
