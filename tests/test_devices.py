"""The choice of device and the use of its memory. No GPU is used: each test stands in for one."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SAMPLE, SMALL, tiny_model, tiny_tokenizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pga_nbdev as pga
from pga_nbdev.core import machine as devices


@pytest.fixture
def old_driver(monkeypatch):
    """A CUDA 13 build of torch on a machine whose driver is too old. NVML still counts its GPU."""

    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Go")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "version", lambda _: "2.13.0")
    monkeypatch.setattr(devices, "shutil", SimpleNamespace(which=lambda name: name))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", refuse)
    devices._note_idle_gpu.cache_clear()


def test_auto_says_once_why_it_takes_the_cpu(old_driver, caplog):
    assert [devices.torch_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("too old (found version 12040)") == 1 and "580" in caplog.text
    with pytest.raises(pga.PGAError, match="too old"):
        devices.torch_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory"),
    ],
)
def test_a_model_that_runs_out_of_memory_gets_smaller_batches(error):
    model = tiny_model()
    sample = SAMPLE | {"tokenizer": tiny_tokenizer()}
    wanted = pga.extract(model, **sample).hidden
    sizes = []

    def fits_six(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 6:
            raise error

    model.gpt_neox.layers[1].register_forward_pre_hook(fits_six)
    assert np.allclose(pga.extract(model, **sample).hidden, wanted, atol=1e-4)
    assert [size for size in sizes if size > 2] == [40, 20, 10, *[5] * 8]


def test_another_error_is_not_taken_for_a_lack_of_memory():
    def work(start, stop):
        raise RuntimeError("shapes do not match")

    with pytest.raises(RuntimeError, match="shapes"):
        list(devices.in_batches(work, 4, 4))


class NoFloat64(TorchDispatchMode):
    """Refuses what Apple's MPS refuses."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if any(getattr(part, "dtype", None) == torch.float64 for part in tree_leaves(result)):
            raise TypeError(f"{function} gave float64")
        return result


@pytest.mark.parametrize("readout", ["raw", "fisher"])
def test_a_model_object_meets_no_float64(readout):
    model = tiny_model()
    with NoFloat64():
        with pytest.raises(TypeError, match="float64"):
            torch.tensor(np.zeros(2))
        found = pga.measure(model, tokenizer=tiny_tokenizer(), readout=readout, **SMALL)
    assert found.table.z.notna().all()


def test_the_kernels_run_where_numba_can_write_no_cache():
    code = """
import numba.core.caching, numpy as np
def read_only(_):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = read_only
import pga_nbdev.method.kernel, pga_nbdev.analyses.mantel
from pga_nbdev.analyses.divergence import _mixture_entropy
print(round(_mixture_entropy(*np.eye(2, dtype=np.float32)), 3))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ)
    assert done.stdout.strip() == b"0.693", done.stderr
