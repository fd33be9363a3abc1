"""Sites, attribution, the Fisher readout and ablation, each against plain hooks."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FAMILIES, FLAGS, SAMPLE, SMALL, VOCAB, save_model, tiny_model, tiny_tokenizer
from scipy import stats

import pga_nbdev as pga
from pga_nbdev.analyses.ablate import rotation_edits
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.models import gradients

rng = np.random.default_rng(0)
IDS = [rng.integers(2, VOCAB, size=rng.integers(9, 12)).tolist() for _ in range(24)]
TOKENS = {"min_tokens": 1}
WRITERS = {  # the modules whose outputs are added, and their scale
    "gpt_neox": ("attention", "mlp", 1),
    "gpt2": ("attn", "mlp", 1),
    "phi": ("self_attn", "mlp", 1),
    "opt": ("self_attn", "fc2", 1),
    "mixtral": ("self_attn", "mlp", 1),
    "gemma2": ("post_attention_layernorm", "post_feedforward_layernorm", 1),
    "olmo2": ("post_attention_layernorm", "post_feedforward_layernorm", 1),
    "granite": ("self_attn", "mlp", 0.3),
    "bloom": ("self_attention.dense", "mlp.dense_4h_to_h", 1),
    "falcon": ("self_attention", "mlp", 1),
}


def blocks_of(model):
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


def by_hooks(model, name, ids=IDS):
    """What the module of this name in each block returns at the last position, (L, n, d)."""
    kept = []

    def keep(_, __, output):
        kept.append(
            (output[0] if isinstance(output, tuple) else output)
            .reshape(-1, 32)[-1]
            .detach()
            .clone()
        )

    hooks = [block.get_submodule(name).register_forward_hook(keep) for block in blocks_of(model)]
    for context in ids:
        model(torch.tensor([context]))
    for hook in hooks:
        hook.remove()
    return torch.stack(kept).reshape(len(ids), -1, 32).transpose(0, 1).numpy()


@pytest.mark.parametrize("family", WRITERS)
def test_the_sites_are_what_plain_hooks_see(family):
    attn, mlp, scale = WRITERS[family]
    model = tiny_model(family, **{"residual_multiplier": scale} if scale != 1 else {})
    states = pga.extract(model, IDS[:6], sites=True, **TOKENS)
    for found, name in ((states.attn, attn), (states.mlp, mlp)):
        assert (
            np.allclose(found[1:], scale * by_hooks(model, name, IDS[:6]), atol=1e-4)
            and not found[0].any()
        )


def test_the_sites_in_half_precision_and_with_a_shared_expert():
    model = tiny_model("llama").bfloat16()
    assert np.allclose(
        pga.extract(model, IDS[:6], sites=True, **TOKENS).mlp[1:],
        by_hooks(model.float(), "mlp", IDS[:6]),
        atol=0.15,
    )
    model = tiny_model(
        "granitemoeshared", **FAMILIES["llama"], num_local_experts=3, shared_intermediate_size=16
    )
    both = by_hooks(model, "block_sparse_moe", IDS[:6]) + by_hooks(model, "shared_mlp", IDS[:6])
    assert np.allclose(pga.extract(model, IDS[:6], sites=True, **TOKENS).mlp[1:], both, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "changes"),
    [("mamba", {}), ("opt", {"do_layer_norm_before": False})],
    ids=["one sublayer", "post-norm"],
)
def test_a_model_with_no_split_is_refused_for_sites_alone(family, changes, tmp_path):
    folder = save_model(tmp_path / "model", family, **changes)
    assert pga.measure(folder, **SMALL).table.z.notna().all()
    with pytest.raises(pga.PGAError, match="no attn and mlp sites"):
        pga.measure(folder, **SMALL, site="mlp")


def test_all_sites_come_from_one_pass(folder, passes, pga_command):
    pga.measure(folder, **SMALL)
    once, states = len(passes), pga.extract(folder, **SAMPLE, sites=True)
    for site in ("attn", "mlp"):
        table = pga.measure(folder, **SMALL, site=site, bootstrap=3).table
        wanted = pga.subspace_pga(
            getattr(states, site)[1:], states.unembedding, k=6, n_null=10, bootstrap=3
        ).table
        assert table.layer.tolist() == [1, 2, 3] and np.allclose(
            table[["z", "z_low"]], wanted[["z", "z_low"]]
        )
    assert (
        "site: mlp" in pga_command("measure", folder, *FLAGS, "--site", "mlp")[1]
        and len(passes) == once
    )
    assert pga.compare(
        folder, folder, **SMALL, site="attn", bootstrap=2
    ).table.layer_a.tolist() == [1, 2, 3]
    with pytest.raises(pga.PGAError, match="Layer 0 is the embedding"):
        pga.measure(folder, **SMALL, site="attn", layers="0-1")


def test_diagnose_names_the_planted_writer_and_saves_its_components(tmp_path, passes):
    model = tiny_model().requires_grad_(False)
    model.get_output_embeddings().weight[:, :8] *= 20
    model.gpt_neox.layers[1].mlp.dense_4h_to_h.weight[-3:] *= 40
    ids = rng.integers(2, 40, size=(80, 14)).tolist()
    ids = [context[: 9 + i % 5] for i, context in enumerate(ids)]
    found = pga.diagnose(model, ids, k=8, n_null=30, fisher_n=20, **TOKENS)
    assert (
        found.profile.masked == [2]
        and len(passes) // 80 == 2  # one pass gives the states and sites, and one the means
        and "written most by MLP 2 (" in found.cause(2)
    )
    states, direction = pga.extract(model, ids, **TOKENS), found.directions[2][:, 0]
    scores, shares = (
        states.hidden[2] @ direction,
        found.attribution.query("layer == 2 and component == 2").set_index(["writer", "block"]),
    )
    assert shares.share.sum() == pytest.approx(1) and len(shares) == 5
    for writer, name in (("attn", "attention"), ("mlp", "mlp")):
        wanted = [
            np.cov(part @ direction, scores)[0, 1] / scores.var(ddof=1)
            for part in by_hooks(model, name, ids)[:2]
        ]
        assert shares.share[writer].tolist() == pytest.approx(wanted, abs=1e-4)
    entropy = [
        stats.entropy(model(torch.tensor([context])).logits[0, -1].softmax(0)) for context in ids
    ]
    frequency = [sum(other.count(context[-1]) for other in ids) for context in ids]
    wanted = [
        stats.spearmanr(scores, values).statistic
        for values in (entropy, list(map(len, ids)), frequency)
    ]
    assert found.components.filter(like="rho_").iloc[0].tolist() == pytest.approx(wanted, abs=2e-3)
    of_layer = found.components.query("layer == 2")
    saved = np.load(found.save(tmp_path) / "components_layer2.npy")
    by_number = pga.ablate(states, layer=2, components=of_layer.component.tolist())
    assert pga.ablate(states, layer=2, basis=saved).kl[0] == pytest.approx(
        by_number.kl[0], rel=1e-4
    )
    assert (
        pga.measure(states, basis=saved, n_null=20).table.rho[2] > 0.5
        and (tmp_path / "writers.png").exists()
    )


def test_the_fisher_readout_against_plain_hooks():
    model, ids = tiny_model(), [*IDS, rng.integers(VOCAB, size=20).tolist()]
    sums, modules = np.zeros((4, 32, 32)), [*model.gpt_neox.layers, model.gpt_neox.final_layer_norm]
    for i, context in enumerate(ids):
        streams = []
        hooks = [
            m.register_forward_pre_hook(lambda _, given, kept=streams: kept.append(given[0]))
            for m in modules
        ]
        log_probs = model(torch.tensor([context])).logits[0].log_softmax(-1)
        levels = torch.tensor(np.random.default_rng([5, i]).random(len(context)))
        sampled = (log_probs.exp().cumsum(-1) < levels[:, None]).sum(-1)
        for layer, gradient in enumerate(
            torch.autograd.grad(log_probs[range(len(context)), sampled].sum(), streams)
        ):
            rows = gradient[0, 8 if len(context) >= 16 else len(context) // 2 :].numpy()
            sums[layer] += rows.T @ rows
        for hook in hooks:
            hook.remove()
    states = pga.extract(model, ids, **TOKENS)
    wanted = pga.subspace_pga(
        [*states.hidden[:-1], states.prenorm], basis=np.linalg.eigh(sums)[1][..., -6:], n_null=2
    )
    found = pga.measure(model, ids, readout="fisher", k=6, n_null=2, seed=5, **TOKENS)
    assert np.allclose(found.table.rho, wanted.table.rho, atol=1e-3)


def test_the_fisher_readout_ignores_where_the_gain_is_kept_and_leaves_the_model_alone():
    model = tiny_model(hidden_dropout=0.5).train()
    model.gpt_neox.embed_in.requires_grad_(False)
    head, norm = model.get_output_embeddings().weight, model.gpt_neox.final_layer_norm
    head.grad, random_state = torch.ones_like(head), torch.get_rng_state()

    def rhos():
        return [
            pga.measure(model, IDS, readout=name, k=6, n_null=2, **TOKENS).table.rho
            for name in ("raw", "fisher")
        ]

    weights, before = [weight.clone() for weight in model.parameters()], rhos()
    assert all(map(torch.equal, weights, model.parameters())) and torch.equal(
        random_state, torch.get_rng_state()
    )
    assert [weight is head for weight in model.parameters() if weight.grad is not None] == [
        True
    ] and (head.grad == 1).all()
    assert (
        all(module.training for module in model.modules())
        and not model.gpt_neox.embed_in.weight.requires_grad
    )
    with torch.no_grad():
        factors = torch.linspace(-2, 2, 32).exp()
        norm.weight *= factors
        norm.bias *= factors
        head /= factors
    with torch.inference_mode():
        after = rhos()
    assert np.allclose(after[1], before[1], atol=1e-3) and not np.allclose(
        after[0], before[0], atol=0.02
    )


def test_the_fisher_readout_is_cached_by_content_and_is_the_objects(folder, monkeypatch):
    first = pga.measure(folder, **SMALL, readout="fisher").table
    as_object = pga.measure(
        tiny_model(), tokenizer=tiny_tokenizer(), **SMALL, readout="fisher"
    ).table
    assert np.allclose(first.rho, as_object.rho, atol=1e-3)
    assert not np.allclose(
        pga.measure(folder, **SMALL, readout="fisher", seed=1).table.rho, first.rho
    )
    with pytest.raises(pga.PGAError, match="rank of the Fisher information, which is 6"):
        pga.measure(folder, **SAMPLE, readout="fisher", k=9, fisher_n=1)
    monkeypatch.setattr(
        gradients, "_state_gradients", lambda *_: pytest.fail("a second backward pass")
    )
    assert pga.measure(folder, **SMALL, readout="fisher").table.equals(first)
    assert len(pga.measure(folder, **SMALL | {"k": 4}, readout="fisher", site="mlp").table) == 3


def edited_by_hooks(model, layer, edits):
    """The KL, agreement and change of entropy when `edits` (n, d) are added after `layer`."""
    module, found = [*blocks_of(model), model.model.norm][layer], []
    for context, edit in zip(IDS, torch.tensor(edits, dtype=torch.float32), strict=True):
        step = torch.zeros(len(context), 32).index_copy(
            0, torch.tensor([len(context) - 1]), edit[None]
        )
        plain = model(torch.tensor([context])).logits[0, -1].softmax(0)
        with module.register_forward_pre_hook(
            lambda _, given, step=step: (given[0] + step, *given[1:])
        ):
            moved = model(torch.tensor([context])).logits[0, -1].softmax(0)
        change = stats.entropy(moved) - stats.entropy(plain)
        found.append((stats.entropy(plain, moved), plain.argmax() == moved.argmax(), change))
    return np.mean(found, axis=0)


@pytest.mark.parametrize(("family", "layer"), [("llama", 0), ("gemma3_text", 2), ("llama", 3)])
def test_ablation_against_plain_hooks(family, layer):
    model = tiny_model(family).requires_grad_(False)
    states = pga.extract(model, IDS, **TOKENS)
    stream = [*states.hidden[:-1], states.prenorm][layer]
    centred = stream - stream.mean(0)
    axes = np.linalg.svd(centred).Vh
    table = pga.ablate(model, IDS, layer=layer, components="2-3", **TOKENS).set_index("arm")
    for arm, rows in (("given", axes[1:3]), ("next components", axes[3:5])):
        wanted = edited_by_hooks(model, layer, -centred @ rows.T @ rows)
        assert table.loc[arm, ["kl", "agreement", "entropy_change"]].tolist() == pytest.approx(
            wanted, rel=0.01, abs=1e-5
        )
    norms = table.edit_norm
    assert (
        norms["random, equal norm"] == pytest.approx(norms["given"])
        and norms["random"] < norms["given"]
    )
    for name in ("kl", "agreement", "entropy_change"):
        assert (
            (table[f"{name}_low"] <= table[name]) & (table[name] <= table[f"{name}_high"])
        ).all()
    outside = pga.ablate(states, layer=layer, basis=3 * axes[1]).kl[
        3
    ]  # the strongest direction outside is the first
    assert outside == pytest.approx(
        edited_by_hooks(model, layer, -centred @ axes[:1].T @ axes[:1])[0], rel=0.01
    )


@pytest.mark.parametrize(("family", "layer"), [("gpt_neox", 1), ("llama", 2), ("llama", 3)])
def test_a_band_with_the_norm_held_and_several_draws_against_hooks(family, layer):
    model = tiny_model(family).requires_grad_(False)
    norm = model.gpt_neox.final_layer_norm if family == "gpt_neox" else model.model.norm
    states = pga.extract(model, IDS, **TOKENS)
    table = pga.ablate(states, layer=layer, band="bottom", n_bands=4, hold_norm=True, draws=3)

    def centring(x):
        return x - x.mean(-1, keepdims=True) * (family == "gpt_neox")

    def kl(edits):
        found = []
        for context, edit, plain in zip(IDS, edits, states.prenorm, strict=True):
            scale = float(np.sqrt((centring(plain) ** 2).mean() + states.head.eps))
            step = torch.zeros(len(context), 32)
            step[-1] = torch.tensor(edit)

            def hold(_, given, __, scale=scale):
                return centring(given[0]) / scale * norm.weight + getattr(norm, "bias", 0)

            before = model(torch.tensor([context])).logits[0, -1].softmax(0)
            entered = [*blocks_of(model), norm][layer]
            add = entered.register_forward_pre_hook(lambda _, x, step=step: (x[0] + step, *x[1:]))
            with add, norm.register_forward_hook(hold):
                after = model(torch.tensor([context])).logits[0, -1].softmax(0)
            found.append(stats.entropy(before.double(), after.double()))
        return np.mean(found)

    rows = states.unembedding - states.unembedding.mean(0)
    bottom = np.linalg.svd(centring(rows * states.head.gain)).Vh[-8:].T
    stream = [*states.hidden[:-1], states.prenorm][layer]
    given, *random = (
        (stream.mean(0) - stream) @ basis @ basis.T for basis in (bottom, *null_bases(32, 8, 3))
    )
    length = np.linalg.norm(given, axis=1, keepdims=True)
    scaled = [edit * length / np.linalg.norm(edit, axis=1, keepdims=True) for edit in random]
    wanted = [kl(given), np.mean(list(map(kl, random))), np.mean(list(map(kl, scaled)))]
    assert table.kl[:3].tolist() == pytest.approx(wanted, rel=0.01)
    free = pga.ablate(states, layer=layer, band=4, n_bands=4, draws=1)
    assert free.kl[0] != pytest.approx(wanted[0], rel=0.02)


def test_a_control_that_cannot_be_built_is_left_out(caplog):
    table = pga.ablate(tiny_model(), IDS, layer=1, components="1-20", **TOKENS)
    assert table.arm.tolist() == ["given", "random", "random, equal norm"]
    assert table.notna().all().all() and "'next components' is left out" in caplog.text


@pytest.mark.parametrize("family", ["gpt_neox", "bloom"])
def test_contexts_of_one_text_share_a_patched_pass(family):
    states = pga.extract(tiny_model(family), IDS[:6], n=18, per_text=3, **TOKENS)
    apart = states.select(np.arange(18).reshape(6, 3).T.ravel())  # no two neighbours share a text
    shared, alone = (pga.ablate(one, layer=1, band="top", draws=1) for one in (states, apart))
    assert np.allclose(shared.drop(columns="arm"), alone.drop(columns="arm"), rtol=1e-3, atol=1e-6)


def test_a_rotation_keeps_the_score_and_moves_it_into_the_readout():
    stream, readout = rng.normal(size=(30, 12)), np.eye(12)[:, :3]
    v = np.linalg.qr(rng.normal(size=(12, 1))).Q
    score = (stream - stream.mean(0)) @ v
    inside, outside = (
        edit[0] + score @ v.T for edit in rotation_edits(stream, v, readout, 0, 1).values()
    )
    assert np.allclose(inside[:, :3], score @ v[:3].T / np.linalg.norm(v[:3])) and np.allclose(
        inside[:, 3:], 0
    )
    assert np.allclose(outside[:, :3], 0) and np.allclose(
        np.linalg.norm(outside, axis=1), abs(score[:, 0])
    )


def test_ablate_on_the_command_line_and_from_the_cache(folder, pga_command, tmp_path, monkeypatch):
    wanted = pga.ablate(folder, layer=1, components=[1, 3], **SAMPLE)
    monkeypatch.setattr(
        "pga_nbdev.models.model.Model.running",
        lambda _: pytest.fail("the model was loaded"),
    )
    status, out, _ = pga_command(
        "ablate", folder, *FLAGS[:6], "--layer", 1, "--components", "1,3", "--out", tmp_path
    )
    assert (
        status == 0
        and "next components" in out
        and np.allclose(pd.read_csv(tmp_path / "ablation.csv").kl, wanted.kl)
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "either components"),
        ({"components": 1, "basis": np.ones(32)}, "either components"),
        ({"components": "0-1"}, "numbers from 1"),
        ({"components": "20-33"}, "no component 33"),
        ({"components": 1, "band": 1}, "either components"),
        ({"band": 21}, "no band 21"),
        ({"band": "middle"}, "band must be"),
        ({"band": "bottom", "n_bands": 40}, "cannot be cut"),
        ({"components": 1, "draws": 0}, "draws must be"),
        ({"components": 1, "layer": 4}, "no layer 4"),
        ({"components": 1, "layer": -1}, "layer must be"),
        ({"basis": np.ones((2, 32))}, "transposed"),
        ({"components": 1, "k": 5}, "takes no k"),
    ],
)
def test_a_bad_ablation_is_refused_before_any_pass(folder, passes, given, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.ablate(folder, **SAMPLE | {"layer": 1} | given)
    assert not passes
