"""Tiny random models, and small settings for them."""

import subprocess
import sys
from functools import cache
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).parents[1]
PGA = [sys.executable, "-c", "from pga_nbdev.cli.commands import main; main()"]
VOCAB = 320
SAMPLE = {"n": 40, "min_tokens": 12, "max_tokens": 12}
SMALL = SAMPLE | {"k": 6, "n_null": 10}
FLAGS = ["-n", "40", "--min-tokens", "12", "--max-tokens", "12", "-k", "6", "--n-null", "10"]

_GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "gpt_neox": {},
    "gpt2": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "gemma2": _GROUPED | {"final_logit_softcapping": 3.0},
    "gemma3_text": _GROUPED | {"sliding_window": 6},
    "olmo": {},
    "phi": {},
    "granite": {"logits_scaling": 8.0, "embedding_multiplier": 3.0},
    "cohere": {},
    "mamba": {"state_size": 4},
    "llama": _GROUPED,
    "qwen2": {"num_key_value_heads": 2},
    "mixtral": _GROUPED | {"num_local_experts": 3},
    "bloom": {},
    "falcon": {},  # not one that the library was written against
}


def passages(count):
    from pga_nbdev.texts.sources import read_texts

    return list(islice(read_texts("builtin"), count))


@cache
def tiny_tokenizer(vocab=VOCAB):
    """A byte-level tokenizer that adds a BOS and an EOS, and has a chat template."""
    from tokenizers import ByteLevelBPETokenizer, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        passages(100), vocab, show_progress=False, special_tokens=["<s>", "</s>"]
    )
    pieces.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.pad_token = "</s>"
    tokenizer.chat_template = (
        "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    )
    return tokenizer


def tiny_model(family="gpt_neox", seed=0, **changes):
    """Every weight is random, norms and biases too, so that a wrong gain or a lost bias shows."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {
        "vocab_size": VOCAB,
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    sizes |= {"num_attention_heads": 4, "intermediate_size": 64, "pad_token_id": None}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **sizes | FAMILIES.get(family, {}) | changes)
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def save_model(folder, family="gpt_neox", seed=0, vocab=VOCAB, **changes):
    tiny_model(family, seed, **changes).save_pretrained(folder)
    tiny_tokenizer(vocab).save_pretrained(folder)
    return folder


def run_pga(*arguments, **options):
    """Run the command line in a process of its own."""
    return subprocess.run(
        [*PGA, *map(str, arguments)], capture_output=True, text=True, timeout=1800, **options
    )
