"""Input past a limit gets one message, odd names are drawn, and a large vocabulary fits."""

import os
import subprocess
import tracemalloc
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, PGA
from scipy.spatial.distance import pdist
from scipy.special import rel_entr, softmax

import pga_nbdev as pga
from pga_nbdev.analyses.lens import lens_divergences, logit_lens
from pga_nbdev.core.options import Options
from pga_nbdev.models.head import Head
from pga_nbdev.results.plots import draw_overlay, png_of

STATES = np.random.default_rng(0).normal(size=(2, 40, 16))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--n-null", 10**12], "limit of 100,000"),
        (["--bootstrap", 10**12], "limit of 10,000"),
        (["--out", "new/" + "x" * 300], "too long"),
        (["--out", "x/" * 3000], "too long"),
    ],
)
def test_past_a_limit(pga_command, arguments, cause):
    status, out, err = pga_command("measure", "never-fetched", *FLAGS, *arguments)
    assert (status, out) == (2, "") and cause in err and len(err.splitlines()) == 1


def test_null_bases_that_would_not_fit():
    with pytest.raises(pga.PGAError, match="Use 4,882 at most"):
        Options(n_null=50_000).check_shape(3, 100, 4096)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (2**62, 2**62), (10**30, 2), (-1, 4)])
def test_a_basis_whose_header_claims_a_huge_shape(pga_command, tmp_path, shape):
    with (tmp_path / "basis.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": shape}
        )
    status, _, err = pga_command("measure", "never-fetched", "--basis", tmp_path / "basis.npy")
    assert status == 2 and "Cannot read the basis" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PGA, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "Error: Cannot write to standard output: No space left on device.\n",
    )


def test_a_masked_array():
    masked = np.ma.masked_greater(STATES, 2)
    for states in (masked, list(masked)):
        with pytest.raises(pga.PGAError, match="masked array"):
            pga.subspace_pga(states, basis=np.eye(16)[:, :4])


@pytest.mark.parametrize("null", ["uniform", "analytic", "matched"])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_basis_orthogonal_to_the_states(null, rotated):
    axes = np.linalg.qr(STATES[0, :16]).Q if rotated else np.eye(16)
    flat = (STATES[0] * (np.arange(16) >= 4) @ axes.T).astype(np.float32)
    with pytest.raises(pga.PGAError, match="orthogonal to all"):
        pga.subspace_pga(flat, basis=axes[:, :4], n_null=5, null=null)
    profile = pga.subspace_pga([STATES[1], flat], basis=axes[:, :4], n_null=5, null=null)
    assert profile.table.z.isna().tolist() == [False, True] and "orthogonal" in profile.notes[0]


def test_a_comparison_never_reports_a_change_of_nan():
    table = pd.DataFrame({"layer_a": [0, 1], "delta_z": [np.nan, 0], "delta_z_se": [np.nan, 0.1]})
    table = table.assign(delta_z_low=table.delta_z, delta_z_high=table.delta_z)
    assert "+0.00, at A's layer 1" in pga.Comparison(None, None, table, 2, []).summary()[1]
    assert "nothing to compare" in pga.Comparison(None, None, table[:1], 2, []).summary()[0]


def test_any_name_is_in_the_legend_and_can_be_drawn():
    profile = pga.subspace_pga(STATES, basis=np.eye(16)[:, :4], n_null=5)
    names = ["_base", "模型一", "模型二", os.fsdecode(b"caf\xe9")]
    profiles = [replace(profile, run=profile.run | {"model": name}) for name in names]
    drawn = []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        png_of(lambda ax: drawn.append(draw_overlay(profiles, ax)), "文本.txt")
    labels = [text.get_text() for text in drawn[0].get_legend().get_texts()]
    assert labels[0] == "_base" and len(set(labels[:4])) == 4


@pytest.mark.slow
def test_half_a_million_tokens_are_never_held_for_every_context():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((500_000, 4), np.float32)
    head = Head(
        weights, weights[:, 0] / 2, np.ones(4, np.float32), np.zeros(4, np.float32), cap=9.0
    )
    hidden = rng.standard_normal((2, 100, 4), np.float32)
    states = SimpleNamespace(
        whole_head=lambda: head,
        hidden=hidden,
        origin=SimpleNamespace(options=Options(device="cpu")),
    )
    lens_divergences(
        SimpleNamespace(**vars(states) | {"hidden": hidden[:, :2]}), 1
    )  # compiles the kernel
    tracemalloc.start()
    found = lens_divergences(states, 1)
    logit_lens(hidden, head)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * 4 * 100 * 500_000
    whole = softmax(head.logits(hidden[1, :4]).astype(float), axis=1)
    assert np.allclose(found["jsd"][:3], pdist(whole, "jensenshannon")[:3] ** 2, atol=1e-5)
    assert np.allclose(found["entropy"][:4], -rel_entr(whole, 1).sum(1), atol=1e-4)
