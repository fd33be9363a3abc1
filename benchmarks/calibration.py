"""How often each statistic does what it claims.

    python benchmarks/calibration.py [intervals differences unpaired clear power p ablation]

Every part is a seeded simulation on made-up layers, where fresh samples can be had at will. The
truth of an interval is the mean estimate over fresh samples. tests/test_calibration.py runs small
versions of the same functions.
"""

import argparse
import os
from dataclasses import replace

import numpy as np
import pandas as pd

from pga_nbdev.analyses.ablate import mean_intervals
from pga_nbdev.core.arrays import Array
from pga_nbdev.core.options import Options
from pga_nbdev.method.intervals import bootstrap, jackknife, percentile_intervals, with_jackknife
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.method.score import Question, score, score_layers, summarise
from pga_nbdev.studies.compare import compare

WIDTH, K = 64, 8
READOUT = np.eye(WIDTH)[:, :K]
AXIS = np.arange(WIDTH)
# The last axis is the one that CCR removes. Bright layers vary most inside the readout, and
# dark ones outside it.
SCALES = {
    "bright": np.select([AXIS < K, AXIS == WIDTH - 1], [1.6, 8], 1),
    "dark": np.select([AXIS == WIDTH - 1, AXIS >= WIDTH - 5], [8, 3], 1),
}


def fresh(kind: str, count: int, n: int, rng: np.random.Generator) -> Array:
    """`count` samples of a planted layer. `heavy` is the bright one, with Student's t of 3 df."""
    if kind == "heavy":
        return rng.standard_t(3, (count, n, WIDTH)) * SCALES["bright"]
    return rng.standard_normal((count, n, WIDTH)) * SCALES[kind]


def covered(table: pd.DataFrame, name: str, truth: float) -> float:
    return float(((table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])).mean())


def interval_rates(
    kind: str, n: int, null: str, runs: int, percentiles: bool = False
) -> dict[str, float]:
    """The coverage of the intervals of z and the gap."""
    rng = np.random.default_rng([0, n])
    options = Options(k=K, n_null=20, null=null, bootstrap=20)
    samples = fresh(kind, 2 * runs, n, rng)
    scores = score_layers(samples, READOUT, options)
    table = summarise(scores)
    if percentiles:
        found = table[:runs].join(
            percentile_intervals(bootstrap(samples[:runs], READOUT, options, range(100)))
        )
    else:
        drawn = np.isfinite(scores.null[:runs, 0])
        found = with_jackknife(
            table[:runs], jackknife(samples[:runs], READOUT, options, range(20), "cpu", drawn)
        )
    return {name: covered(found, name, table[name].mean()) for name in ("z", "gap")}


def compared(first: Array, second: Array, null: str, **options: object) -> pd.DataFrame:
    """`compare`'s table, from the public function."""
    return compare(first, second, basis=READOUT, null=null, **{"n_null": 20, **options}).table


def coverage(first: Array, second: Array, null: str, paired: bool) -> dict[str, float]:
    """The coverage of `compare`'s intervals. Each sample is a layer, and half are compared."""
    options = Options(k=K, n_null=20, null=null)
    a, b = (summarise(score_layers(samples, READOUT, options)) for samples in (first, second))
    runs = len(first) // 2
    found = compared(first[:runs], second[:runs], null, paired=paired)
    return {
        name: covered(found, f"delta_{name}", (b[name] - a[name]).mean()) for name in ("z", "gap")
    }


def difference_rates(kind: str, n: int, null: str, runs: int) -> dict[str, float]:
    """Paired contexts: B is A with its readout stretched, and some noise."""
    rng = np.random.default_rng([1, n])
    first = fresh(kind, 2 * runs, n, rng)
    second = first * np.where(AXIS < K, 1.15, 1) + 0.5 * rng.standard_normal(first.shape)
    return coverage(first, second, null, paired=True)


def unpaired_rates(kind_a: str, kind_b: str, n: int, null: str, runs: int) -> dict[str, float]:
    """Two sources: independent samples of two layers."""
    rng = np.random.default_rng([4, n])
    first, second = (fresh(kind, 2 * runs, n, rng) for kind in (kind_a, kind_b))
    return coverage(first, second, null, paired=False)


def clear_layers(first: Array, second: Array, null: str, **options: object) -> pd.Series:
    table = compared(first, second, null, **options)
    return (table.delta_z_joint_low > 0) | (table.delta_z_joint_high < 0)


