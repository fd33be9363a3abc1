"""The analytic null against many draws, on a real model or on made-up geometries.

    python benchmarks/analytic.py MODEL [options]
    python benchmarks/analytic.py [--runs 600] [--draws 500]

It prints the error of the mean, in the draws' standard deviations, and the ratio of the spreads:
for each layer of a model, or the worst of each kind of geometry. With 1,500 draws, those have
errors of 0.03 and 0.02 of their own.
"""

import argparse
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import pga_nbdev as pga
from pga_nbdev.core.arrays import Array
from pga_nbdev.method.correction import correct
from pga_nbdev.method.kernel import Geometry
from pga_nbdev.method.nulls import null_bases

SIZES = [(64, 8), (128, 24), (256, 25), (256, 100), (512, 100)]  # d and k


def on_model(options: dict[str, Any]) -> None:
    drawn = pga.measure(**options).table.set_index("layer")
    formula = pga.measure(**options | {"null": "analytic", "n_null": 2}).table.set_index("layer")
    table = pd.DataFrame(
        {
            "z_drawn": drawn.z,
            "z_analytic": formula.z,
            "mean_error": (formula.null_mean - drawn.null_mean) / drawn.null_std,
            "spread_ratio": formula.null_std / drawn.null_std,
        }
    )[formula.draws == 0]
    print(table.round(3).to_string())
    print(
        f"{len(table)} layers: mean within {table.mean_error.abs().max():.2f}, "
        f"spread {table.spread_ratio.min():.2f} to {table.spread_ratio.max():.2f}. "
        f"Fell back to draws: {formula.index[formula.draws > 0].tolist()}"
    )


def geometries(rng: np.random.Generator, width: int) -> dict[str, Array]:
    """One cloud of each kind: 30 to 120 states around 3 to 30 centres, from tight to loose."""
    n = rng.choice([30, 40, 70, 120])
    count = int(3 * 10 ** rng.random())
    centres = rng.normal(size=(count, width))
    label = rng.integers(count, size=n)
    scattered = rng.random((n, 1)) < rng.uniform(0.05, 0.6)
    clouds = {
        "equal clusters": centres[label],
        "unequal clusters": centres[rng.zipf(1.4, n) % count],
        "nested clusters": 0.3 * centres[label] + rng.normal(size=(4, width))[label % 4],
        "clusters, far and near": (centres * rng.lognormal(size=(count, 1)))[label],
        "clusters among scatter": np.where(scattered, rng.normal(size=(n, width)), centres[label]),
        "rays": centres[label] * rng.normal(size=(n, 1)),
        "a curve": np.cos(np.pi * np.outer(rng.random(n), np.arange(1, count + 1))) @ centres,
        "low rank": rng.normal(size=(n, count)) @ centres,
    }
    noise = 10 ** rng.uniform(-3, 0) * rng.normal(size=(n, width))
    gaussian = rng.normal(size=(n, width)) * np.arange(1, width + 1) ** -rng.uniform(0, 0.6)
    return {kind: cloud + noise for kind, cloud in clouds.items()} | {"Gaussian": gaussian}


def on_geometries(runs: int, draws: int) -> None:
    bases = cache(null_bases)
    rows = []
    for run in range(runs):
        rng = np.random.default_rng([run, 1])
        width, k = SIZES[run % len(SIZES)]
        clouds = list(geometries(rng, width).items())
        kind, states = clouds[run % len(clouds)]
        geometry = Geometry(correct(states, rng.integers(2)))
        found = geometry.analytic_null(k)
        null = np.nan if found.failure else geometry.correlations(bases(width, k, draws))
        rows.append(
            (kind, abs(found.mean - np.mean(null)) / np.std(null), found.std / np.std(null))
        )
    table = pd.DataFrame(rows, columns=["kind", "error", "ratio"]).groupby("kind", sort=False)
    worst = table.agg(
        tried=("error", "size"),
        by_formula=("error", "count"),
        mean_error=("error", "max"),
        least_ratio=("ratio", "min"),
        largest_ratio=("ratio", "max"),
    )
    print(worst.round(2).to_string())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?")
parser.add_argument("--runs", type=int, default=600, help="geometries, where there is no model")
parser.add_argument("--texts", default="openwebtext")
parser.add_argument("--max-tokens", type=int, default=512)
parser.add_argument("--precision", default="float32")
parser.add_argument("--layers")
parser.add_argument("-n", type=int, default=1000)
parser.add_argument("-k", type=int, default=100)
parser.add_argument("--draws", dest="n_null", type=int, default=1500)
options = vars(parser.parse_args())
runs = options.pop("runs")
if options["model"]:
    on_model(options)
else:
    on_geometries(runs, options["n_null"])
