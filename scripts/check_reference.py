"""Compare a saved run with another implementation's values: check_reference.py RUN REFERENCE.csv"""

import sys

import numpy as np
import pandas as pd

import pga_nbdev as pga

ours, theirs = pga.load(sys.argv[1]).table, pd.read_csv(sys.argv[2])
if ours.layer.tolist() != theirs.layer.tolist():
    sys.exit("The layers differ.")
# rho involves no random draw. The other two bounds are four standard errors of independent draws.
bounds = {"rho": 0.003, "null_mean": 0.02, "z": np.maximum(1, 0.4 * theirs.z.abs())}
for name, bound in bounds.items():
    difference = (ours[name] - theirs[name]).abs()
    print(f"{name}: largest difference {difference.max():.4f}")
    if not (difference <= bound).all():
        sys.exit(
            f"{name} is out of bounds at layers {ours.layer[~(difference <= bound)].tolist()}."
        )
