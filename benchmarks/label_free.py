"""The spectral step and the kernel maps, without the radio field that follows them.
Memory includes Python, its libraries and the input."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Poses
from beamtrack_inference.core.dataset import Dataset, segments
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.models.label_free.features import descriptors
from beamtrack_inference.models.label_free.kernel import Kernel, pick_landmarks
from beamtrack_inference.models.label_free.prior import Motion
from beamtrack_inference.models.label_free.spectral import spectral
from beamtrack_inference.models.label_free.training import SWEEP_LANDMARKS, fit

RATE = 10
"""Sweeps a second."""


def spectral_step(dataset: Dataset) -> None:
    sweeps = dataset.whole[0].sweeps
    rows = descriptors(sweeps.snr)
    kernel = Kernel.on(pick_landmarks(rows, SWEEP_LANDMARKS, np.random.default_rng(0)))
    spectral(sweeps.time, rows, kernel, Motion.wandering(10, jitter=1), penalty=1e-4)


def training(dataset: Dataset, anchors: Poses) -> None:
    fit(dataset, Options("label-free", anchors=anchors), lambda *_: None)


def drive(count: int) -> tuple[Dataset, Poses]:
    made = simulate(1.1 * count / RATE, rate=RATE)
    inputs = Inputs.heard_in([made.sweeps])
    sweeps = inputs.observe(made.sweeps)[:count]
    whole = segments(sweeps, Poses.from_rows([]), made.odometry["robot1"])
    times = np.sort(np.random.default_rng(0).choice(sweeps.time[1:], 20))
    return Dataset(inputs, [], [], whole), made.poses["robot1"].at(times)


def measure(work: partial[None]) -> str:
    """In a process of its own, whose peak memory includes Python, the libraries and the input."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    status = Path("/proc/self/status").read_text(encoding="utf-8").splitlines()
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return f"{wall:.1f} | {cpu:.1f} | {peak / 1024:.0f}"


def main() -> None:
    print("| Work | Sweeps | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        small, large = drive(25_000), drive(100_000)
        step = f"Spectral step, {SWEEP_LANDMARKS} landmarks"
        for name, work in (
            (step, partial(spectral_step, small[0])),
            (step, partial(spectral_step, large[0])),
            ("Kernel maps, with odometry and 20 anchors", partial(training, *large)),
        ):
            sweeps = sum(len(segment.sweeps) for segment in work.args[0].whole)
            print(f"| {name} | {sweeps:,} | {pool.submit(measure, work).result()} |", flush=True)


if __name__ == "__main__":
    main()
