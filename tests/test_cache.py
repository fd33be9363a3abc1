"""The cache and saved runs, through faults and across releases."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import PGA, ROOT, SAMPLE, SMALL, save_model

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.models.cache import CacheFolder, clear_cache
from pga_nbdev.models.model import Model

FORMAT_1 = ROOT / "tests" / "format_1"


def chunks(cache):
    return sorted(cache.glob("v1/*/states-float32/*.safetensors"))


@pytest.fixture
def forbid_loading(monkeypatch):
    return lambda: monkeypatch.setattr(
        Model, "running", lambda _: pytest.fail("the model was loaded")
    )


def test_other_scores_load_no_model(folder, forbid_loading):
    first = pga.measure(folder, **SMALL)
    forbid_loading()
    assert pga.measure(folder, **SMALL).table.equals(first.table)
    for change in (
        {"k": 4},
        {"n": 20},
        {"readout": "embedding"},
        {"readout": "folded"},
        {"distinct": True},
    ):
        assert not pga.measure(folder, **SMALL | change).table.equals(first.table)


def test_a_second_run_imports_no_transformers(folder):
    first = pga.measure(folder, **SMALL)
    measured = f"p.measure({str(folder)!r}, **{SMALL})"
    code = f"import sys, pga_nbdev as p; print({measured}, 'transformers' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", code], capture_output=True, encoding="utf8", check=True
    )
    assert done.stdout == f"{first} False\n"


def test_remembered_contexts_follow_the_texts_the_options_and_the_tokenizer(tmp_path, cache):
    folder, file = save_model(tmp_path / "model"), tmp_path / "texts.txt"
    lines = ["short", *(f"This is line number {i} of the file, and it goes on." for i in range(9))]

    def check(**change):
        options = Options(**{"n": 5, "min_tokens": 8, "max_tokens": 30} | change)
        wanted = Model(folder, replace(options, cache=False)).contexts(file)
        assert [Model(folder, options).contexts(file) for _ in range(2)] == [wanted] * 2
        return wanted.ids

    for edited in (
        lines,
        lines[1:],
        [*lines[:5], "The last one that is read has now been edited.", *lines[6:]],
    ):
        file.write_text("\n".join(edited))
        before = check()
    for change in (
        {"n": 4},
        {"max_tokens": 9},
        {"min_tokens": 1},
        {"position": 3},
        {"position": "random", "seed": 1},
    ):
        assert check(**change) != before
    assert check(position="random", seed=2) != check(position="random", seed=1)
    settings = json.loads((folder / "tokenizer.json").read_bytes()) | {
        "normalizer": {"type": "Lowercase"}
    }
    (folder / "tokenizer.json").write_text(json.dumps(settings))
    assert check() != before
    clear_cache()
    assert not list(cache.rglob("*.safetensors"))


def test_a_larger_n_extends_a_smaller_one(folder, passes):
    few, more = pga.extract(folder, **SAMPLE), pga.extract(folder, **SAMPLE | {"n": 50})
    assert len(passes) == len({tuple(ids) for ids in more.contexts.ids})
    assert np.array_equal(more.hidden[:, :40], few.hidden)
    assert np.allclose(
        more.hidden, pga.extract(folder, **SAMPLE | {"n": 50}, cache=False).hidden, atol=1e-5
    )


def test_new_weights_under_the_same_path_miss(tmp_path):
    old = pga.extract(folder := save_model(tmp_path / "model"), **SAMPLE)
    stamp = (folder / "model.safetensors").stat()
    os.utime(
        save_model(folder, seed=1) / "model.safetensors", ns=(stamp.st_atime_ns, stamp.st_mtime_ns)
    )
    assert not np.allclose(pga.extract(folder, **SAMPLE).hidden, old.hidden)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
)
def test_damaged_files_are_noticed_and_recomputed(folder, cache, damage, caplog):
    first, files = (
        pga.measure(folder, **SMALL),
        {file: file.read_bytes() for file in cache.rglob("*.safetensors")},
    )
    for file, content in files.items():
        file.write_bytes(damage(content))
    assert pga.measure(folder, **SMALL).table.equals(first.table) and "is damaged" in caplog.text
    assert pga.measure(folder, **SMALL, readout="embedding").table.z.notna().all()
    assert all(file.read_bytes() == content for file, content in files.items())


@pytest.mark.slow
def test_kill_9_then_resume_gives_the_same_bits(folder, cache, passes):
    options = {"n": 200, "min_tokens": 12}
    code = f"""
