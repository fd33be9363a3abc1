"""A fingerprint is of the weights that are loaded, and old states never meet new weights."""

import hashlib
import json
import re
import shutil

import numpy as np
import peft
import pytest
import torch
from helpers import tiny_model, tiny_tokenizer
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.models import extraction, loading
from pga_nbdev.models.checkpoint import Checkpoint
from pga_nbdev.models.model import Model
from pga_nbdev.paper.dynamics import DYNAMICS
from pga_nbdev.reproduction.settings import Settings

IDS = np.random.default_rng(0).integers(2, 300, (12, 10)).tolist()
SHARDS = {"max_shard_size": "40KB"}


def hidden(model, contexts=IDS):
    return pga.extract(model, contexts, min_tokens=1).hidden


def saved(folder, seed=0, family="llama", **options):
    tiny_model(family, seed).save_pretrained(folder, **options)
    return folder


def pickled(folder, seed=0):
    model = tiny_model("llama", seed)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


def first_release(*files, base=""):
    """The fingerprint that the first release gave to these files."""
    hashes = "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return hashlib.sha256((hashes + base).encode()).hexdigest()[:32]


@pytest.mark.parametrize(
    "save", [saved, pickled, lambda folder, seed: saved(folder, seed, **SHARDS)]
)
def test_files_that_are_never_loaded_do_not_count(save, tmp_path):
    plain = Checkpoint(save(tmp_path, 0))
    assert plain.fingerprint == first_release(tmp_path / "config.json", *plain.weights)
    for name in ("model.fp16", "model-00001-of-00099", "adapter_model", "model_old"):
        save_file(tiny_model("llama", 2).state_dict(), tmp_path / f"{name}.safetensors")
    assert Checkpoint(tmp_path).fingerprint == plain.fingerprint
    hidden(tmp_path)
    np.testing.assert_allclose(hidden(save(tmp_path, 1)), hidden(tiny_model("llama", 1)), atol=1e-4)


