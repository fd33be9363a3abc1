"""The analytic null against many draws, on a real model.

    python benchmarks/analytic.py MODEL [options]

For each layer it prints the error of the mean, in the draws' standard deviations, and the ratio of
the spreads. With 1,500 draws, those have errors of 0.03 and 0.02 of their own.
"""

import argparse

import pandas as pd

import pga_nbdev as pga

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--texts", default="openwebtext")
parser.add_argument("--max-tokens", type=int, default=512)
parser.add_argument("--precision", default="float32")
parser.add_argument("--layers")
parser.add_argument("-n", type=int, default=1000)
parser.add_argument("-k", type=int, default=100)
parser.add_argument("--draws", dest="n_null", type=int, default=1500)
options = vars(parser.parse_args())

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