def false_rate(null: str, paired: bool, runs: int) -> float:
    """The share of runs in which any of 25 unchanged layers is clear.

    The layers are independent, which is the worst case, and of all three kinds. Paired sides are
    the same states, each with its own noise. There are 40 contexts, 10 groups and 10 draws.
    """
    rng = np.random.default_rng([5, paired])
    kinds = [("bright", "dark", "heavy")[layer % 3] for layer in range(25)]
    found = []
    for seed in range(runs):
        first, second = (np.concatenate([fresh(kind, 1, 40, rng) for kind in kinds]) for _ in "ab")
        if paired:
            first, second = first + 0.3 * rng.standard_normal((2, *first.shape))
        small = {"paired": paired, "seed": seed, "bootstrap": 10, "n_null": 10}
        found.append(clear_layers(first, second, null, **small).any())
    return float(np.mean(found))


def found_rate(null: str, paired: bool) -> float:
    """The share of 25 changed layers that are clear. Each is bright in A and dark in B, n = 100."""
    rng = np.random.default_rng([6, paired])
    first, other = (fresh("bright", 25, 100, rng) for _ in "ab")
    second = (first if paired else other) / SCALES["bright"] * SCALES["dark"]
    second += 0.3 * rng.standard_normal(first.shape)
    return float(clear_layers(first, second, null, paired=paired).mean())


def p_rates(null: str, draws: int, runs: int, layers: int = 12) -> dict[str, float]:
    """How often a random readout gets p ≤ 0.05 in a layer, and p_adj ≤ 0.05 in any layer."""
    rng = np.random.default_rng(2)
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


def ablation_rates(n: int, runs: int, tail: float = 1.2) -> dict[str, float]:
    """The coverage of `ablate`'s intervals, on log-normal KLs (σ = `tail`) and skewed entropies."""
    rng = np.random.default_rng([3, n])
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


def intervals() -> None:
    """Coverage of the 95% intervals of z and the gap"""
    small = [
        (kind, 100, null, 250)
        for kind in ("bright", "dark", "heavy")
        for null in ("uniform", "analytic")
    ]
    large = [
        ("bright", 1000, "uniform", 100),
        ("dark", 1000, "analytic", 100),
        ("heavy", 1000, "analytic", 100),
    ]
    for case in (*small, *large):
        print("  {}, n = {}, {}, {} samples:".format(*case), interval_rates(*case), flush=True)
    percentiles = interval_rates("bright", 100, "uniform", 50, percentiles=True)
    print("  the paper's percentiles, bright, n = 100, uniform, 50 samples:", percentiles)


def differences() -> None:
    """Coverage of the 95% intervals of compare"""
    for kind, null in (("bright", "uniform"), ("dark", "analytic"), ("heavy", "analytic")):
        print(
            f"  {kind}, n = 100, {null}, 100 samples:",
            difference_rates(kind, 100, null, 100),
            flush=True,
        )


def unpaired() -> None:
    """Coverage of the 95% intervals of compare, for two sources of texts"""
    for case in (
        ("bright", "bright", 100, "uniform", 100),
        ("bright", "dark", 100, "analytic", 100),
        ("bright", "heavy", 100, "analytic", 100),
        ("bright", "dark", 400, "analytic", 50),
    ):
        label = "  {} against {}, n = {}, {}, {} samples:".format(*case)
        print(label, unpaired_rates(*case), flush=True)


def clear() -> None:
    """The share of runs in which compare calls any of 25 unchanged layers clear"""
    for paired in (True, False):
        for null in ("analytic", "uniform"):
            print(f"  {null}, {paired=}, 30 runs:", false_rate(null, paired, 30), flush=True)


def power() -> None:
    """The share of 25 changed layers that compare calls clear"""
    for paired in (True, False):
        for null in ("analytic", "uniform"):
            print(f"  {null}, {paired=}:", found_rate(null, paired), flush=True)


def p() -> None:
    """The share of random readouts at or below 0.05"""
    for null, draws in (("uniform", 20), ("uniform", 100), ("analytic", 100)):
        print(
            f"  {null}, n_null = {draws}, 2,000 readouts:", p_rates(null, draws, 2000), flush=True
        )


def ablation() -> None:
    """Coverage of the 95% intervals of ablate"""
    for n in (50, 200, 1000):
        for tail in (0.8, 1.2, 1.5):
            print(f"  n = {n}, σ = {tail}, 10,000 samples:", ablation_rates(n, 10_000, tail))


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (intervals, differences, unpaired, clear, power, p, ablation)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    os.environ["TQDM_DISABLE"] = "1"
    for name in parser.parse_args().parts or parts:
        print(f"{name}: {parts[name].__doc__}")
        parts[name]()