import os, pathlib, pga_nbdev as pga
replace = pathlib.Path.replace
def die_in_the_third_chunk(self, target):
    if len(list(target.parent.glob("*.safetensors"))) == 2:
        os.kill(os.getpid(), 9)
    return replace(self, target)
pathlib.Path.replace = die_in_the_third_chunk
pga.extract({str(folder)!r}, **{options})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode and len(chunks(cache)) == 2
    resumed = pga.extract(folder, **options)
    assert len(passes) == 200 - 128 and not list(cache.rglob("*.tmp"))
    assert np.array_equal(resumed.hidden, pga.extract(folder, **options, cache=False).hidden)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.slow
def test_ctrl_c_exits_cleanly(folder, cache):
    command = [
        *PGA,
        "measure",
        str(folder),
        "-k",
        "6",
        "--max-tokens",
        "64",
        "--n-null",
        "2000",
        "--bootstrap",
        "20",
    ]
    unblock = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  (a background job ignores it)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=unblock
    ) as process:
        while process.poll() is None and not list(cache.glob("v1/*/spectra-float32/*.safetensors")):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 130


def test_two_writers_do_the_work_once(tmp_path):
    from pga_nbdev.models.cache import cached_once

    calls = []

    def compute():
        calls.append(1)
        time.sleep(0.3)
        return {"value": np.arange(3)}

    with ThreadPoolExecutor(2) as pool:
        found = list(
            pool.map(
                lambda _: cached_once(CacheFolder(tmp_path), "key", compute)["value"].tolist(),
                range(2),
            )
        )
    assert found == [[0, 1, 2]] * 2 and len(calls) == 1


def test_a_full_disk_leaves_earlier_results_whole(folder, cache, tmp_path, monkeypatch):
    first, other = pga.measure(folder, **SMALL), pga.measure(folder, **SMALL, seed=1)
    first.save(tmp_path / "run")
    before, room = chunks(cache), iter([True, True])

    def fsync(_):
        if not next(room, False):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    for action in (
        lambda: other.save(tmp_path / "run"),
        lambda: pga.measure(folder, **SMALL | {"n": 60}),
    ):
        with pytest.raises(pga.PGAError, match="No space left"):
            action()
    assert pga.load(tmp_path / "run").table.equals(first.table) and chunks(cache) == before
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_read_only_cache_serves_what_it_has_and_says_what_it_cannot_keep(folder, monkeypatch):
    states = pga.extract(folder, **SAMPLE)

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("pathlib.Path.mkdir", refuse)
    assert np.array_equal(pga.extract(folder, **SAMPLE).hidden, states.hidden)
    with pytest.raises(pga.PGAError, match=r"Read-only file system.*PGA_CACHE"):
        pga.extract(folder, **SAMPLE | {"n": 60})


def test_a_saved_run_comes_back_whole_or_is_refused(folder, tmp_path):
    profile = pga.measure(folder, **SMALL, layers="1,3", bootstrap=4)
    loaded = pga.load(run := profile.save(tmp_path / "run"))
    assert (
        loaded.table.equals(profile.table)
        and np.array_equal(loaded.null, profile.null)
        and loaded.run == profile.run
    )
    (run / "null.csv").write_text("layer,draw_0\n1,0.5\n3,0.5\n")
    with pytest.raises(pga.PGAError, match="damaged"):
        pga.load(run)
    (run / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(pga.PGAError, match="format version 2"):
        pga.load(run)
    with pytest.raises(pga.PGAError, match="not a saved run"):
        pga.load(tmp_path)


def test_format_1_still_opens(cache, forbid_loading):
    """tests/format_1 stands for what users have stored. Never regenerate it."""
    shutil.copytree(FORMAT_1 / "cache", cache)
    forbid_loading()
    saved, ids = pga.load(FORMAT_1 / "run"), FORMAT_1 / "ids.jsonl"
    options = {"n": 16, "min_tokens": 6, "k": 4, "n_null": 5}
    again = pga.measure(FORMAT_1 / "model", ids, **options)
    assert np.allclose(
        again.table.drop(columns=["p_adj", "z_robust"]),
        saved.table.drop(columns="p_adj"),
        atol=1e-4,
    ) and np.allclose(again.null, saved.null, atol=1e-5)
    assert (
        saved.run["fingerprint"] == again.run["fingerprint"]
        and saved.plot().lines
        and "n = 16" in repr(saved)
    )
    assert (
        pga.measure(FORMAT_1 / "model", ids, **options, readout="embedding").table.z.notna().all()
    )
    assert pga.extract(FORMAT_1 / "model", ids, n=16, min_tokens=6, loss=True).mean_loss() > 0
