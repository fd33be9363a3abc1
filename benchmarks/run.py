"""Each peer beside us, in one run.

    python benchmarks/run.py [command robust scoring analytic mantel jsd scale ...]

Run it on an idle machine. rsatoolbox and transformer_lens are optional, and are reported as not run
if missing.
"""

import argparse
import multiprocessing
import os
import platform
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.special import stdtrit
from scipy.stats import spearmanr

import pga_nbdev as pga
from pga_nbdev.core.arrays import Array
from pga_nbdev.core.machine import core_count, in_threads
from pga_nbdev.core.options import Options
from pga_nbdev.method.correction import correct
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.method.rho import cosine_strips, unit_rows
from pga_nbdev.models.cache import cache_root
from pga_nbdev.texts.sources import read_texts

MODEL = "EleutherAI/pythia-160m"
PGA = [sys.executable, "-c", "from pga_nbdev.cli.commands import main; main()"]


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The best time of `repeats`, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def report(name: str, seconds: float, ours: float | None = None, more: str = "") -> None:
    ratio = f"{seconds / ours:7.2f} × ours" if ours else " " * 14
    print(f"  {name:<52}{seconds:8.2f} s {ratio}  {more}".rstrip(), flush=True)


def installed(peer: str) -> bool:
    if not find_spec(peer):
        print(f"  {peer}: not run, as it is not installed")
    return bool(find_spec(peer))


def cloud(layers: int, n: int, width: int = 1024) -> Array:
    """Gaussian states whose variances fall as 1/i."""
    scale = np.arange(1, width + 1, dtype=np.float32) ** -0.5
    return np.random.default_rng(0).standard_normal((layers, n, width), np.float32) * scale


def plain_recipe(texts: list[str], n: int, tokens: int) -> dict[str, float]:
    "The seconds of each step for n contexts. The two long ones are scaled up from a part."
    start = time.perf_counter()
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    cut = tokenizer(texts, truncation=True, max_length=tokens, padding=True, return_tensors="pt")
    unembedding = model.get_output_embeddings().weight.numpy()
    np.linalg.eigh(unembedding.T @ unembedding)
    bases = null_bases(768, 100)
    times = {"imports, loading, tokenising and the subspaces": time.perf_counter() - start}

    def forward(first: int) -> None:
        batch = {name: rows[first : first + 8] for name, rows in cut.items()}
        model(**batch, output_hidden_states=True, use_cache=False)

    forward(0)  # the first batch is slower, and is left out
    seconds = timed(lambda: [forward(first) for first in (8, 16, 24)])[0]
    times[f"transformers (24 of {n:,} contexts, scaled up)"] = seconds * n / 24
    seconds, layer = timed(lambda: correct(cloud(1, n, 768)[0]))
    once, full = timed(lambda: pdist(layer, "cosine"))
    each = timed(lambda: [spearmanr(full, pdist(layer @ some, "cosine")) for some in bases[:20]])[0]
    times["SciPy (20 of 1,313 subspaces, scaled up)"] = 13 * (seconds + once + each * 101 / 20)
    return times


def command(arguments: argparse.Namespace) -> None:
    """From `pga measure` to its table: Pythia-160M, contexts of 128 tokens, nothing cached"""
    n, tokens = arguments.states, 128
    line = [*PGA, "measure", MODEL, "--texts", arguments.texts, "-n", str(n), "--per-text", "8"]
    line += ["--min-tokens", str(tokens), "--max-tokens", str(tokens)]
    with tempfile.TemporaryDirectory() as folder:
        empty = os.environ | {"PGA_CACHE": f"{folder}/pga", "NUMBA_CACHE_DIR": f"{folder}/numba"}
        run = partial(subprocess.run, line, env=empty, stdout=subprocess.PIPE, check=True)
        ours, done = timed(run)
        print(f"  {done.stdout.decode().splitlines()[1]}")
        report("ours, --per-text 8, compiling included", ours)
        report("the same command again", timed(run)[0], ours)
    texts = list(islice(read_texts(arguments.texts), n))
    with new_process() as pool:
        times = pool.submit(plain_recipe, texts, n, tokens).result()
    report("the plain recipe, one position a text", sum(times.values()), ours)
    for step, seconds in times.items():
        report(f"  {step}", seconds)


