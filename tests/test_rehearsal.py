"""`pga rehearse`, and the shapes that it builds from."""

import json
from unittest.mock import create_autospec

import pytest
import torch
from helpers import VOCAB
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM

from pga_nbdev import PGAError
from pga_nbdev.method import gpu
from pga_nbdev.models.network import Network
from pga_nbdev.reproduction import plan
from pga_nbdev.reproduction import rehearsal as _rehearsal
from pga_nbdev.reproduction.plan import read_shape, shipped_shapes
from pga_nbdev.reproduction.settings import Settings
from pga_nbdev.reproduction.timing import StateTimes, Stopwatch, blocks_to_build

TINY = "[tiny]\ntexts = builtin\nn = 30\nmin_tokens = 12\nmax_tokens = 12\nk = 4\nn_null = 5\n"


def test_every_model_of_the_profiles_has_a_shape():
    experiments = plan.experiments_of(plan.choose_notebooks())
    needs = [
        n for p in ("ci", "cpu", "paper") for n in plan.model_work(experiments, Settings.load(p))
    ]
    assert {need.owner.name for need in needs if not need.owner.recipe} <= set(shipped_shapes())


def test_every_cost_asks_for_times_that_exist():
    times = create_autospec(StateTimes, instance=True)
    times.configure_mock(
        n=100, layers=7, shape=read_shape(shipped_shapes()["openai-community/gpt2"])
    )
    for name in dir(StateTimes):
        if not name.startswith("_") and callable(getattr(StateTimes, name)):
            getattr(times, name).return_value = times if name == "sized" else 1.0
    for experiment in plan.experiments_of(plan.choose_notebooks()):
        job = experiment.jobs(Settings.load("paper"))[0]
        assert experiment.cost.seconds(times, job) >= 0, experiment.name


@pytest.mark.parametrize("name", shipped_shapes())
def test_a_shape_counts_the_weights_of_its_architecture(name):
    config = shipped_shapes()[name]
    with torch.device("meta"):
        built = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    shape = read_shape(config)
    assert shape.parameters == pytest.approx(built.num_parameters(), rel=0.011)
    assert blocks_to_build(shape, "cpu") <= 2 and blocks_to_build(shape, "cuda") == shape.depth
    if isinstance(file := try_to_load_from_cache(name, "config.json"), str):
        with open(file, encoding="utf-8") as real:
            assert read_shape(json.load(real)).parameters == shape.parameters


@pytest.fixture
def rehearse(pga_command, folder, tmp_path, monkeypatch):
    """Rehearses on a tiny model that exists only as a configuration, and on one with none."""
    (tmp_path / "shape").mkdir()
    (tmp_path / "shape" / "config.json").write_bytes((folder / "config.json").read_bytes())
    (tmp_path / "mine.ini").write_text(f"{TINY}models = shape lab/unheard-of")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_rehearsal, "_kernel_start", lambda *_: 0.0)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it used the network"))
    flags = ["--settings", "mine.ini", "--profile", "tiny", "--device", "cpu"]
    return lambda only: pga_command("rehearse", *flags, "--only", only)


def test_a_rehearsal_needs_no_network_and_leaves_nothing(rehearse, tmp_path, monkeypatch):
    tokens = set()
    read = Network.read

    def watched(self, batch, *how):
        tokens.update(token for ids in batch for token in ids)
        return read(self, batch, *how)

    monkeypatch.setattr(Network, "read", watched)
    status, printed, _ = rehearse("scale,interventions,controls,mantel,lens,content")
    assert status == 0 and len(tokens) > VOCAB / 2
    assert all(words in printed for words in ("peak GB", "patching", "gradients", "CPU's rho"))
    assert "not known here: lab/unheard-of" in printed and "and 1 of the models" in printed
    files = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"config.json", "mine.ini"}


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_notebook_meets_the_gpu_as_it_would_in_the_run(rehearse, monkeypatch, exclusive):
    order = []
    monkeypatch.setattr(_rehearsal, "is_exclusive", lambda _: exclusive)
    monkeypatch.setattr(_rehearsal, "_kernel_start", lambda *_: order.append("kernel") or 0.0)
    passes = _rehearsal.rehearse_passes
    monkeypatch.setattr(
        _rehearsal, "rehearse_passes", lambda *how: order.append("model") or passes(*how)
    )
    assert rehearse("scale")[0] == 0
    assert order == (["kernel", "model"] if exclusive else ["model", "kernel"])


@pytest.mark.slow
def test_a_kernel_that_cannot_have_the_gpu_fails_the_rehearsal():
    with pytest.raises(PGAError, match="cannot be run on cuda:99"):
        _rehearsal._kernel_start(Stopwatch(), "cuda:99")


def test_a_device_with_wrong_scores_fails_the_rehearsal(rehearse, monkeypatch):
    ranks = gpu._ranks
    monkeypatch.setattr(
        gpu, "_ranks", lambda values, weights: ranks(values.round(decimals=1), weights)
    )
    status, printed, _ = rehearse("scale")
    assert status == 1 and "Failed: shape: Its scores on cpu differ" in printed


def test_a_model_that_does_not_fit_fails_the_rehearsal(rehearse, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("pga_nbdev.models.loading.build", too_large)
    status, printed, _ = rehearse("scale")
    assert status == 1 and "does not fit" in printed
