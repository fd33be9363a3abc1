"""Adapters, wrappers and odd layouts, against the model's own run on single, unpadded contexts."""

import json
import pickle

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import SMALL, VOCAB, tiny_model, tiny_tokenizer
from safetensors.torch import load_file, save_file
from torch import nn

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.models.model import Model
from pga_nbdev.models.patching import patch_one_by_one, patcher

IDS = [
    np.random.default_rng(i).integers(9, 300, size).tolist()
    for i, size in enumerate((14, 13, 12, 12, 11, 4, 1))
]
ATTENTION = ["q_proj", "v_proj"]


def assert_right(given, owner, contexts=IDS, **options):
    states = pga.extract(given, contexts, min_tokens=1, **options)
    for index, ids in enumerate(contexts):
        with torch.no_grad():
            own = owner(input_ids=torch.tensor([ids]), output_hidden_states=True, use_cache=False)
        np.testing.assert_allclose(
            states.hidden[:, index], torch.stack(own.hidden_states)[:, 0, -1], atol=2e-4
        )
        np.testing.assert_allclose(
            states.head.logits(states.hidden[-1, index]), own.logits[0, -1], atol=2e-4
        )
    return states


def adapt(tmp_path, config, base=None, vocab=None, **saving):
    """A trained adapter, and its folder."""
    base = base or tiny_model("llama")
    base.save_pretrained(tmp_path / "base")
    base = type(base).from_pretrained(tmp_path / "base")
    if vocab:
        base.resize_token_embeddings(vocab, mean_resizing=False)
    model = peft.get_peft_model(base, config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.add_(0.1 * torch.randn_like(weight))
    model.save_pretrained(tmp_path / "adapter", **saving)
    return model.eval(), tmp_path / "adapter"


def lora(targets=ATTENTION, **more):
    return peft.LoraConfig(r=2, target_modules=targets, task_type="CAUSAL_LM", **more)


ADAPTERS = {
    "dora": lambda: lora(use_dora=True),
    "head and embedding": lambda: lora(["lm_head", "embed_tokens"]),
    "whole modules": lambda: lora(modules_to_save=["lm_head", "norm"]),
    "single tokens": lambda: lora(trainable_token_indices=[IDS[0][-1], IDS[2][3]]),
    "repeated blocks": lambda: lora(layer_replication=[(0, 3), (1, 3)]),
    "ia3": lambda: peft.IA3Config(task_type="CAUSAL_LM"),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_on_a_tied_model_is_measured_unmerged(kind, tmp_path):
    model, folder = adapt(tmp_path, ADAPTERS[kind](), tiny_model("llama", tie_word_embeddings=True))
    for given in (model, folder):
        states = assert_right(given, model)
        assert Model(given, Options()).shape == (len(states.hidden), 32)
        assert states.head.tied == (kind not in ("head and embedding", "whole modules"))
        if kind != "prompt":
            np.testing.assert_allclose(
                states.embedding()[states.last_token], states.hidden[0], atol=1e-5
            )
    ids = torch.tensor(IDS[1:2])
    loss = nn.functional.cross_entropy(
        model(input_ids=ids).logits[0, -len(IDS[1]) : -1], ids[0, 1:]
    )
    assert pga.extract(folder, IDS[:3], min_tokens=2, loss=True).loss[1] == pytest.approx(
        loss.item(), rel=1e-4
    )


def test_an_adapter_that_a_token_switches_on(tmp_path):
    model, folder = adapt(tmp_path, lora(alora_invocation_tokens=[7]))
    contexts = [
        *IDS,
        [*IDS[0][:5], 7, *IDS[1][:7]],
        [*IDS[0][:11], 7],
    ]  # padding would repeat the last one
    for given in (model, folder):
        states = assert_right(given, model, contexts)
    with states.running() as network:
        assert patcher(network, IDS[0]).func is patch_one_by_one


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("vocab", [VOCAB + 5, VOCAB - 5])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [VOCAB - 6]},
    ],
)
def test_an_adapter_with_its_own_vocabulary(vocab, more, tmp_path):
    model, folder = adapt(tmp_path, lora(**more), vocab=vocab)
    assert_right(folder, model, [*IDS, [5, vocab - 1]])
    with pytest.raises(pga.PGAError, match=f"outside 0 to {vocab - 1}"):
        pga.extract(folder, [[5, vocab]], min_tokens=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "more",
    [
        {"trainable_token_indices": [VOCAB]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ],
)
def test_added_tokens_on_a_tied_model(more, tmp_path):
    model, folder = adapt(
        tmp_path, lora(**more), tiny_model("llama", tie_word_embeddings=True), VOCAB + 5
    )
    for given in (model, folder):
        assert assert_right(given, model, [*IDS, [5, VOCAB]]).head.tied


def test_added_tokens_whose_rows_were_not_saved_are_refused(tmp_path):
    _, folder = adapt(
        tmp_path,
        lora(modules_to_save=["embed_tokens"]),
        vocab=VOCAB + 5,
        save_embedding_layers=False,
    )
    with pytest.raises(pga.PGAError, match="added tokens, but lacks their rows"):
        pga.extract(folder, IDS, min_tokens=1)


def rewrite(folder, change):
    file = folder / "adapter_model.safetensors"
    save_file(change({name: weight.clone() for name, weight in load_file(file).items()}), file)


def configure(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


DAMAGE = [
    (
        "do not fit",
        lambda folder: rewrite(folder, lambda state: {f"x.{name}": state[name] for name in state}),
    ),
    ("1 are missing", lambda folder: rewrite(folder, lambda state: dict(list(state.items())[1:]))),
    ("have no place", lambda folder: configure(folder, target_modules=["q_proj"])),
    ("size mismatch", lambda folder: configure(folder, r=3)),
    ("is damaged", lambda folder: configure(folder, peft_type="UNHEARD_OF")),
    ("is damaged", lambda folder: (folder / "adapter_model.safetensors").write_bytes(b"cut")),
    ("lacks its weights", lambda folder: (folder / "adapter_model.safetensors").unlink()),
    ("lacks its adapter_config", lambda folder: (folder / "adapter_config.json").unlink()),
    ("no readable adapter_config", lambda folder: (folder / "adapter_config.json").write_text("3")),
    ("its own base", lambda folder: configure(folder, base_model_name_or_path=str(folder))),
]


@pytest.mark.parametrize(("cause", "damage"), DAMAGE)
def test_a_damaged_adapter_is_refused(cause, damage, tmp_path):
    _, folder = adapt(tmp_path, lora())
    damage(folder)
    with pytest.raises(pga.PGAError, match=cause):
        pga.extract(folder, IDS, min_tokens=1)


def test_an_adapter_on_an_adapter(tmp_path):
    lower, folder = adapt(tmp_path / "lower", lora())
    upper, top = adapt(tmp_path / "upper", lora(["o_proj"]), lower.merge_and_unload())
    configure(top, base_model_name_or_path=str(folder))
    assert_right(top, upper)


def with_vision():
    """A vision tower as deep as the text blocks, and heavier, in no class of the causal LMs."""
    sizes = {
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
    }
    vision = transformers.CLIPVisionConfig(**sizes, image_size=8, patch_size=4)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=tiny_model("llama").config, image_token_index=2
    )
    return transformers.LlavaForConditionalGeneration(config).eval()


def test_a_multimodal_model_and_its_adapter(tmp_path):
    model = with_vision()
    adapted, folder = adapt(tmp_path, lora(), model)
    for given, owner in (
        (model, model),
        (tmp_path / "base", model),
        (adapted, adapted),
        (folder, adapted),
    ):
        assert_right(given, owner)


@pytest.mark.skipif(not hasattr(transformers, "CLIPImageProcessorPil"), reason="old transformers")
def test_a_processor_stands_for_its_tokenizer(tmp_path):
    model = tiny_model()
    processor = transformers.LlavaProcessor(transformers.CLIPImageProcessorPil(), tiny_tokenizer())
    wanted = pga.measure(model, tokenizer=tiny_tokenizer(), **SMALL).table
    assert pga.measure(model, tokenizer=processor, **SMALL).table.equals(wanted)
    callback = pga.PGACallback(**SMALL)
    callback.on_train_begin(
        None, transformers.TrainerState(), None, model=model, processing_class=processor
    )
    assert callback.history[0]["pga/z_layer_3"] == pytest.approx(wanted.z[3])


@pytest.mark.parametrize("how", ["whole", "in place", "by block"])
def test_a_compiled_model_that_has_already_run(how, tmp_path):
    model = tiny_model("llama")
    if how == "whole":
        model = torch.compile(model, backend="eager")
    elif how == "in place":
        model.compile(backend="eager")
    else:
        model.model.layers = nn.ModuleList(
            torch.compile(block, backend="eager") for block in model.model.layers
        )
    with torch.no_grad():
        model(input_ids=torch.tensor([range(3, 11)]), use_cache=False)
    model.save_pretrained(tmp_path)
    for given in (model, tmp_path):
        assert_right(given, tiny_model("llama"))


def test_a_model_can_still_be_pickled():
    model = tiny_model("llama")
    pga.extract(model, IDS, min_tokens=1)
    assert_right(pickle.loads(pickle.dumps(model)), model)


def test_blocks_that_run_twice():
    model = tiny_model("llama", num_hidden_layers=4)
    model.model.layers[2] = model.model.layers[0]
    with pytest.raises(pga.PGAError, match="with and without its key-value cache"):
        pga.extract(model, IDS, min_tokens=1)
    model.config.use_cache = False
    states = assert_right(model, model)
    with states.running() as network:  # a patch at the second visit leaves the first alone
        patched = patcher(network, IDS[0])(IDS[0], np.array([0, 2]), states.hidden[[0, 2], 0])
    np.testing.assert_allclose(patched, states.hidden[[-1, -1], 0], atol=1e-4)


@pytest.mark.skipif("dory" not in transformers.CONFIG_MAPPING, reason="old transformers")
def test_a_checkpoint_that_loops_announces_the_layers_that_run(tmp_path):
    loop = {
        "n_input_layers": 1,
        "n_output_layers": 1,
        "n_recurrent_layers": 1,
        "n_recurrent_loops": 3,
    }
    model = tiny_model("dory", num_key_value_heads=2, **loop)
    model.save_pretrained(tmp_path)
    assert Model(tmp_path, Options()).shape == (6, 32)
    assert_right(tmp_path, model)


def test_a_second_stream_that_joins_at_the_final_norm_is_refused():
    model = tiny_model("llama")
    norm = model.model.norm
    norm.forward = lambda states, other: type(norm).forward(norm, states + other)
    norm.register_forward_pre_hook(lambda _, args: (args[0], args[0].flip(-1)))
    with pytest.raises(pga.PGAError, match="several residual streams"):
        pga.extract(model, IDS, min_tokens=1)


def test_states_that_do_not_enter_the_blocks_come_from_the_models_own_list(caplog):
    model = tiny_model("llama")
    model.model.layers[1].register_forward_pre_hook(lambda _, args: (2 * args[0], *args[1:]))
    states = assert_right(model, model)
    assert "one context at a time" in caplog.text
    with states.running() as network, pytest.raises(pga.PGAError, match="cannot be set"):
        patch_one_by_one(network, IDS[0], np.array([1]), states.hidden[[1], 0])


def test_longrope_on_both_sides_of_its_threshold(tmp_path):
    rope = {
        "rope_type": "longrope",
        "short_factor": [1.0] * 4,
        "long_factor": [2.0, 3.0, 9.0, 30.0],
        "rope_theta": 1e3,
    }
    sizes = {"max_position_embeddings": 64, "original_max_position_embeddings": 12}
    model = tiny_model("phi3", rope_parameters=rope, **sizes)
    model.save_pretrained(tmp_path)
    for given in (model, tmp_path):
        assert_right(given, model)


FAULTS = {
    "padded": lambda states: states,
    "equal": lambda states: states * (1.01 if states.shape[1] > 12 else 1),
    "single": lambda states: states + 0.01 * (states - states.mean(0)),
}


@pytest.mark.parametrize("batching", FAULTS)
def test_the_quickest_right_batching_is_found_by_trial(batching):
    model = tiny_model("llama")
    model.model.layers[1].mlp.register_forward_hook(lambda _, __, states: FAULTS[batching](states))
    states = assert_right(model, model)
    with states.running() as network:
        np.testing.assert_allclose(network.states(IDS)[0], states.hidden, atol=1e-4)
        assert network.batching == batching


@pytest.mark.parametrize("from_length", [1, 13])
def test_a_model_that_reads_its_weights_directly_runs_without_fast_products(
    from_length, tmp_path, monkeypatch
):
    model = tiny_model("llama")
    model.save_pretrained(tmp_path)
    usual = type(model.model.layers[0].mlp).forward

    def forward(self, states):
        return usual(self, states) + (
            self.up_proj.weight[0] if states.shape[1] >= from_length else 0
        )

    monkeypatch.setattr(type(model.model.layers[0].mlp), "forward", forward)
    assert_right(tmp_path, model)


class IntegerHead(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.register_buffer("scales", weight.detach().abs().amax(1) / 127)
        self.register_buffer(
            "weight", (weight.detach() / self.scales[:, None]).round().to(torch.int8)
        )

    def forward(self, states):
        return states @ self.weight.T.to(states) * self.scales


@pytest.mark.filterwarnings("ignore")
def test_quantised_layers():
    model = tiny_model("llama")
    with pytest.raises(pga.PGAError, match="head is quantised"):
        pga.extract(torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), IDS, min_tokens=1)
    model.lm_head = IntegerHead(model.lm_head.weight)
    before = assert_right(model, model).subject.fingerprint
    model.lm_head.scales.mul_(2)
    assert Model(model, Options()).fingerprint != before
    model.model = torch.ao.quantization.quantize_dynamic(model.model, {nn.Linear})
    assert assert_right(model, model).subject.fingerprint != before


@pytest.mark.parametrize(
    ("part", "value", "cause"),
    [
        ("lm_head.weight", torch.nan, "weights of the head are not finite"),
        ("lm_head.bias", torch.inf, "weights of the head are not finite"),
        ("model.final_layernorm.weight", torch.nan, "final norm are not finite"),
    ],
)
def test_a_damaged_head_is_not_blamed_on_the_states(part, value, cause):
    model = tiny_model("phi")
    model.get_parameter(part).data.view(-1)[5] = value
    with pytest.raises(pga.PGAError, match=cause):
        pga.extract(model, IDS, min_tokens=1)


def test_without_fast_products_every_layers_stream_has_a_gradient(folder):
    model = Model(folder, Options())
    model.fast_products = False
    streams = []
    with model.running() as network, torch.enable_grad():
        _, logits = network.stack.run(
            torch.tensor(IDS[:1]), lambda _, states: streams.append(states), logits=1
        )
        gradients = torch.autograd.grad(logits[0, -1, 5], streams)
    assert len(gradients) == 4 and all(gradient[0, -1].norm() > 0 for gradient in gradients)


def quantised(folder, bits, model=None):
    """A model that bitsandbytes has quantised. Some of its activations count as outliers."""
    pytest.importorskip("bitsandbytes")
    model = model or tiny_model("llama", hidden_size=64, head_dim=16)
    model.save_pretrained(folder)
    config = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, llm_int8_threshold=2.5)
    return type(model).from_pretrained(
        folder, quantization_config=config, device_map="cpu", dtype=torch.float32
    )