def test_a_configuration_can_name_the_weight_file(tmp_path):
    settings = json.loads((saved(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(settings | {"transformers_weights": "best.safetensors"})
    )
    for seed in (1, 2):
        save_file(tiny_model("llama", seed).state_dict(), tmp_path / "best.safetensors")
        np.testing.assert_allclose(hidden(tmp_path), hidden(tiny_model("llama", seed)), atol=1e-4)


@pytest.mark.parametrize(
    ("save", "name"), [(saved, "model.safetensors"), (pickled, "pytorch_model.bin")]
)
def test_a_single_file_must_agree_with_the_shards_beside_it(save, name, tmp_path):
    folder = saved(tmp_path / "both", **SHARDS)
    wanted = hidden(folder)
    shutil.copy(save(tmp_path / "same") / name, folder)
    np.testing.assert_allclose(hidden(folder), wanted, atol=1e-5)
    shutil.copy(save(tmp_path / "other", 1) / name, folder)
    with pytest.raises(pga.PGAError, match=f"two different models: the single file {name}"):
        hidden(folder)


def test_a_missing_shard_or_damaged_index_is_named(tmp_path):
    next(saved(tmp_path, **SHARDS).glob("model-00002-*")).unlink()
    with pytest.raises(pga.PGAError, match="lacks its weights"):
        hidden(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text("{")
    with pytest.raises(pga.PGAError, match="list of shards"):
        hidden(tmp_path)


@pytest.mark.parametrize("put_back", [False, True])
def test_files_replaced_between_hashing_and_loading_spoil_nothing(put_back, tmp_path, monkeypatch):
    def meanwhile(*arguments):
        saved(tmp_path, 1)
        model = plain(*arguments)
        if put_back:
            saved(tmp_path, 0)
        return model

    plain = loading._plain
    with monkeypatch.context() as patches, pytest.raises(pga.PGAError, match="changed while"):
        patches.setattr(loading, "_plain", meanwhile)
        hidden(saved(tmp_path))
    np.testing.assert_allclose(hidden(saved(tmp_path)), hidden(tiny_model("llama")), atol=1e-4)


@pytest.mark.parametrize("change", ["written over", "deleted"])
def test_files_that_change_during_a_run(change, tmp_path, monkeypatch):
    file = saved(tmp_path / "model") / "model.safetensors"

    def meanwhile(_):
        if change == "deleted":
            file.unlink()
        else:
            with file.open("r+b") as opened:
                opened.write((saved(tmp_path / "other", 1) / file.name).read_bytes())
        return 1024

    wanted = hidden(tiny_model("llama"))
    with monkeypatch.context() as patches:
        patches.setattr(extraction, "_token_budget", meanwhile)
        if change == "deleted":
            np.testing.assert_allclose(hidden(file.parent), wanted, atol=1e-4)
        else:
            with pytest.raises(pga.PGAError, match="changed while"):
                hidden(file.parent)
    np.testing.assert_allclose(hidden(saved(file.parent)), wanted, atol=1e-4)


def test_a_head_is_not_read_from_newer_files(tmp_path):
    states = pga.extract(saved(tmp_path), IDS, min_tokens=1, cache=False)
    saved(tmp_path, 1)
    with pytest.raises(pga.PGAError, match="changed while"):
        states.subject.embedding()


def test_states_that_the_first_release_kept_under_a_variants_hash_still_serve(
    tmp_path, cache, passes
):
    folder = saved(tmp_path / "model")
    wanted = hidden(folder)
    save_file(tiny_model("llama").half().state_dict(), folder / "model.fp16.safetensors")
    earlier = first_release(folder / "config.json", *sorted(folder.glob("*.safetensors")))
    (cache / "v1" / Checkpoint(folder).fingerprint).rename(cache / "v1" / earlier)
    passes.clear()
    assert np.array_equal(hidden(folder), wanted) and not passes


def adapter(folder, base, seed):
    torch.manual_seed(seed)
    model = peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(base), peft.LoraConfig(init_lora_weights=False)
    )
    model.save_pretrained(folder)
    return model


def test_what_the_first_release_may_have_spoilt_is_not_found(tmp_path):
    base = saved(tmp_path / "base")
    adapter(tmp_path / "lora", base, 0)
    files = [
        tmp_path / "lora" / name for name in ("adapter_config.json", "adapter_model.safetensors")
    ]
    assert Checkpoint(tmp_path / "lora").fingerprint != first_release(
        *files, base=Checkpoint(base).fingerprint
    )
    settings = json.loads((base / "config.json").read_text())
    for more, kept in (
        ({"rope_scaling": {"type": "su", "long_factor": [2]}}, False),
        ({"vision_config": {"hidden_size": 8}}, False),
        ({"n_recurrent_loops": 2}, False),
        ({"quantization_config": {"bits": 4}}, False),
        ({"rope_scaling": {"rope_type": "llama3"}, "quantization_config": None}, True),
    ):
        (base / "config.json").write_text(json.dumps(settings | more))
        assert (
            Checkpoint(base).fingerprint
            == first_release(base / "config.json", base / "model.safetensors")
        ) == kept


def same(a, b):
    return Model(a, Options()).same_weights(Model(b, Options()))


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_equal_weights_are_known_in_any_form(family, tmp_path):
    model = tiny_model(family).bfloat16()
    model.save_pretrained(tmp_path / "half")
    model.float().save_pretrained(tmp_path / "shards", **SHARDS)
    model.config.save_pretrained(tmp_path / "pickle")
    state = {
        name.removeprefix("transformer."): weight for name, weight in model.state_dict().items()
    }
    torch.save(state, tmp_path / "pickle" / "pytorch_model.bin")
    forms = [tmp_path / name for name in ("half", "shards", "pickle")]
    assert all(same(form, other) for form in forms for other in (forms[0], model))
    max(model.base_model.parameters(), key=lambda weight: weight.ndim).data.view(-1)[-1] += 1e-3
    assert not any(same(form, model) for form in forms)


def test_different_weights_are_told_apart_without_loading(tmp_path, monkeypatch):
    base = saved(tmp_path / "base")
    first, second = (
        adapter(tmp_path / name, base, seed) for seed, name in enumerate(("first", "second"))
    )
    assert same(tmp_path / "first", first) and not same(first, second)
    other = saved(tmp_path / "other", 1, **SHARDS)
    for folder in ("first", "second"):
        Model(tmp_path / folder, Options()).shape  # noqa: B018  (as any measurement has done by then)
    monkeypatch.setattr(loading, "_plain", lambda *_: pytest.fail("a model was loaded"))
    for a, b in (
        (base, other),
        (base, first),
        (tmp_path / "first", second),
        (tmp_path / "first", tmp_path / "second"),
    ):
        assert not same(a, b)


def test_equal_weights_in_other_files_are_noted(tmp_path):
    folders = [saved(tmp_path / "a"), saved(tmp_path / "b", 1), saved(tmp_path / "c", **SHARDS)]
    options = {"min_tokens": 1, "k": 4, "n_null": 5}
    profiles = pga.measure_all(folders, IDS, **options)
    assert ["same weights" in " ".join(profile.notes) for profile in profiles] == [
        True,
        False,
        True,
    ]
    for other, noted in zip(folders[1:], (False, True), strict=True):
        assert (
            "A and B have the same weights." in pga.compare(folders[0], other, IDS, **options).notes
        ) == noted


def test_the_study_of_training_notes_equal_weights_in_other_files(tmp_path, caplog):
    for step, (seed, options) in enumerate(((0, {}), (1, {}), (0, SHARDS))):
        tiny_tokenizer().save_pretrained(saved(tmp_path / "run" / f"step{step}", seed, **options))
    changes = {
        "dynamics.models": str(tmp_path / "run"),
        "dynamics.checkpoints": "step0 step1 step2",
    }
    sizes = {"n": "12", "min_tokens": "8", "max_tokens": "8", "k": "4", "n_null": "5"}
    DYNAMICS.update(Settings.load("ci", None, changes | sizes), tmp_path)
    assert re.findall(r"same weights: \S+@(\w+), \S+@(\w+)", caplog.text) == [("step0", "step2")]
