"""Any causal language model, against Hugging Face's own outputs for single, unpadded contexts."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import FAMILIES, SAMPLE, SMALL, VOCAB, save_model, tiny_model, tiny_tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, BertForMaskedLM

import pga_nbdev as pga
from pga_nbdev.models.patching import patch_one_by_one, patch_together, patcher

IDS = [
    np.random.default_rng(length).integers(2, VOCAB, length).tolist()
    for length in (17, 1, 16, 15, 3, 9)
]


def close(found, wanted, tolerance=1e-4):
    return np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted)


@pytest.mark.parametrize("family", FAMILIES)
def test_states_lens_and_patches(family, tmp_path):
    folder = save_model(tmp_path / family, family)
    model = AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager"
    ).requires_grad_(False)
    pga.extract(folder, IDS, min_tokens=1)
    states = pga.extract(folder, IDS, min_tokens=1)  # all from the cache, the head too
    for i, ids in enumerate(IDS):
        alone = model(torch.tensor([ids]), output_hidden_states=True, use_cache=False)
        wanted = [layer[0, -1] for layer in alone.hidden_states]
        if family == "mamba" and not torch.equal(
            wanted[0], embedded := model.get_input_embeddings().weight[ids[-1]]
        ):
            wanted = [
                embedded,
                *wanted[:-2],
                wanted[-1],
            ]  # it lists each block's output, not its input
        assert all(
            close(ours, theirs.numpy())
            for ours, theirs in zip(states.hidden[:, i], wanted, strict=True)
        )
        assert close(
            states.head.logits(states.head.normalise(states.prenorm[i])),
            alone.logits[0, -1].numpy(),
        )
    shared = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert states.head.tied == shared

    with states.subject.running() as network:
        patch, layers = patcher(network, IDS[0]), np.arange(4)
        assert (patch.func is patch_together) == (family not in ("mamba", "bloom", "gemma3_text"))
        assert close(
            patch(IDS[0], layers, states.hidden[:, 0]), np.tile(states.hidden[-1, 0], (4, 1))
        )
        swapped = patch(IDS[0], layers, states.hidden[:, 2])
        assert close(swapped, patch_one_by_one(network, IDS[0], layers, states.hidden[:, 2]))
        assert not close(swapped[1], states.hidden[-1, 0], 0.01)

    mixed = pga.extract(folder, IDS, min_tokens=1, precision="mixed").hidden
    assert close(mixed, states.hidden, 0.05) and (
        family == "mamba" or not np.array_equal(mixed, states.hidden)
    )


def test_bfloat16_is_near_float32_and_cached_apart(folder):
    exact, rough = (
        pga.extract(folder, **SAMPLE, precision=name).hidden for name in ("float32", "bfloat16")
    )
    assert close(rough, exact, 0.05) and not close(rough, exact, 1e-4)


@pytest.mark.parametrize("family", ["gpt_neox", "gemma2", "granite"])
def test_the_loss_is_the_models_own(family):
    model, contexts = tiny_model(family), [ids for ids in IDS if len(ids) > 1]
    wanted = [
        model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() for ids in contexts
    ]
    assert pga.extract(model, contexts, min_tokens=2, loss=True).loss == pytest.approx(
        wanted, rel=1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_model_object_comes_back_unchanged(dtype, cache):
    model = tiny_model(hidden_dropout=0.5).to(dtype).train()
    model.gpt_neox.layers[1].eval()
    model.gpt_neox.layers[0].register_forward_hook(lambda *_: None)

    def condition():
        modules = [
            (m.training, [*m._forward_hooks], [*m._forward_pre_hooks], set(vars(m)))
            for m in model.modules()
        ]
        return modules, [
            (w.dtype, w.device, w.requires_grad, w.sum().item()) for w in model.parameters()
        ]

    before = condition()
    first, second = (pga.measure(model, tokenizer=tiny_tokenizer(), **SMALL) for _ in range(2))
    assert condition() == before and first.table.equals(second.table) and not cache.exists()
    assert first.run["precision"] == str(dtype).removeprefix("torch.")


def test_an_adapter_folder_equals_its_merged_model(folder, tmp_path):
    from peft import LoraConfig, get_peft_model

    adapted = get_peft_model(
        AutoModelForCausalLM.from_pretrained(folder), LoraConfig(r=4, init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    found = pga.extract(tmp_path / "adapter", **SAMPLE).hidden
    assert close(found, pga.extract(adapted, tokenizer=tiny_tokenizer(), **SAMPLE).hidden)
    assert not close(found, pga.extract(folder, **SAMPLE).hidden, 0.01)


def test_tied_embeddings_are_noted(folder, tmp_path):
    assert "tied" in repr(pga.measure(save_model(tmp_path / "gpt2", "gpt2"), **SMALL))
    assert "tied" not in repr(pga.measure(folder, **SMALL))


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"distinct": "no"}, "True or False"),
        ({"tokenizer": 2}, "Hugging Face tokenizer or processor"),
        ({"basis": np.eye(32)[:, :6], "readout": "folded"}, "one or the other"),
        ({"texts": ["The same long opening, then " + str(i) for i in range(40)]}, "identical"),
    ],
)
def test_a_researchers_slip_is_named(folder, option, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.measure(folder, **SMALL | option)


def test_another_models_tokenizer_is_noted():
    for eos, noted in ((1, False), (9, True)):
        profile = pga.measure(
            tiny_model(eos_token_id=eos),
            tokenizer=tiny_tokenizer(),
            device=torch.device("cpu"),
            **SMALL,
        )
        assert ("EOS is not the model's" in repr(profile)) == noted


def test_a_common_last_token_leaves_only_layer_0_unscored(folder):
    contexts = np.c_[np.random.default_rng(0).integers(2, VOCAB, (40, 11)), np.full(40, 7)]
    profile = pga.measure(folder, contexts, **SMALL)
    assert profile.table.z.isna().tolist() == [
        True,
        False,
        False,
        False,
    ] and "Layer 0 was not scored" in repr(profile)


def saved(model, folder):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def overflowing():
    model = tiny_model()
    model.gpt_neox.layers[1].mlp.dense_4h_to_h.bias.data[0] = torch.inf
    return model


def without(folder, pattern):
    for file in folder.glob(pattern):
        file.unlink()
    return folder


def truncated(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:5000])
    return folder


T5 = {"vocab_size": VOCAB, "d_model": 32, "d_ff": 32, "num_layers": 1}
REFUSED = {
    "is an encoder\\.": lambda path: saved(BertForMaskedLM(tiny_model("bert").config), path),
    "not causal": lambda path: tiny_model("bert"),
    "encoder-decoder": lambda path: saved(
        AutoModel.from_config(AutoConfig.for_model("t5", **T5)), path
    ),
    "filled at random": lambda path: saved(tiny_model().base_model, path),
    "no language-model head": lambda path: tiny_model().base_model,
    "has no tokenizer": lambda path: without(save_model(path), "tokenizer*"),
    "lacks its weights": lambda path: without(save_model(path), "*.safetensors"),
    "no readable config.json": lambda path: without(save_model(path), "config.json"),
    "Cannot load": lambda path: truncated(save_model(path)),
    "has 8 positions": lambda path: save_model(path, "gpt2", max_position_embeddings=8),
    "from width 32 to 16": lambda path: tiny_model(
        "opt", word_embed_proj_dim=16, do_layer_norm_before=False
    ),
    "layer 2 are not finite.*float32": lambda path: overflowing(),
    "outside 0 to 99": lambda path: tiny_model(vocab_size=100),
    "hub id, a folder, a Hugging Face model or": lambda path: torch.nn.Linear(2, 2),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_that_cannot_be_measured_is_refused(cause, tmp_path):
    model = REFUSED[cause](tmp_path / "model")
    with pytest.raises(pga.PGAError, match=cause):
        pga.measure(
            model,
            tokenizer=tiny_tokenizer() if isinstance(model, torch.nn.Module) else None,
            **SMALL,
        )


def test_repository_code_runs_only_when_trusted(tmp_path, monkeypatch):
    folder = save_model(tmp_path / "llama", "llama")
    custom, marker = shutil.copytree(folder, tmp_path / "custom"), tmp_path / "ran"
    (custom / "own.py").write_text(
        f"open({str(marker)!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    }
    (custom / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | classes)
    )
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    with pytest.raises(pga.PGAError, match="trust_remote_code=True"):
        pga.extract(custom, **SAMPLE)
    assert not marker.exists()
    assert close(
        pga.extract(custom, **SAMPLE, trust_remote_code=True).hidden,
        pga.extract(folder, **SAMPLE).hidden,
    )
    assert marker.exists()


@pytest.mark.parametrize(
    "option", [{"k": 32}, {"layers": "9"}, {"ccr": 39}, {"n": 3}, {"n": 2000}, {"basis": np.eye(5)}]
)
def test_options_are_checked_before_any_weight_is_read(option, tmp_path):
    with pytest.raises(pga.PGAError) as refusal:
        pga.measure(without(save_model(tmp_path / "model"), "*.safetensors"), **SMALL | option)
    assert "lacks its weights" not in str(refusal.value)
