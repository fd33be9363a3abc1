"""diagnose, compare, interventions and the callback."""

import html
import json
import os
import random
import re
import shutil
import subprocess
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FLAGS, SAMPLE, SMALL, VOCAB, passages, save_model, tiny_model, tiny_tokenizer
from transformers import Trainer, TrainerCallback, TrainingArguments

import pga_nbdev as pga
from pga_nbdev.analyses.intervene import Intervene
from pga_nbdev.analyses.lens import logit_lens
from pga_nbdev.core.options import Options
from pga_nbdev.studies import measure as measurement
from pga_nbdev.studies.readouts import Raw
from pga_nbdev.studies.sample import Sample

MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture(scope="module")
def masked():
    """A model whose head reads 8 axes, and whose tokens have four strong axes outside them."""
    model, tokenizer = tiny_model(), tiny_tokenizer()
    with torch.no_grad():
        model.get_output_embeddings().weight[:, :8] *= 20
        model.get_input_embeddings().weight[:, :8] *= 8
        model.get_input_embeddings().weight[:, -4:] *= 60
    model.config.name_or_path = MARKUP
    texts = [text[:20] + "<b>=" + text[20 + i % 40] for i, text in enumerate(passages(120))]
    return pga.diagnose(model, texts, tokenizer=tokenizer, min_tokens=4, k=8, n_null=30)


def test_diagnose_finds_a_planted_cause(masked):
    assert masked.profile.masked == [1, 2] and masked.causes.restoring_ccr.between(3, 5).all()
    assert (masked.components.query("component <= 3").overlap < 0.05).all()
    verdict = masked.verdicts.iloc[1]
    assert (
        verdict.sign == "below chance"
        and "CCR" not in verdict.verdict
        and "matched" not in verdict.verdict
    )
    assert "Under 'distinct last tokens', n differs" in " ".join(masked.profile.notes)
    assert "k = 50' was not run" in " ".join(masked.profile.notes)
    assert json.loads(json.dumps(masked.to_dict(), allow_nan=False))["summary"] == masked.summary()