def robust(arguments: argparse.Namespace) -> None:
    """What z_robust adds to scoring Pythia-160M's states under the default null, best of 2"""
    from pga_nbdev.studies.robust import Robust, score_beside
    from pga_nbdev.studies.sample import Sample

    cut = {"max_tokens": arguments.max_tokens, "per_text": arguments.per_text}
    states = pga.extract(MODEL, arguments.texts, n=arguments.states, **cut)
    sample = Sample.of(states, Options())
    outlying = len(Robust.of(sample).kept)  # this also finds both readouts
    score_beside(sample.varied(layers=[1]), None)  # and this compiles the kernel
    both = (lambda: score_beside(sample, None), lambda: score_beside(sample, Robust.of(sample)))
    without, beside = np.min([[timed(work)[0] for work in both] for _ in range(2)], axis=0)
    report("z alone", without)
    more = f"{beside / without - 1:+.0%}; {outlying} of {len(sample.layers)} layers have outliers"
    report("z and z_robust", beside, without, more)


def spread(arguments: argparse.Namespace) -> None:
    """How far z and z_robust of Pythia-70M vary at n = 1000, as an RMS over its layers"""
    cut = {"min_tokens": 128, "max_tokens": 128, "per_text": 8}
    pool = pga.extract("EleutherAI/pythia-70m", arguments.texts, n=8000, **cut)
    rows, names = np.arange(8000).reshape(1000, 8), ["z", "z_robust"]

    def say(per_text: int, what: str, values: Any) -> None:
        z, z_robust = np.sqrt(np.mean(np.square(values), axis=0))
        print(f"  {1000 // per_text} texts × {per_text}, {what}: {z:.2f}, {z_robust:.2f}")

    for per_text in (1, 4, 8):
        step = 8 // per_text
        samples = [pool.select(some) for some in rows[:, step - 1 :: step].reshape(-1, 1000)]
        table = pga.measure(samples[0], null="analytic", bootstrap=20).table
        halves = table[[f"{name}_high" for name in names]].to_numpy() - table[names]
        say(per_text, "the first sample's jackknife error", halves / stdtrit(19, 0.975))
        if per_text > 1:
            each = [pga.measure(sample, null="analytic").table[names] for sample in samples]
            say(per_text, f"SD over {per_text} disjoint samples", np.std(each, axis=0, ddof=1))


def scoring(arguments: argparse.Namespace) -> None:
    """n = 1000, d = 1024, k = 100, 100 draws, 12 layers, with the correction"""
    states, readout, some = (
        cloud(12, 1000),
        null_bases(1024, 100, 1, seed=1)[0],
        arguments.peer_layers,
    )
    ours, profile = timed(lambda: pga.subspace_pga(states, basis=readout), 3)
    report("ours", ours)
    bases = [readout, *null_bases(1024, 100)]  # the peers are given theirs for nothing

    def corrected(layer: Array) -> Array:
        centred = layer - layer.mean(0, dtype=np.float64)
        top = np.linalg.svd(centred, full_matrices=False).Vh[:1]
        return centred - centred @ top.T @ top

    def with_scipy(layer: Array) -> list[float]:
        full = pdist(layer, "cosine")
        return [spearmanr(full, pdist(layer @ basis, "cosine")).statistic for basis in bases]

    def with_rsatoolbox(layer: Array) -> Array:
        from rsatoolbox import data, rdm

        # It has no cosine distance, but Euclidean distances of unit rows have the same ranks.
        full, *parts = (
            data.Dataset(unit_rows(rows)) for rows in (layer, *(layer @ basis for basis in bases))
        )
        return rdm.compare(rdm.calc_rdm(full), rdm.calc_rdm(parts), method="spearman")[0]

    peers = {"pdist + spearmanr": with_scipy} | (
        {"rsatoolbox": with_rsatoolbox} if installed("rsatoolbox") else {}
    )
    for name, peer in peers.items():
        seconds, rhos = timed(lambda peer=peer: [peer(corrected(layer)) for layer in states[:some]])
        error = np.abs(rhos - np.c_[profile.table.rho, profile.null][:some]).max()
        report(
            f"{name} ({some} of 12 layers, scaled up)",
            seconds * 12 / some,
            ours,
            f"rho within {error:.0e}",
        )

    def products(layer: Array) -> None:
        for start in range(0, 101, 10):
            for projected in (np.hstack(bases[start : start + 10]).T @ layer.T).reshape(
                -1, 100, 1000
            ):
                for _ in cosine_strips(projected.T):
                    pass

    report(
        "the float32 matrix products alone", timed(lambda: in_threads(products, states), 2)[0], ours
    )


