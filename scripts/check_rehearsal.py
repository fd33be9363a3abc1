"""Set the rehearsal's projection beside a real extraction, in CPU seconds.

Usage: OMP_NUM_THREADS=1 python scripts/check_rehearsal.py TEXTS N MODEL..

Each model runs as in the cpu profile, on N contexts and with an empty cache. Both sides count the
loading and the forward passes. The status is 1 if a projection is off by more than 30%.
"""

import os
import sys
import tempfile
import time

from pga_nbdev.reproduction.jobs import Job, Need
from pga_nbdev.reproduction.plan import shape_of
from pga_nbdev.reproduction.rehearsal import Rehearsal, rehearse_passes
from pga_nbdev.reproduction.settings import Settings
from pga_nbdev.reproduction.timing import Stopwatch

texts, n, *models = sys.argv[1:]
settings = Settings.load("cpu", overrides={"texts": texts, "n": n, "device": "cpu"})
watch = Stopwatch(time.process_time)
ratios = []
for model in models:
    job = Job(settings, "main", model)
    found = Rehearsal("cpu")
    with tempfile.TemporaryDirectory() as os.environ["PGA_CACHE"]:
        rehearse_passes([Need(job)], shape_of(job), watch, found)
        _ = job.contexts(), job.model.fingerprint
        real = watch.seconds(job.states)
    projected = found.seconds[model].total()
    ratios.append(projected / real)
    print(f"{model}, {job.options.precision}: projected {projected:.1f} s, real {real:.1f} s")
sys.exit(any(abs(ratio - 1) > 0.3 for ratio in ratios))
