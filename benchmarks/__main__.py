"""Runs the named benchmarks, or all of them, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

NAMES = [
    "ddnd",
    "tracker",
    "label_free",
    "service",
    "routers",
    "bags",
    "lab",
    "commands",
    "training",
]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | ONE_THREAD, check=True)