def patched_by_hand(model, block, ids, state):
    def replace(_, given):
        stream = given[0].clone()
        stream[0, -1] = torch.tensor(state)
        return (stream, *given[1:])

    with torch.no_grad(), block.register_forward_pre_hook(replace):
        return model(torch.tensor([ids]), output_hidden_states=True).hidden_states[-1][0, -1]


def assert_patches_right(states, model, block, ids, count=3, tolerance=2e-3):
    """`block` is the one that layer 1 enters."""
    moved = np.random.default_rng(0).normal(size=(count, states.hidden.shape[2])).astype("float32")
    with states.running() as network:
        found = patcher(network, ids, tolerance)(ids, np.ones(count, int), moved)
    wanted = [patched_by_hand(model, block, ids, state) for state in moved]
    np.testing.assert_allclose(found, np.stack(wanted), atol=2e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bits", [8, 4])
def test_bitsandbytes_as_an_object_and_as_a_folder(bits, tmp_path):
    model = quantised(tmp_path / "plain", bits)
    model.save_pretrained(tmp_path / "quantised")
    for given in (model, tmp_path / "quantised"):
        states = assert_right(given, model, sites=True)
        assert_patches_right(states, model, model.model.layers[1], IDS[0])
        with states.running() as network:
            assert network.alone == (bits == 8)
    adapted = peft.get_peft_model(model, lora(init_lora_weights=False)).eval()
    assert_right(adapted, adapted)


class SharedScale(nn.Module):
    """Rounds its input to 8 bits, at one scale for all positions and contexts."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, states):
        step = states.abs().max() / 127
        return self.layer((states / step).round() * step)


def with_shared_scales():
    model = tiny_model("llama")
    for block in model.model.layers:
        block.mlp.down_proj = SharedScale(block.mlp.down_proj)
    return model


def test_any_shared_scale_runs_one_context_at_a_time():
    model = with_shared_scales()
    assert_patches_right(assert_right(model, model), model, model.model.layers[1], IDS[0])


@pytest.mark.parametrize("seed", range(8))
def test_a_shared_scale_in_one_layer_alone(seed):
    """Here the probe's largest value can lie in its first tokens, which hides the scale."""
    model = tiny_model("llama", seed)
    attention = model.model.layers[0].self_attn
    attention.v_proj = SharedScale(attention.v_proj)
    assert_right(model, model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("leak", ["attention", "mean"])
@pytest.mark.parametrize("kind", ["bitsandbytes", "torch", "own"])
def test_rounding_excuses_no_real_look_ahead(kind, leak, tmp_path):
    if kind == "torch":
        model = tiny_model("llama")
        model.model = torch.ao.quantization.quantize_dynamic(model.model, {nn.Linear})
    else:
        model = with_shared_scales() if kind == "own" else quantised(tmp_path, 8)
    block = model.model.layers[1]
    if leak == "attention":
        block.self_attn.is_causal = False
    else:
        block.mlp.register_forward_hook(lambda _, __, out: out + 0.05 * out.mean(1, keepdim=True))
    with pytest.raises(pga.PGAError, match="not causal"):
        pga.extract(model, IDS, min_tokens=1)


@pytest.mark.parametrize("length", [20, 31, 32, 40])
@pytest.mark.parametrize("family", ["gpt_neo", "mistral"])
def test_patches_keep_a_local_window(family, length):
    """GPT-Neo counts its window by places, and Mistral's is in its mask. No trial could fail."""
    if family == "gpt_neo":
        model = tiny_model(family, window_size=32, attention_types=[[["local"], 3]])
    else:
        model = tiny_model(family, sliding_window=32, num_key_value_heads=2)
    block = (model.transformer.h if family == "gpt_neo" else model.model.layers)[1]
    ids = np.random.default_rng(0).integers(9, 300, length).tolist()
    states = pga.extract(model, [ids, *IDS], min_tokens=1)
    assert_patches_right(states, model, block, ids, count=25, tolerance=np.inf)


@pytest.mark.parametrize("limit", ["window_size", "max_position_embeddings"])
def test_patches_keep_a_limit_that_is_not_declared(limit):
    model = tiny_model("gpt_neo", attention_types=[[["local"], 3]], **{limit: 32})
    model.config.window_size = 256
    states = pga.extract(model, IDS, min_tokens=1)
    assert_patches_right(states, model, model.transformer.h[1], IDS[0], count=25)
