"""Our precision holds whatever the process has switched on, and the switches come back."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, tiny_model, tiny_tokenizer

import pga_nbdev as pga
from pga_nbdev.core.precision import full_precision

pytestmark = pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="old torch")
PRODUCTS = [(backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]


def products():
    return [torch._C._get_fp32_precision_getter(*key) for key in PRODUCTS]


def settings():
    autocast = [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    return [torch.get_default_dtype(), *autocast, *products()]


PINNED = [torch.float32, False, False, *["ieee"] * 6]


@contextmanager
def switched(switch):
    """`full_precision` would undo the switch, but is what we test."""
    switch()
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_autocast_enabled("cuda", False)
        torch.set_float32_matmul_precision("highest")
        for key in [("generic", "all"), ("cuda", "matmul"), ("mkldnn", "matmul")]:
            torch._C._set_fp32_precision_setter(*key, "none")


SWITCHES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "autocast on a GPU": lambda: switched(lambda: torch.set_autocast_enabled("cuda", True)),
    "inference mode": torch.inference_mode,
    "float64": lambda: switched(lambda: torch.set_default_dtype(torch.float64)),
    "bfloat16": lambda: switched(lambda: torch.set_default_dtype(torch.bfloat16)),
    "medium": lambda: switched(lambda: torch.set_float32_matmul_precision("medium")),
    "allow_tf32": lambda: switched(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True)),
    "all tf32": lambda: switched(lambda: setattr(torch.backends, "fp32_precision", "tf32")),
    "oneDNN": lambda: switched(
        lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "bf16")
    ),
}


def everything(model):
    """States, patches and gradients."""
    states = pga.extract(model, tokenizer=tiny_tokenizer(), **SAMPLE | {"n": 12}, cache=False)
    fisher = pga.measure(states, k=4, n_null=3, readout="fisher", fisher_n=4)
    return states.hidden, pga.intervene(states, k=4).kl, fisher.table.rho


@pytest.fixture(scope="module")
def plain(folder):
    return everything(folder)


@pytest.mark.parametrize("name", SWITCHES)
def test_no_switch_reaches_the_model(name, folder, plain):
    seen = []

    def watch(module, _):
        if isinstance(module, torch.nn.Embedding) and not module.weight.is_meta:
            seen.append(settings())

    live = tiny_model()
    with SWITCHES[name](), torch.nn.modules.module.register_module_forward_pre_hook(watch):
        before = settings()
        found, of_object = everything(folder), everything(live)
        assert settings() == before
    assert seen and all(each == PINNED for each in seen)
    for ours, objects, wanted in zip(found, of_object, plain, strict=True):
        np.testing.assert_array_equal(ours, wanted)
        np.testing.assert_allclose(objects, wanted, rtol=1e-3, atol=1e-3)


def test_autocast_leaves_float32_in_the_cache(folder, plain, passes):
    with torch.autocast("cpu", torch.bfloat16):
        pga.extract(folder, **SAMPLE | {"n": 12})
    passes.clear()
    np.testing.assert_array_equal(pga.extract(folder, **SAMPLE | {"n": 12}).hidden, plain[0])
    assert not passes


def test_settings_come_back_after_an_error_and_still_inherit():
    with SWITCHES["all tf32"]():
        with pytest.raises(KeyError), full_precision():
            raise KeyError
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
        torch.backends.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_the_last_to_leave_restores_the_settings():
    first, second = full_precision(), full_precision()
    with SWITCHES["medium"]():
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert settings() == PINNED and not torch.backends.cuda.matmul.allow_tf32
        second.__exit__(None, None, None)
        assert torch.get_float32_matmul_precision() == "medium"


def test_tf32_from_the_environment():
    code = (
        "import torch; from pga_nbdev.core.precision import full_precision\n"
        "matmul = torch.backends.cuda.matmul\n"
        "with full_precision(): print(matmul.allow_tf32, matmul.fp32_precision)\n"
        "print(matmul.allow_tf32)"
    )
    environment = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT)
    assert printed.split() == [b"False", b"ieee", b"True"]
