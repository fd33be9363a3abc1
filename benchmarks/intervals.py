"""Check `compare`'s intervals, from 50 resamples, against the percentiles of a full paired bootstrap of 1,000."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.studies.measurement import resample_states

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--texts", default="builtin")
parser.add_argument("-n", type=int, default=300)
parser.add_argument("--layers", default="4,10", help="GPT-2's")
arguments = parser.parse_args()

models, sample = ("openai-community/gpt2", "distilbert/distilgpt2"), {"n": arguments.n, "max_tokens": 64}
table = pga.compare(*models, arguments.texts, layers=arguments.layers, **sample).table
full, options = [], Options.of(sample | {"bootstrap": 1000})
for model, layers in zip(models, (table.layer_a, table.layer_b), strict=True):
    full.append(
        resample_states(pga.extract(model, arguments.texts, **sample), replace(options, layers=layers.tolist()))
    )

for name in ("z", "gap"):
    low, high = np.quantile(full[1][name] - full[0][name], [0.025, 0.975], axis=1)
    quick = table[["layer_a", f"delta_{name}", f"delta_{name}_low", f"delta_{name}_high"]]
    ratio = (quick.iloc[:, 3] - quick.iloc[:, 2]) / (high - low)
    print(
        quick.join(pd.DataFrame({"full_low": low, "full_high": high, "width_ratio": ratio}))
        .round(4)
        .to_string(index=False)
    )
