"""How often each statistic does what it claims.

    python benchmarks/calibration.py [differences clear power intervals percentiles p ablation]

Every part is a seeded simulation on made-up layers, where fresh samples can be had at will. The
truth of an interval is the mean estimate over fresh samples. tests/test_calibration.py runs small
versions of the same functions.
"""

import argparse
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pga_nbdev.analyses.ablate import mean_intervals
from pga_nbdev.core.arrays import Array
from pga_nbdev.core.options import Options
from pga_nbdev.method.intervals import bootstrap, percentile_intervals
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.method.score import Question, score, summarise
from pga_nbdev.models.states import States
from pga_nbdev.studies.compare import Comparison, compare
from pga_nbdev.studies.measure import measure

WIDTH, K = 64, 8
PER_TEXT = 8
SCORES = ("z", "z_robust", "gap")
READOUT = np.eye(WIDTH)[:, :K]
AXIS = np.arange(WIDTH)
# The last axis is the one that CCR removes. Bright layers vary most inside the readout, and
# dark ones outside it.
SCALES = {
    "bright": np.select([AXIS < K, AXIS == WIDTH - 1], [1.6, 8], 1),
    "dark": np.select([AXIS == WIDTH - 1, AXIS >= WIDTH - 5], [8, 3], 1),
}


def generator(*case: object) -> np.random.Generator:
    """Each case has random numbers of its own."""
    return np.random.default_rng(list(repr(case).encode()))


