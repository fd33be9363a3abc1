"""Other people's machines: containers, clusters, Macs and old Pythons, each on a stand-in."""

import errno
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL, VOCAB, tiny_model

import pga_nbdev as pga
from pga_nbdev.core import machine
from pga_nbdev.models import gradients, loading
from pga_nbdev.models.cache import CacheFolder, cached_once, list_cache
from pga_nbdev.models.checkpoint import Checkpoint
from pga_nbdev.models.network import Network, evaluating

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
        ({"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_a_container_on_a_host_of_384_cores(monkeypatch, files, cores):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(384), raising=False)
    monkeypatch.setattr(
        machine, "_system_file", lambda path: files.get(os.path.basename(path), "").split()
    )
    assert machine.core_count() == cores


def test_torch_keeps_to_our_cores_and_gets_its_own_count_back(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(2)
    try:
        with evaluating(torch.nn.Identity()):
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@posix
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_killed_job_blocks_nobody(tmp_path, monkeypatch, code):
    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited"))
    (tmp_path / "writer.lock").write_text("4242\nanother-node\n")
    (anothers := tmp_path / ".being-written.tmp").touch()
    folder = CacheFolder(tmp_path)
    cached_once(folder, "key", lambda: {"value": np.ones(2)})
    assert folder.held() == {"key"} and anothers.exists()


@posix
@pytest.mark.parametrize(
    ("answer", "exclusive"),
    [("echo Default", False), ("echo Default; echo Exclusive_Process", True), ("exit 9", False)],
)
def test_the_mode_of_a_gpu(tmp_path, monkeypatch, answer, exclusive):
    monkeypatch.setenv("PATH", str(script(tmp_path / "nvidia-smi", answer).parent))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert machine.is_exclusive("cuda") == exclusive and not machine.is_exclusive("cpu")


@pytest.mark.parametrize("stored", [torch.float16, torch.float32])
def test_a_model_is_spread_by_its_loaded_size(tmp_path, monkeypatch, stored):
    model = tiny_model().to(stored)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def spread(dtype, bytes_a_weight):
        free = bytes_a_weight * model.num_parameters()
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, free))
        return bool(loading._placement(Checkpoint(tmp_path), dtype, "cuda"))

    assert not spread(torch.float32, 40 / 6.9)  # 6.9 billion weights on 40 GB
    assert spread(torch.float32, 24 / 6.9) and not spread(torch.bfloat16, 24 / 6.9)


def test_the_first_fisher_batch_fits_in_what_is_free(monkeypatch):
    model = tiny_model(intermediate_size=128)
    contexts = np.random.default_rng(0).integers(VOCAB, size=(30, 16)).tolist()
    kept = {}

    def keep(tensor):
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    def measured(*how):
        kept.clear()
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            found = state_gradients(*how)
        for weight in model.parameters():
            kept.pop(weight.untyped_storage().data_ptr(), None)
        peaks.append(sum(kept.values()) + 2 * sum(each.nbytes for each in found))
        return found

    state_gradients, peaks, free = gradients._state_gradients, [], 1_500_000
    monkeypatch.setattr(gradients, "_state_gradients", measured)
    with evaluating(model):
        wanted = gradients.fisher_matrices(Network(model), contexts, seed=0)
        assert peaks.pop() > free and not peaks
        monkeypatch.setattr(gradients, "free_gpu_memory", lambda _: free)
        found = gradients.fisher_matrices(Network(model), contexts, seed=0)
    assert free / 4 < max(peaks) < free
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.fixture
def mac(monkeypatch):
    """What is loaded for MPS stays on the CPU, and scales batches of over 8 tokens by `error`."""
    mps = SimpleNamespace(error=1.0, gradients=[], passes=0)
    build = loading.build

    def embedded(_, __, states):
        mps.passes += 1
        mps.gradients.append(torch.is_grad_enabled())
        return states * (mps.error if states.shape[1] > 8 else 1)

    def built(checkpoint, dtype, device):
        model = build(checkpoint, dtype, "cpu")
        if device == "mps":
            model.get_input_embeddings().register_forward_hook(embedded)
        return model

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(loading, "build", built)
    return mps


def test_states_from_mps_are_marked_and_never_served_to_the_cpu(mac, folder, passes):
    states = pga.extract(folder, device="mps", **SAMPLE)
    assert mac.passes and "MPS" in " ".join(states.record()["notes"])
    assert list_cache().contexts.tolist() == ["40 float32-mps"]
    on_mps = pga.measure(folder, device="mps", readout="fisher", **SMALL)
    assert not any(mac.gradients)
    passes.clear()
    on_cpu = pga.measure(folder, device="cpu", readout="fisher", **SMALL)
    assert len(passes) == 40
    np.testing.assert_allclose(on_mps.table.z, on_cpu.table.z, atol=0.01)


def test_mps_is_refused_if_its_states_are_not_those_of_the_cpu(mac, folder):
    mac.error = 1.01
    with pytest.raises(pga.PGAError, match="other states than on the CPU"):
        pga.extract(folder, device="mps", **SAMPLE)
    assert list_cache().contexts.str.match("0 |$").all()


def test_mps_is_refused_where_there_is_none(folder, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(pga.PGAError, match="needs a Mac"):
        pga.extract(folder, device="mps", **SAMPLE)


@pytest.fixture
def make(tmp_path):
    """`make demo` in an empty checkout, with a Python of some version whose pip fails."""
    if not shutil.which("make"):
        pytest.skip("needs make")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)

    def run(version):
        pretend = f"import sys; sys.version_info = {version}; $2"
        body = f'''case "$1 $2" in
            -c*) exec "{sys.executable}" -c "{pretend}";;
            "-m venv") mkdir -p .venv/bin && cp "$0" .venv/bin/python;;
            *) echo "no wheel" >&2; exit 1;;
        esac'''
        command = ["make", "demo", f"PYTHON={script(tmp_path / 'python', body)}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode
        return done.stderr

    return run


@posix
@pytest.mark.parametrize(("version", "words"), [((3, 9), "is Python 3.9"), ((3, 14), "no wheel")])
def test_make_leaves_no_broken_venv(make, tmp_path, version, words):
    assert words in make(version) and not (tmp_path / ".venv").exists()


@posix
def test_make_never_removes_a_venv_that_was_there(make, tmp_path):
    (mine := tmp_path / ".venv").mkdir()
    assert "has no Python" in make((3, 12))
    script(mine / "bin" / "python", 'test "$1" = -c')
    make((3, 12))
    assert (mine / "bin" / "python").exists()