def analytic(_: argparse.Namespace) -> None:
    """The layers of `scoring`, with the analytic null"""
    states, readout = cloud(12, 1000), null_bases(1024, 100, 1, seed=1)[0]
    ours, profile = timed(lambda: pga.subspace_pga(states, basis=readout, null="analytic"), 3)
    report("analytic", ours, more=f"{(profile.table.draws > 0).sum()} layers fell back")
    report("our own 100 draws", timed(lambda: pga.subspace_pga(states, basis=readout), 3)[0], ours)
    layer = correct(states[0])
    full = pdist(layer, "cosine")
    some = null_bases(1024, 100, 10)
    seconds = timed(lambda: [spearmanr(full, pdist(layer @ basis, "cosine")) for basis in some])[0]
    report("pdist + spearmanr (10 of 1,212 subspaces, scaled up)", seconds * 121.2, ours)


def mantel(_: argparse.Namespace) -> None:
    """Spearman, n = 1000, 1,000 permutations"""
    from skbio import DistanceMatrix
    from skbio.stats.distance import mantel as theirs

    from pga_nbdev.analyses.mantel import mantel_test

    states = cloud(1, 1000, 64)[0]
    a, b = pdist(states, "cosine"), pdist(states[:, :16], "cosine")
    matrices = [DistanceMatrix(squareform(distances)) for distances in (a, b)]
    ours, (rho, _) = timed(lambda: mantel_test(a, b, 1000), 3)
    seconds, result = timed(lambda: theirs(*matrices, method="spearman", permutations=1000), 3)
    report("ours", ours)
    report("scikit-bio", seconds, ours, f"rho within {abs(result[0] - rho):.0e}")


