"""Measure every causal-LM architecture of the installed transformers, as a tiny random model.

    python scripts/architectures.py [MODEL_TYPE ...] [--csv FILE]

Each is measured as an object and from its folder, and judged against plain transformers on one
unpadded context at a time. The exit status is 1 if any gives wrong states, raises anything but a
PGAError, or is right as an object only.
"""

import argparse
import inspect
import io
import logging
import multiprocessing
import resource
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import pga_nbdev as pga
from pga_nbdev.core.errors import first_line
from pga_nbdev.core.options import Options
from pga_nbdev.models.model import Model

MOST_PARAMETERS = 20e6
MOST_BYTES = 8 << 30
MOST_SECONDS = 120  # of processor time, for one architecture
TOLERANCE = 1e-3
CONTEXTS = [
    np.random.default_rng(i).integers(3, 100, size).tolist()
    for i, size in enumerate((21, 20, 19, 12, 12, 5))
]

# Each size, and the names that configurations give it.
SIZES = {
    6: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_decoder_layers num_blocks",
    32: "hidden_size d_model n_embd emb_dim embed_dim dim embedding_size embedding_dim "
    "word_embed_proj_dim lru_width hidden_size_global adapter_in_dim adapter_input_size "
    "adapter_out_dim attention_hidden_size input_embedding_size output_embedding_size",
    48: "intermediate_size ffn_dim d_ff n_inner dff d_inner decoder_ffn_dim encoder_ffn_dim "
    "ffn_hidden_size dim_ff intermediate_size_mlp dense_intermediate_size "
    "shared_intermediate_size feed_forward_size mlp_dim",
    16: "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size "
    "kv_lora_rank q_lora_rank moe_shared_expert_intermediate_size mamba_d_head "
    "shared_experts_intermediate_size o_lora_rank index_head_dim",
    128: "vocab_size vocab_size_per_layer_input encoder_hash_byte_group_vocab "
    "ngram_vocab_size_base",
    8: "head_dim d_head kv_channels v_head_dim dim_head global_head_dim "
    "hidden_size_per_layer_input state_size mamba_d_state ssm_state_size linear_key_head_dim "
    "linear_value_head_dim chunk_size mamba_chunk_size sliding_window qk_rope_head_dim "
    "qk_nope_head_dim swa_head_dim linear_head_dim attention_head_size",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "encoder_attention_heads rotary_dim num_key_value_heads num_experts num_local_experts "
    "n_routed_experts moe_num_experts linear_num_key_heads linear_num_value_heads "
    "num_decoder_attention_heads linear_num_heads mamba_n_heads index_n_heads zero_expert_num",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts depth",
    1: "n_shared_experts n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "pad_token_id num_kv_shared_layers",
}
TINY = {name: size for size, names in SIZES.items() for name in names.split()}
TINY |= {
    "bos_token_id": 1,
    "eos_token_id": 2,
    "is_decoder": True,
    "unpadded_vocab_size": 120,
    "initializer_range": 0.2,
}

# What the names above do not settle.
_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 8, "indexer_budget": 8}
_SHARED_ATTENTION = {"attention_hidden_size": 64, "attention_head_dim": 16, "n_mamba_heads": 2}
SPECIAL: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [1, 1, 2]}}
    },
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 32, "ffn_hidden_size": 48},
    },
    "dots3_note_text": {"per_layer_config": {}, "layer_types": ["indexed_attention"] * 6},
    "dots3_note_vision_encoder": {"per_layer_config": {}},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 3]]},
    "kolibri1_1": {
        "head_dim": 16,
        "index_num_heads": 1,
        "index_layers": [4],
        "kv_source_layers": list(range(6)),
    },
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"head_dim": 16},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "mllama_text_model": {"cross_attention_layers": [2]},
    "qwen4_exp_text": _INDEXER | {"indexer_compress_ratio": 2},
    "reformer": {"axial_pos_embds_dim": [16, 16], "attn_layers": ["local"] * 3},
    "xlm": {"causal": True},
    "xmod": {"default_language": "en_XX"},
    "zamba": _SHARED_ATTENTION | {"attn_layer_period": 2, "attn_layer_offset": 1},
    "zamba2": _SHARED_ATTENTION | {"layers_block_type": ["mamba", "hybrid"] * 3},
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_settings(kind: Any) -> dict[str, Any]:
    """Arguments that make the configuration class `kind` tiny."""
    default = kind()
    names = {*inspect.signature(kind.__init__).parameters, *vars(default)}
    settings: dict[str, Any] = {name: TINY[name] for name in sorted(names & TINY.keys())}
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
    for name in kind.sub_configs:
        if isinstance(part := getattr(default, name, None), transformers.PreTrainedConfig):
            settings[name] = tiny_settings(type(part)) | (
                {"model_type": part.model_type} if part.model_type else {}
            )
    return settings | SPECIAL.get(kind.model_type, {})


