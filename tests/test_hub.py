"""What a run does when the hub refuses, falters or is out of reach, against a stand-in for it."""

import errno
import hashlib
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pandas as pd
import pytest
import torch
from helpers import passages, run_pga, save_model, tiny_model
from huggingface_hub import constants
from stand_in_hub import serve_texts, stand_in_hub

from pga_nbdev import PGAError
from pga_nbdev.core import hub as _hub
from pga_nbdev.core.errors import ModelUnavailable
from pga_nbdev.core.options import Options
from pga_nbdev.models import checkpoint as checkpoints
from pga_nbdev.models import loading
from pga_nbdev.models.checkpoint import Checkpoint
from pga_nbdev.models.model import Model
from pga_nbdev.paper.scale import PROFILES
from pga_nbdev.reproduction import executors, fetch, runner
from pga_nbdev.reproduction.settings import Settings

TINY = "[tiny]\ntexts = builtin\nn = 30\nmin_tokens = 12\nmax_tokens = 12\nk = 4\nn_null = 5\n"


@pytest.fixture
def hub(tmp_path, folder, other_folder, monkeypatch):
    """A hub that this process talks to. Waits are recorded in `hub.waits`, and take no time."""
    for name, source in {"one": folder, "two": other_folder, "gated": folder}.items():
        shutil.copytree(source, tmp_path / "hub" / "lab" / name / "main")
    with stand_in_hub(tmp_path / "hub") as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", f"{server.env['HF_HOME']}/hub")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(_hub, "_given_up", {})
        server.waits = []
        monkeypatch.setattr("time.sleep", server.waits.append)
        yield server


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`reproduce` on some models, with Figure 2's experiment in this process for a notebook."""

    def notebook(source, target, parameters):
        settings = Settings.load(**parameters["profile"])
        PROFILES.update(settings, Path(parameters["out"]))

    def reproduce(models, more="", out="out", **options):
        (file := tmp_path / "mine.ini").write_text(f"{TINY}models = {models}\n{more}")
        problems = runner.reproduce("tiny", file, ["scale"], out=tmp_path / out, **options)
        rows = PROFILES.read(tmp_path / out).drop_duplicates("model")
        return problems, dict(zip(rows.model, rows.status, strict=True))

    monkeypatch.setattr(runner, "run_notebook", notebook)
    monkeypatch.setattr(runner, "write_gallery", lambda *_: None)
    monkeypatch.setattr(runner, "experiments_of", lambda _: [PROFILES])
    return reproduce


def failing(part, *faults):
    """Answer the first requests whose path holds `part` with these faults."""
    left = list(faults)
    return lambda path: left.pop(0) if part in path and left else None


def test_the_wait_is_the_one_that_the_server_asks_for(hub, folder):
    limited = (429, {"RateLimit": '"api";r=0;t=120'})
    hub.fault = failing("/api/models", limited, (503, {"Retry_After": 7}), (503, {}))
    assert Checkpoint("lab/one").fingerprint == Checkpoint(folder).fingerprint
    assert hub.waits == [121, 8, 4]


@pytest.mark.parametrize("status", [403, 429, 500, 503])
@pytest.mark.parametrize("part", ["/api/", "model.safetensors"])
def test_a_lasting_fault_is_no_refusal(hub, status, part):
    hub.fault = lambda path: (status, {}) if part in path else None
    with pytest.raises(_hub.HubFault, match=str(status)):
        _ = Checkpoint("lab/one").weights


def test_a_mirror_that_lists_only_by_name_serves_and_then_is_not_needed(hub, folder, monkeypatch):
    hub.mirror = True
    wanted = Checkpoint(folder).fingerprint
    assert Checkpoint("lab/one").download_size() == (folder / "model.safetensors").stat().st_size
    assert Checkpoint("lab/one").fingerprint == wanted
    hub.fault = lambda path: (503, {})
    assert Checkpoint("lab/one").fingerprint == wanted
    hub.finish_request = lambda *_: None  # it hangs up without a word
    assert Checkpoint("lab/one@main").fingerprint == wanted and hub.waits == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Checkpoint("lab/one").fingerprint == wanted


def test_all_files_are_of_one_commit_though_the_branch_moves(hub, folder, other_folder):
    checkpoint = Checkpoint("lab/one")
    commit, commit_of = checkpoint.commit, hub.commit
    (hub.root / "lab/one/main").rename(hub.root / "lab/one/old")
    shutil.copytree(other_folder, hub.root / "lab/one/main")
    hub.commit = lambda path: commit if path.name == "old" else commit_of(path / "moved")
    assert checkpoint.fingerprint == Checkpoint(folder).fingerprint
    assert Checkpoint("lab/one").fingerprint == Checkpoint(other_folder).fingerprint


def test_small_files_that_were_cut_short_are_no_model_offline(hub, monkeypatch):
    hub.fault = lambda path: (403, {}) if "tokenizer_config" in path else None
    with pytest.raises(_hub.HubFault, match="403"):
        _ = Checkpoint("lab/one").folder
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(_hub.HubFault, match="not downloaded"):
        _ = Checkpoint("lab/one").folder