def test_the_report_in_a_browser(masked, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("no Chromium on the PATH")
    report = shutil.move(masked.save(tmp_path / "run") / "report.html", tmp_path / "alone.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'browser'}", report.as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert html.unescape(re.search("<h1>(.*?)</h1>", page)[1]) == f"Subspace PGA of {MARKUP}"
    assert (
        re.findall("<h2>(.*?)</h2>", page)[0] == "Summary"
        and "&lt;b&gt;=" in page
        and "<b>" not in page
    )
    assert re.findall(r'<img[^>]* src="(.{15})', page) == ["data:image/png;"] * 3


def test_each_control_is_an_option_of_measure(pga_command, folder, tmp_path):
    assert pga_command("diagnose", folder, *FLAGS, "--out", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "robustness.csv").set_index("control")
    controls = {
        "CCR-5": {"ccr": 5},
        "matched null": {"null": "matched"},
        "distinct last tokens": {"distinct": True},
    }
    for name, option in (controls | {"input embedding": {"readout": "embedding"}}).items():
        assert np.allclose(table.z[name], pga.measure(folder, **SMALL | option).table.z)


def test_the_folded_readout_by_hand(folder):
    states = pga.extract(folder, **SAMPLE)
    head = (
        (states.unembedding - states.unembedding.mean(0)) * states.head.gain @ (np.eye(32) - 1 / 32)
    )
    wanted = pga.subspace_pga([*states.hidden[:-1], states.prenorm], head, k=6, n_null=10).table.rho
    assert np.allclose(pga.measure(folder, **SMALL, readout="folded").table.rho, wanted, atol=1e-4)


def test_the_lens_against_torch():
    model = tiny_model().requires_grad_(False)
    states = pga.extract(model, tokenizer=tiny_tokenizer(), **SAMPLE)
    out = model(torch.tensor(states.contexts.ids), output_hidden_states=True)
    final = out.logits[:, -1].log_softmax(-1)
    lens = model.get_output_embeddings()(
        model.gpt_neox.final_layer_norm(out.hidden_states[2][:, -1])
    ).log_softmax(-1)
    row = logit_lens(states.hidden, states.head).iloc[2]
    assert row.kl == pytest.approx(
        torch.nn.functional.kl_div(lens, final, reduction="batchmean", log_target=True).item(),
        rel=1e-3,
    )
    assert row.agreement == pytest.approx((lens.argmax(1) == final.argmax(1)).float().mean().item())


def test_intervals_go_on_from_their_cached_rescorings(folder, other_folder, monkeypatch):
    models, asked, jackknife = (folder, other_folder), [], measurement.jackknife
    wanted = pga.compare(*models, **SMALL, cache=False)
    pga.compare(*models, **SMALL, bootstrap=20)
    monkeypatch.setattr(
        measurement, "jackknife", lambda *given: asked.extend(given[3]) or jackknife(*given)
    )
    assert pga.compare(*models, **SMALL).table.equals(wanted.table)
    assert asked == 2 * list(range(20, 40))


def test_the_identity_projection_changes_nothing_and_a_full_swap_arrives(folder):
    states = pga.extract(folder, **SAMPLE | {"n": 12})
    whole = Sample(states, Options(k=32), Raw())  # the door would refuse a k of d
    with patch.object(Sample, "layers", [3]):
        projection, moved = (Intervene(name).rows(whole) for name in ("projection", "displacement"))
    assert projection.kl.abs().max() < 1e-5 and (projection.agreement == 1).all()
    arrived = moved.query("arm == 'target' and alpha == 1")["shift"].item()
    assert arrived == pytest.approx(1, abs=1e-3)
    assert moved.query("arm == 'complement part'")["shift"].abs().max() < 1e-3  # a step of length 0
    assert pga.intervene(states, k=4).kl.min() > 1e-3


def test_a_model_does_not_differ_from_itself(folder):
    same = pga.compare(folder, folder, **SMALL, bootstrap=4)
    assert (same.table.filter(like="delta") == 0).all(axis=None) and not same.changed


def test_compare_pairs_depths_and_warns_of_widths(pga_command, folder, tmp_path):
    deeper = save_model(tmp_path / "deeper", vocab=280, num_hidden_layers=6, hidden_size=48)
    status, out, _ = pga_command(
        "compare", folder, deeper, *FLAGS, "--bootstrap", 5, "--out", tmp_path / "run"
    )
    table, (a, b) = (
        pd.read_csv(tmp_path / "run" / "comparison.csv"),
        (pga.load(tmp_path / "run" / s) for s in "ab"),
    )
    assert (
        status == 0
        and "does not compare across k/d" in out
        and table.layer_b.tolist() == [0, 2, 4, 6]
    )
    assert (
        np.allclose(table.delta_z, b.table.z - a.table.z)
        and (table.delta_gap_low < table.delta_gap_high).all()
    )


def test_the_monte_carlo_error_is_the_spread_over_seeds(folder, other_folder):
    options = SMALL | {"n_null": 30, "layers": "3", "bootstrap": 2}
    table = pd.concat(
        [pga.compare(folder, other_folder, **options, seed=seed).table for seed in range(16)]
    )
    for name in ("delta_z", "delta_gap"):
        assert 0.6 < table[f"{name}_se"].mean() / table[name].std() < 1.6


def test_training_is_the_same_with_and_without_the_callback(tmp_path):
    class Reporter(TrainerCallback):
        def __init__(self):
            self.logs = []

        def on_log(self, args, state, control, logs=None, **_):
            self.logs.append((state.global_step, logs))

    def trained(*callbacks):
        data = [
            {"input_ids": ids, "labels": ids}
            for ids in np.random.default_rng(0).integers(VOCAB, size=(20, 8)).tolist()
        ]
        arguments = TrainingArguments(
            tmp_path, max_steps=5, logging_steps=1, save_strategy="no", use_cpu=True
        )
        model, reporter = tiny_model(hidden_dropout=0.3), Reporter()
        Trainer(
            model,
            arguments,
            train_dataset=data,
            processing_class=tiny_tokenizer(),
            callbacks=[reporter, *callbacks],
        ).train()
        return model, reporter.logs, (random.random(), np.random.random(), torch.rand(1).item())

    callback = pga.PGACallback(iter(passages(40)), every=2, **SMALL)
    (plain, plain_logs, plain_next), (watched, logs, watched_next) = trained(), trained(callback)
    assert all(
        torch.equal(a, b) for a, b in zip(plain.parameters(), watched.parameters(), strict=True)
    )
    assert plain_next == watched_next and len(logs) == len(plain_logs) + 4
    scores = {step: entry for step, entry in logs if "pga/min_z" in entry}
    assert list(scores) == [0, 2, 4, 5]
    assert callback.plot().collections[0].get_array().shape == (4, 4)
    assert scores[5]["pga/z_layer_3"] == pytest.approx(
        pga.measure(watched, tokenizer=tiny_tokenizer(), **SMALL).table.z[3]
    )