def fresh(kind: str, count: int, n: int, rng: np.random.Generator) -> Array:
    """`count` samples of a planted layer. All but `dark` are kinds of the bright one."""
    shape = (count, n, WIDTH)
    states = rng.standard_t(3, shape) if kind == "heavy" else rng.standard_normal(shape)
    if kind == "texts":  # the states of a text share a third of their variance
        shared = rng.standard_normal((count, n // PER_TEXT, WIDTH)).repeat(PER_TEXT, axis=1)
        states = (2 / 3) ** 0.5 * states + (1 / 3) ** 0.5 * shared
    states *= SCALES.get(kind, SCALES["bright"])
    if kind == "sinks":  # one context in 50, at about 15 times the usual length
        states[:, ::50, 20] += 170
    return states


def as_states(layers: Array, kind: str) -> States:
    """Samples as the layers of one `States`, which knows the text of each row."""
    states = States.from_arrays(layers)
    index = np.arange(layers.shape[1]) // (PER_TEXT if kind == "texts" else 1)
    return replace(states, contexts=replace(states.contexts, text_index=index.tolist()))


def measured(layers: Array, kind: str, null: str, **options: int) -> pd.DataFrame:
    return measure(as_states(layers, kind), basis=READOUT, null=null, n_null=20, **options).table


def compared(first: Array, second: Array, kind: str, null: str, **options: object) -> Comparison:
    sides = (as_states(layers, kind) for layers in (first, second))
    return compare(*sides, basis=READOUT, null=null, n_null=20, **options)


def covered(table: pd.DataFrame, name: str, truth: float) -> float:
    return float(((table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])).mean())


def interval_rates(kind: str, n: int, null: str, runs: int) -> dict[str, float]:
    """The coverage of `measure`'s intervals."""
    samples = fresh(kind, 3 * runs, n, generator("intervals", kind, n, null))
    truth = measured(samples, kind, null).mean()
    found = measured(samples[:runs], kind, null, bootstrap=20)
    return {name: covered(found, name, truth[name]) for name in SCORES}


def percentile_rates(runs: int) -> dict[str, float]:
    """The coverage of the paper's intervals, from 100 resamples."""
    samples = fresh("bright", 10 * runs, 100, generator("percentiles"))
    truth = measured(samples, "bright", "uniform").mean()
    resampled = bootstrap(samples[:runs], READOUT, Options(k=K, n_null=20), range(100))
    found = percentile_intervals(resampled)
    return {name: covered(found, name, truth[name]) for name in ("z", "gap")}


def coverage(found: list[Comparison], truth: pd.Series) -> dict[str, float]:
    """The share of layers that each interval covers, and of runs that the simultaneous one does."""
    table = pd.concat(each.table for each in found)
    whole = [covered(each.table, "delta_z_joint", truth["z"]) == 1 for each in found]
    by_layer = {name: covered(table, f"delta_{name}", truth[name]) for name in SCORES}
    return by_layer | {"simultaneous": float(np.mean(whole))}


def difference_rates(kind: str, other: str, n: int, null: str, runs: int) -> dict[str, float]:
    """The coverage of `compare`'s intervals, against independent samples of an `other` kind.

    If that is "paired", B is A with its readout stretched, and some noise.
    """
    rng = generator("differences", kind, other, n, null)
    first = fresh(kind, 3 * runs, n, rng)
    if paired := other == "paired":
        noise = fresh("texts" if kind == "texts" else "bright", 3 * runs, n, rng) / SCALES["bright"]
        second = first * np.where(AXIS < K, 1.15, 1) + 0.5 * noise
    else:
        second = fresh(other, 3 * runs, n, rng)
    truth = measured(second, kind, null).mean() - measured(first, kind, null).mean()
    batches = (slice(start, min(start + 25, runs)) for start in range(0, runs, 25))
    found = [compared(first[some], second[some], kind, null, paired=paired) for some in batches]
    return coverage(found, truth)


def readout_rates(turn: float, n: int, null: str, runs: int) -> dict[str, float]:
    """The coverage of `compare`'s intervals between two readouts of the same bright layers."""
    rng = generator("readouts", turn, n, null)
    other = READOUT + turn * rng.standard_normal(READOUT.shape)
    samples = fresh("bright", 3 * runs, n, rng)
    second = measure(samples, basis=other, null=null, n_null=20).table
    truth = second.mean() - measured(samples, "bright", null).mean()
    batches = np.split(samples[:runs], runs // 25)
    given: dict[str, Any] = {"basis": READOUT, "basis_b": other, "null": null, "n_null": 20}
    return coverage([compare(layers, **given) for layers in batches], truth)


def false_rates(paired: bool, n: int, draws: int, runs: int) -> dict[str, float]:
    """The share of runs in which any of 25 unchanged layers is clear, and the coverage there.

    The layers are independent, which is the worst case, and of three kinds. Paired sides are the
    same states, each with its own noise.
    """
    rng = generator("clear", paired, n, draws)
    kinds = [("bright", "dark", "heavy")[layer % 3] for layer in range(25)]
    found = []
    for seed in range(runs):
        first, second = (np.concatenate([fresh(kind, 1, n, rng) for kind in kinds]) for _ in "ab")
        if paired:
            first, second = first + 0.3 * rng.standard_normal((2, *first.shape))
        found.append(compare(first, second, basis=READOUT, n_null=draws, paired=paired, seed=seed))
    by_layer = [covered(each.table, "delta_z", 0) < 1 for each in found]
    return coverage(found, pd.Series(0, SCORES)) | {
        "clear": float(np.mean([bool(each.changed) for each in found])),
        "clear with no allowance for 25": float(np.mean(by_layer)),
    }


def found_rates(stretch: float, paired: bool, runs: int) -> dict[str, float]:
    """The share of layers that are clear, 25 at a time, if B's readout is stretched by so much.

    Under the analytic null, 20 rescorings give the simultaneous interval that 40 do.
    """
    rng = generator("power", stretch, paired)
    found = []
    for _ in range(runs):
        first, second = (fresh("bright", 25, 100, rng) for _ in "ab")
        if paired:
            first, second = first + 0.3 * rng.standard_normal((2, *first.shape))
        second = second * np.where(AXIS < K, stretch, 1)
        found.append(compared(first, second, "bright", "analytic", paired=paired, bootstrap=20))
    table = pd.concat(each.table for each in found)
    return {
        "clear": sum(len(each.changed) for each in found) / len(table),
        "z in A": float(table.z_a.mean()),
        "z in B": float(table.z_b.mean()),
        "spread of delta_z": float(table.delta_z.std()),
    }


def p_rates(null: str, draws: int, runs: int, layers: int = 12) -> dict[str, float]:
    """How often a random readout gets p ≤ 0.05 in a layer, and p_adj ≤ 0.05 in any layer."""
    rng = generator("p", null, draws)
    options = Options(k=16, n_null=draws, null=null)
    tables = []
    for batch in range(runs // 10):  # ten readouts share each set of states and draws
        states = [
            rng.standard_normal((40, 96)) / np.arange(1, 97) ** power
            for power in np.linspace(0, 0.5, layers)
        ]
        states = [layer[:, rng.permutation(96)] for layer in states]
        seeded = replace(options, seed=batch)
        readouts = null_bases(96, 16, 10, seed=10**6 + batch)
        questions = [
            Question(dict.fromkeys(range(layers), readout), seeded) for readout in readouts
        ]
        tables += [summarise(scores) for scores in score(states, questions, "cpu")]
    return {
        "p": float(np.mean([(table.p <= 0.05).mean() for table in tables])),
        "p_adj": float(np.mean([(table.p_adj <= 0.05).any() for table in tables])),
    }


def ablation_rates(n: int, tail: float, runs: int) -> dict[str, float]:
    """The coverage of `ablate`'s intervals, on log-normal KLs (σ = `tail`) and skewed entropies."""
    rng = generator("ablation", n, tail)
    kl = rng.lognormal(-3, tail, (n, runs))
    found = {
        "kl": kl,
        "agreement": rng.random((n, runs)) < 0.9,
        "entropy_change": kl**0.5 * rng.normal(0.5, 1, kl.shape),
    }
    truth = {
        "kl": np.exp(-3 + tail**2 / 2),
        "agreement": 0.9,
        "entropy_change": 0.5 * np.exp(-1.5 + tail**2 / 8),
    }
    return {name: covered(mean_intervals(found), name, value) for name, value in truth.items()}


# Each part's function and its cases. The last number of a case is that of its samples, or runs.
PARTS = {
    "differences": (
        difference_rates,
        [
            ("bright", "paired", 100, "uniform", 400),
            ("texts", "paired", 128, "analytic", 400),
        ],
    ),
    "readouts": (readout_rates, [(turn, 100, "analytic", 100) for turn in (0.05, 0.3)]),
    "clear": (false_rates, [(True, 50, 10, 20), (False, 50, 10, 20)]),
    "power": (found_rates, [(by, paired, 1) for by in (0.9, 0.75) for paired in (True, False)]),
    "intervals": (
        interval_rates,
        [
            ("sinks", 100, "analytic", 100),
            ("texts", 128, "analytic", 200),
            ("bright", 100, "uniform", 100),
            ("dark", 100, "analytic", 100),
            ("heavy", 100, "analytic", 100),
            ("bright", 400, "analytic", 50),
        ],
    ),
    "percentiles": (percentile_rates, [(20,)]),
    "p": (p_rates, [("uniform", 20, 1000), ("uniform", 100, 1000), ("analytic", 100, 1000)]),
    "ablation": (ablation_rates, [(n, tail, 10_000) for n in (50, 200, 1000) for tail in (1.2, 2)]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    for part in parser.parse_args().parts or PARTS:
        rates, cases = PARTS[part]
        print(f"{part}: {rates.__doc__.splitlines()[0]}")
        for case in cases:
            start = time.process_time()
            found = ", ".join(f"{name} {rate:.4f}" for name, rate in rates(*case).items())
            print(f"  {case}: {found} ({time.process_time() - start:.0f} s)", flush=True)