def _with_peak(work: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    seconds = work(*arguments)
    if (
        status := Path("/proc/self/status")
    ).exists():  # on Linux, getrusage would include the parent's peak
        return seconds, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e6
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def alone(work: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """The seconds that `work` reports, and its peak memory in GB, in a new process."""
    with new_process() as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _distributions(n: int) -> Array:
    weights = np.random.default_rng(0).random((n, 50_000), np.float32)
    weights **= 12
    weights /= weights.sum(1, keepdims=True)
    return weights


def _time_jsd() -> float:
    from pga_nbdev.analyses.divergence import pairwise_jsd

    probabilities = _distributions(1000)
    pairwise_jsd(probabilities[:4])
    return timed(lambda: pairwise_jsd(probabilities))[0]


def jsd(_: argparse.Namespace) -> None:
    """All pairs of 1,000 distributions over 50,000 tokens"""
    ours, peak = alone(_time_jsd)
    report("ours", ours, more=f"peak {peak:.2f} GB")
    few = _distributions(50).astype(np.float64)
    report(
        "pdist, jensenshannon (1,225 pairs, scaled up)",
        timed(lambda: pdist(few, "jensenshannon"))[0] * 499_500 / 1225,
        ours,
    )


def _time_scoring(n: int, null: str) -> float:
    states, readout = cloud(2, n), null_bases(1024, 100, 1, seed=1)[0]
    pga.subspace_pga(states[:, :300], basis=readout, n_null=2)
    return timed(lambda: pga.subspace_pga(states, basis=readout, null=null), 3 if n < 2000 else 1)[
        0
    ]


def scale(_: argparse.Namespace) -> None:
    """Scoring 2 layers of n = 10,000, d = 1024, k = 100"""
    ours, peak = alone(_time_scoring, 10_000, "analytic")
    report("analytic", ours, more=f"peak {peak:.2f} GB")
    drawn, peak = alone(_time_scoring, 10_000, "uniform")
    report("100 draws", drawn, ours, f"peak {peak:.2f} GB")


def extraction(arguments: argparse.Namespace) -> None:
    """Pythia-160M, contexts of up to 512 tokens, model already loaded"""
    import torch
    from transformers import AutoModelForCausalLM

    from pga_nbdev.models.model import Model
    from pga_nbdev.models.states import contexts_for, read_states

    torch.set_grad_enabled(False)
    times, hidden = {}, {}
    for precision in ("float32", "mixed"):
        loaded = Model(
            MODEL, Options(n=arguments.contexts, precision=precision, device="cpu", cache=False)
        )
        (contexts,), _ = contexts_for([loaded], arguments.texts), loaded.head
        times[precision], states = timed(
            lambda loaded=loaded, contexts=contexts: read_states(loaded, contexts)
        )
        hidden[precision] = states.hidden
    ours, ids = times["float32"], contexts.ids
    print(f"  {len(ids)} contexts of {contexts.source}, {sum(map(len, ids)):,} tokens")
    report("ours, float32", ours)
    report("ours, mixed", times["mixed"], ours)

    def in_batches(read: Callable[[Any, Any], Any]) -> Array:
        found = []
        for start in range(0, len(ids), 8):
            rows = [torch.tensor(context) for context in ids[start : start + 8]]
            padded, lengths = (
                torch.nn.utils.rnn.pad_sequence(rows, True),
                torch.tensor([len(row) for row in rows]),
            )
            layers = read(padded, (torch.arange(padded.shape[1]) < lengths[:, None]).long())
            found.append(torch.stack([layer[range(len(rows)), lengths - 1] for layer in layers]))
        return torch.cat(found, 1).numpy()

    def compare(name: str, read: Callable[[Any, Any], Any]) -> None:
        seconds, theirs = timed(lambda: in_batches(read))
        error = np.linalg.norm(theirs[:12] - hidden["float32"][:12]) / np.linalg.norm(theirs[:12])
        report(
            name,
            seconds,
            ours,
            f"{seconds / times['mixed']:.2f} × mixed, states within {error:.0e}",
        )

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    compare(
        "the whole model on padded batches of 8",
        lambda x, mask: model(x, mask, output_hidden_states=True).hidden_states,
    )
    if installed("transformer_lens"):
        from transformer_lens.model_bridge import TransformerBridge

        bridge = TransformerBridge.boot_transformers(MODEL, device="cpu", dtype=torch.float32)
        names = [f"blocks.{layer}.hook_in" for layer in range(12)]

        def with_lens(tokens: Any, _: Any) -> list[Any]:
            cache = bridge.run_with_cache(tokens, names_filter=names, return_type=None)[1]
            return [cache[name] for name in names]

        compare("TransformerLens run_with_cache, residuals only", with_lens)
    with Model(MODEL, Options(device="cpu", cache=False)).running() as network:
        layers = [layer for layer in network.blocks.modules() if isinstance(layer, torch.nn.Linear)]
        inputs = {layer.in_features: torch.randn(1024, layer.in_features) for layer in layers}
        seconds = timed(lambda: [layer(inputs[layer.in_features]).shape for layer in layers], 3)[0]
    report(
        "the blocks' float32 products alone (scaled up)", seconds * sum(map(len, ids)) / 1024, ours
    )


def startup(_: argparse.Namespace) -> None:
    """Whole commands, best of 3"""
    lines = {
        "import pga_nbdev": [sys.executable, "-c", "import pga_nbdev"],
        "pga --help": [*PGA, "--help"],
    }
    for name, line in lines.items():
        report(name, timed(partial(subprocess.run, line, capture_output=True, check=True), 3)[0])


def studies(arguments: argparse.Namespace) -> None:
    """Whole commands at n = 1000 and 32 tokens, with the model work cached. Clears resamples."""
    shared = ["--texts", arguments.texts, "--max-tokens", "32"]
    commands = {
        "diagnose": ["diagnose", MODEL, *shared],
        "compare": ["compare", MODEL, "openai-community/gpt2", *shared],
    }

    def run(*more: str) -> None:
        subprocess.run([*PGA, *more], capture_output=True, check=True)

    for name in arguments.commands:
        command = commands[name]
        run(
            *command, "--null", "analytic", "--layers", "1", "--bootstrap", "2", "--n-null", "3"
        )  # fills the cache
        ours = None
        for null in arguments.nulls:
            for folder in cache_root().glob("*/bootstrap"):
                shutil.rmtree(folder)
            seconds = timed(lambda command=command, null=null: run(*command, "--null", null))[0]
            report(f"pga {name} --null {null}", seconds, ours)
            ours = ours or seconds


def main() -> None:
    every = (command, robust, spread, scoring, analytic, mantel, jsd, scale, extraction, startup)
    parts = {part.__name__: part for part in (*every, studies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--texts", default="openwebtext", help="for the parts that run a model")
    parser.add_argument("--states", type=int, default=1000, help="for command and robust")
    parser.add_argument("--max-tokens", type=int, default=128, help="for robust")
    parser.add_argument("--per-text", type=int, default=8, help="likewise")
    parser.add_argument("--nulls", nargs="+", default=["analytic", "uniform"], help="for studies")
    parser.add_argument("--commands", nargs="+", default=["diagnose", "compare"], help="likewise")
    parser.add_argument("--contexts", type=int, default=24, help="for extraction")
    parser.add_argument(
        "--peer-layers", type=int, default=1, help="layers that the slow peers score, up to 12"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {', '.join(unknown)}")
    os.environ["TQDM_DISABLE"] = "1"
    print(
        f"{core_count()} cores, {platform.machine()},",
        *(f"{n} {version(n)}" for n in ("numpy", "scipy", "torch")),
    )
    for name in arguments.parts or parts:
        print(f"{name}: {parts[name].__doc__}")
        parts[name](arguments)


if __name__ == "__main__":
    main()
