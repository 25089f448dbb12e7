"""The parts of scripts/soak, which describes them."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import power_cuts
import real_jobs
import simulated_runs

PARTS = {"slurm": (real_jobs.soak, "jobs"), "simulated": (simulated_runs.soak, "runs"), "power": (power_cuts.soak, "cuts")}


def main() -> int:
    parser = argparse.ArgumentParser("soak", add_help=False)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--dist", type=Path, required=True)
    for name, default in [("seed", 1), ("jobs", 5000), ("runs", 100_000), ("cuts", 5)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_intermixed_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are: {', '.join(PARTS)}")
    has_failed = False
    for name in options.parts or PARTS:
        soak, size = PARTS[name]
        print(f"{name}, with seed {options.seed}:", flush=True)
        began, logs = time.monotonic(), Path(tempfile.mkdtemp(prefix="sledger-soak-"))
        print(f"  unless all is well, its logs will be in {logs}", flush=True)
        wrongs = soak(options.dist.resolve(), logs, random.Random(options.seed), getattr(options, size))
        for wrong in wrongs[:40]:
            print(f"  WRONG: {wrong}")
        print(f"  {len(wrongs)} wrong, in {time.monotonic() - began:.0f} s", flush=True)
        has_failed |= bool(wrongs)
        if not wrongs:
            shutil.rmtree(logs)
    return int(has_failed)


sys.exit(main())
