"""The paper profile from end to end, with its real jobs, revisions, sources and notebooks.

Tiny random models of the same families are served under the paper's names, by a hub that falters.
Only the sizes are changed, and the results are thrown away.
"""

import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import pandas as pd
import psutil
import pytest
from helpers import PGA, passages, run_pga, save_model
from stand_in_hub import serve_texts, stand_in_hub

from pga_nbdev.reproduction import plan
from pga_nbdev.reproduction.jobs import labelled_texts
from pga_nbdev.reproduction.settings import Settings

FAMILIES = {"pythia": "gpt_neox", "phi": "phi", "OLMo": "olmo", "gemma": "gemma2"}
SIZES = """
[small]
extends = paper
n = 40
min_tokens = 12
max_tokens = 12
k = 4
n_null = 5
probe.n = 40
probe.max_tokens = 64
content.n = 12
content.permutations = 20
mantel.permutations = 20
sizes.n = 40
sizes.subsets = 20 30
sizes.repeats = 2
sweep.ks = 2 8
bootstrap.resamples = 4
settling.samples = 10 20
mechanism.edited = 8
common.min_tokens = 12
common.max_tokens = 12
common.per_text = 2
robust.min_tokens = 12
robust.max_tokens = 12
robust.per_text = 2
robust.parts = 2
pooling.n = 24
pooling.max_tokens = 85
pooling.window = 12
pooling.groups = 3
synthetic.seeds = 1
synthetic.steps = 3
synthetic.n = 60
"""
COMMAND = ["reproduce", "--settings", "small.ini", "--profile", "small", "--device", "cpu"]


def serve_the_paper(root, jobs):
    names = sorted({member.label for job in jobs for member in job.members})
    for seed, name in enumerate(names):
        repo, _, revision = name.partition("@")
        family = FAMILIES[repo.split("/")[1].split("-")[0]]
        vocab = {"phi": 300, "olmo": 310}.get(family, 320)  # so that a pair's tokenizers differ
        save_model(root / repo / (revision or "main"), family, seed, vocab, num_hidden_layers=4)
    serve_texts(root, "Skylion007/openwebtext", "train", text=passages(300))
    texts, labels = labelled_texts("generated", 200)
    serve_texts(
        root, "fancyzhx/ag_news", "test", text=texts, label=pd.factorize(pd.Series(labels))[0]
    )
    return names


def faltering(sent):
    """Every 23rd request meets a rate limit, and every 37th a 503."""
    numbers = count(1)

    def fault(path):
        number = next(numbers)
        limit = (429, {"RateLimit": '"api";r=0;t=0'})
        found = limit if number % 23 == 0 else (503, {}) if number % 37 == 0 else None
        sent.update(found[:1] if found else ())
        return found

    return fault


def kill_when(condition, *arguments, **options):
    """Start a run, and SIGKILL it and its kernels as soon as `condition()` holds."""
    with subprocess.Popen([*PGA, *arguments], **options) as run:
        while not condition():
            assert run.poll() is None, "the run ended before it could be killed"
            time.sleep(0.2)
        for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.slow
def test_the_paper_profile_through_faults_and_kills(tmp_path):
    experiments = plan.experiments_of(plan.choose_notebooks())
    jobs = {one: one.jobs(Settings.load("paper")) for one in experiments}
    names = serve_the_paper(tmp_path / "hub", [j for one in jobs if one.work for j in jobs[one]])
    (tmp_path / "small.ini").write_text(SIZES)
    out = tmp_path / "runs" / "small"
    command = [*COMMAND, "--drop-weights"]
    with stand_in_hub(tmp_path / "hub") as hub:
        hub.fault = faltering(sent := Counter())
        where = {"env": hub.env | {"OMP_NUM_THREADS": "2"}, "cwd": tmp_path}
        kill_when(lambda: hub.fetched.count("model.safetensors") >= 6, *command, **where)
        kill_when((out / "rows" / "dynamics.csv").exists, *command, **where)
        done = run_pga(*command, **where)
    weights = hub.fetched.count("model.safetensors")
    print(f"{sum(map(len, jobs.values()))} jobs, {len(names)} checkpoints, {weights} downloads,")
    print(f"{len(hub.requests)} requests, faults: {dict(sent)}")
    assert done.returncode == 0 and "not run" not in done.stdout, done.stderr
    assert len(names) == 11 + 3 * 8 and min(sent[429], sent[503]) >= 5
    assert weights <= len(names) + 2  # a kill may cut two downloads short
    assert not list((tmp_path / "cache").rglob("model.safetensors"))
    for experiment in experiments:
        finished = experiment.read(out).query("status == 'ok'").model
        assert set(finished) == {job.label for job in jobs[experiment]}, experiment.name
    for number in range(1, 9):
        assert (out / f"fig{number}.png").stat().st_size > 20_000  # more than the words "not run"
    for number in range(1, 11):
        assert (pd.read_csv(out / f"table{number}.csv").status == "ok").any(), number