@pytest.mark.parametrize("status", [429, 503, None])
def test_a_fault_of_xet_is_waited_out(hub, folder, monkeypatch, tmp_path, status):
    """The real Xet client meets the fault. The second try is then served plainly."""
    pytest.importorskip("hf_xet")
    routes = {name: value for name, value in hub.env.items() if name.lower().endswith("_proxy")}
    quick = {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms"}
    for name, value in (routes | quick | {"HF_XET_CACHE": str(tmp_path / "xet")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)

    def fault(path):
        if "reconstructions" in path:
            hub.xet = False
            if status is None:
                raise ConnectionError  # it hangs up
            return status, {}

    hub.xet, hub.fault = True, fault
    assert Checkpoint("lab/one").fingerprint == Checkpoint(folder).fingerprint
    assert hub.waits == [1] and not hub.xet


def test_a_full_disk_is_no_refusal(hub, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "hf_hub_download", full)
    with pytest.raises(_hub.HubFault, match="No space left"):
        _ = Checkpoint("lab/one").weights


@pytest.mark.parametrize("name", ["lab/gated", "lab/none", "lab/one@step9"])
def test_a_refusal_is_not_tried_again(hub, name):
    with pytest.raises(ModelUnavailable) as raised:
        _ = Checkpoint(name).weights
    assert not isinstance(raised.value, _hub.HubFault) and hub.waits == []


def test_a_file_in_the_xet_store_is_not_hashed_again(hub, monkeypatch):
    """The client leaves snapshot -> blobs/SHA256 -> ../../blobs/xx/XETHASH."""
    wanted = Checkpoint("lab/one").fingerprint
    blob = Checkpoint("lab/one").weights[0].resolve()
    (stored := Path(constants.HF_HUB_CACHE, "blobs", "ab", "ab" * 32)).parent.mkdir(parents=True)
    blob.rename(stored)
    blob.symlink_to(Path("../../blobs/ab", stored.name))
    read = []
    digest = hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda f, how: read.append(f.name) or digest(f, how)
    )
    assert Checkpoint("lab/one").fingerprint == wanted
    assert [Path(name).name for name in read] == ["config.json"]


def test_a_cached_bin_beside_sharded_safetensors_changes_nothing(hub):
    served = hub.root / "lab" / "shards" / "main"
    tiny_model().save_pretrained(served, max_shard_size="60KB")
    wanted = Checkpoint(served).fingerprint
    torch.save(tiny_model(seed=5).state_dict(), served / "pytorch_model.bin")
    huggingface_hub.hf_hub_download("lab/shards", "pytorch_model.bin")
    checkpoint = Checkpoint("lab/shards")
    size = sum(file.stat().st_size for file in served.glob("*.safetensors"))
    assert not checkpoint.downloaded and checkpoint.download_size() == size
    assert checkpoint.fingerprint == wanted and len(checkpoint.weights) > 1


def test_a_fault_fails_the_run_after_the_other_models(hub, run, capsys):
    hub.fault = lambda path: (503, {}) if "lab/one" in path else None
    (problem,), statuses = run("lab/one lab/gated lab/two")
    assert problem.startswith("lab/one: ") and "503" in problem
    assert [status.split(":")[0] for status in statuses.values()] == ["failed", "not run", "ok"]
    assert "lab/gated: not run" in capsys.readouterr().out
    hub.fault = lambda path: None
    problems, statuses = run("lab/one lab/gated lab/two")
    assert problems == [] and statuses["lab/one"] == "ok"


def test_a_model_that_does_not_load_loses_no_other(hub, run, tmp_path):
    (hub.root / "lab/one/main/model.safetensors").write_bytes(b"not a model")
    problems, statuses = run("lab/one lab/two")
    assert "Cannot load" in problems[0] and statuses["lab/two"] == "ok"
    with pytest.raises(PGAError, match="Cannot load"):  # outside a run, nobody else would say it
        PROFILES.update(Settings.load("tiny", tmp_path / "mine.ini"), tmp_path / "alone")
    assert PROFILES.read(tmp_path / "alone").status.iloc[-1] == "ok"


def test_a_failure_beside_older_rows_still_fails_the_run(hub, run, cache):
    run("lab/one")
    shutil.rmtree(cache)
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.fault = lambda path: (503, {})
    assert run("lab/one") == ([], {"lab/one": "ok"})
    problems, statuses = run("lab/one", overrides={"n": "25"})
    assert "503" in problems[0] and statuses == {"lab/one": "ok"}


def test_dropped_weights_are_not_fetched_again(hub, run, cache, tmp_path):
    mine = Checkpoint("lab/two").weights[0]
    assert run("lab/one lab/two", drop_weights=True) == ([], {"lab/one": "ok", "lab/two": "ok"})
    size = mine.stat().st_size
    assert not [file for file in cache.rglob("*") if file.lstat().st_size == size]
    run("lab/one lab/two", out="again")
    assert hub.fetched.count("model.safetensors") == 2
    assert PROFILES.read(tmp_path / "again").equals(PROFILES.read(tmp_path / "out"))
    assert run("lab/one", overrides={"n": "35"}, out="more") == ([], {"lab/one": "ok"})


def test_dropped_weights_are_still_known_in_other_files(hub, folder):
    twin = hub.root / "lab" / "twin" / "main"
    tiny_model().save_pretrained(twin, max_shard_size="60KB")
    names = ["lab/one", "lab/twin", "lab/two"]
    places = {name: str(fetch._locate(name, drop=True)) for name in names}
    with _hub.answering(_hub.Answers(folders=places)):
        for name in names:
            _ = Checkpoint(name).weights
            fetch.drop_weights(name)
        hub.fetched.clear()
        one, twin, two, kept = (Model(name, Options()) for name in [*names, folder])
        assert one.checkpoint.dropped and one.fingerprint != twin.fingerprint
        assert one.same_weights(twin) and twin.same_weights(kept)
        assert not one.same_weights(two) and not two.same_weights(kept)
    assert hub.fetched == []


def test_a_disk_that_is_too_small_stops_the_run_before_any_weights(hub, run, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    with pytest.raises(PGAError, match=r"needs about .* --drop-weights"):
        run("lab/one lab/two")
    run("lab/one lab/two", dry_run=True)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("Disk:", "Memory:", "Time:", "needs about"))
    assert "model.safetensors" not in hub.fetched


def test_a_profile_that_needs_a_gpu_stops_without_one(hub, run, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(PGAError, match=r'needs a GPU.* device="cpu"'):
        run("lab/one", "needs_gpu = yes")
    assert hub.requests == []
    assert run("lab/one", "needs_gpu = yes", overrides={"device": "cpu"})[1] == {"lab/one": "ok"}
    assert "Device: cpu" in caplog.text


def test_a_step_loads_its_model_once_and_lets_it_go(folder, tmp_path, monkeypatch):
    import weakref

    from pga_nbdev.reproduction.jobs import Job, Need, Work

    loaded = []
    load = loading._load

    def watched(*how):
        network = load(*how)
        loaded.append(weakref.ref(network.model))
        return network

    monkeypatch.setattr(loading, "_load", watched)
    (tmp_path / "mine.ini").write_text(TINY)
    job = Job(Settings.load("tiny", tmp_path / "mine.ini"), "main", str(folder))
    works = [Work(), Work(contexts="shuffled"), Work(loss=True)]
    assert runner._perform([Need(job, work) for work in works]) is None
    assert [model() for model in loaded] == [None]


def test_an_exclusive_gpu_gives_each_step_a_process(hub, run, monkeypatch):
    rounds = []

    def recorded(steps, executor, *how):
        rounds.append(executor)
        return executors.run_round(steps, "inline", *how)

    monkeypatch.setattr(runner, "run_round", recorded)
    monkeypatch.setattr(executors, "is_exclusive", lambda _: True)
    assert run("lab/one") == ([], {"lab/one": "ok"}) and set(rounds) == {"local"}


def test_a_local_job_sees_the_gpus_of_its_caller(tmp_path, monkeypatch):
    import os

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ids := "GPU-8932f937,MIG-c6d4f1ef,2")
    steps = {"report": partial(os.getenv, "CUDA_VISIBLE_DEVICES")}
    settings = Settings.load("ci", overrides={"device": "cpu"})
    assert executors.run_round(steps, "local", settings, tmp_path) == [ids]


@pytest.mark.slow
def test_after_a_fetch_the_run_needs_no_network(tmp_path):
    for seed, name in enumerate(("one", "two", "gated")):
        save_model(tmp_path / "hub" / "lab" / name / "main", seed=seed)
    serve_texts(tmp_path / "hub", "Skylion007/openwebtext", "train", text=passages(200))
    text = TINY.replace("builtin", "openwebtext") + "models = lab/one lab/gated lab/two"
    (tmp_path / "mine.ini").write_text(text)
    command = ["reproduce", "--settings", "mine.ini", "--profile", "tiny", "--only", "spectral"]
    with stand_in_hub(tmp_path / "hub") as hub:
        hub.fault = failing("/api/datasets", (429, {"Retry_After": 0}))
        fetched = run_pga(*command, "--fetch", "--device", "cuda", env=hub.env, cwd=tmp_path)
        assert fetched.returncode == 0 and "lab/gated: not run" in fetched.stdout, fetched.stderr
        assert Counter(hub.fetched)["README.md"] == 1 and not (tmp_path / "runs").exists()
        hub.finish_request = lambda *_: None  # from now on it hangs up without a word
        done = run_pga(*command, env=hub.env, cwd=tmp_path)
    assert done.returncode == 0 and "cannot be reached" in done.stderr, done.stderr
    rows = pd.read_csv(tmp_path / "runs/tiny/rows/spectral.csv").drop_duplicates("model")
    assert rows.status.str[:7].tolist() == ["ok", "not run", "ok"]
    assert "gated." in rows.status.iloc[1] and rows.texts.iloc[0] == "openwebtext"