def tiny_model(model_type: str) -> Any:
    """A random model, with its norms and biases random too. A large one is never allocated."""
    kind = transformers.CONFIG_MAPPING[model_type]
    config = kind(**tiny_settings(kind))
    with torch.device("meta"):
        size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"still {size:,} parameters")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        kind(**tiny_settings(kind)), dtype=torch.float32
    )
    for weight in model.requires_grad_(False).parameters():
        if weight.is_floating_point():
            weight.add_(0.05 * torch.randn_like(weight))
    if model_type == "youtu":  # from_pretrained sets its padding row to zero
        model.get_input_embeddings().weight[0] = 0
    return model.eval()


def error_of(found: Any, wanted: Any) -> float:
    if found.shape != wanted.shape:
        return np.inf
    return float((np.linalg.norm(found - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max())


def judge(given: Any, model: Any, runs: list[Any]) -> tuple[str, str]:
    """`right`, `refused`, `wrong` or `crashed`, and why."""
    logging.getLogger("pga_nbdev").handlers = [logging.StreamHandler(notes := io.StringIO())]
    try:
        promised = Model(given, Options(cache=False, device="cpu")).shape
        states = pga.extract(given, CONTEXTS, min_tokens=1, cache=False, device="cpu")
        logits = states.head.logits(states.hidden[-1])
    except pga.PGAError as error:
        return "refused", str(error).replace(str(given), "the folder")
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {first_line(error)}"
    if promised != states.hidden.shape[::2]:
        return "wrong", f"{promised} was announced, and {states.hidden.shape[::2]} given"
    own = np.stack([[layer[0, -1].numpy() for layer in run.hidden_states] for run in runs], axis=1)
    readings = [error_of(states.hidden, own)]
    # Mamba and its kin list what leaves each block, and then the normed state.
    # So the embedding is checked apart.
    embedded = model.get_input_embeddings()(torch.tensor([ids[-1] for ids in CONTEXTS])).numpy()
    ours = np.concatenate([states.hidden[1:-1], states.prenorm[None], states.hidden[-1:]])
    readings.append(max(error_of(ours, own), error_of(states.hidden[0], embedded)))
    errors = min(readings), error_of(logits, np.stack([run.logits[0, -1].numpy() for run in runs]))
    detail = "states {:.0e}, logits {:.0e}. ".format(*errors) + " ".join(notes.getvalue().split())
    return "right" if np.max(errors) < TOLERANCE else "wrong", detail


def limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))


def examine(model_type: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            model = tiny_model(model_type)
            model.save_pretrained(folder)  # first, because RWKV rescales its weights when it runs
            if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
                model.set_attn_implementation("eager")  # the fused kernels skip the cap
            runs = [
                model(torch.tensor([ids]), output_hidden_states=True, use_cache=False)
                for ids in CONTEXTS
            ]
        except Exception as error:
            return {
                "object": "not built",
                "folder": "not built",
                "detail": " ".join(str(error).split()),
            }
        as_object, detail = judge(model, model, runs)
        from_folder, more = judge(folder, model, runs)
    return {
        "object": as_object,
        "folder": from_folder,
        "detail": detail + f" / {more}" * (from_folder != as_object),
    }


def in_own_process(model_type: str) -> dict[str, str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), limit_resources) as pool:
        try:
            return pool.submit(examine, model_type).result()
        except BrokenProcessPool:
            return {"object": "crashed", "folder": "crashed", "detail": "out of memory or time"}
        except Exception as error:
            return {
                "object": "wrong",
                "folder": "wrong",
                "detail": f"could not be judged: {error!r}",
            }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model_types", nargs="*", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--csv", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    rows = []
    torch.set_num_threads(1)
    examine(
        "llama"
    )  # what the libraries set up on first use is then not set up again in each process
    for model_type in arguments.model_types:
        rows.append({"model_type": model_type} | in_own_process(model_type))
        print("{model_type:28}{object:11}{folder:11}{detail:.220}".format(**rows[-1]), flush=True)
    table = pd.DataFrame(rows)
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    print(
        f"\ntransformers {transformers.__version__}\n"
        f"{table.value_counts(['object', 'folder']).to_string()}"
    )
    faults = table[["object", "folder"]].isin(["wrong", "crashed"]).any(axis=1)
    sys.exit(int((faults | (table.object.eq("right") & table.folder.eq("refused"))).any()))


if __name__ == "__main__":
    main()
