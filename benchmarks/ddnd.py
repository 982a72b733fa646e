"""DDND with fixed steps and on ONNX Runtime, beside the same modules under adaptive solvers.

The reference is torchdiffeq's dopri5 on the union of the batch's times, as latent_ode runs it.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import torchode
from torch import Tensor

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.core.dataset import Dataset, split
from beamtrack_inference.core.estimator import Weights, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.ddnd.default.bins import LIVE_BINS, bin_windows
from beamtrack_inference.models.ddnd.default.network import Network
from beamtrack_inference.models.ddnd.ode import Adaptive, Field, Flow, Solver
from beamtrack_inference.models.ddnd.onnx_graph import Graph
from beamtrack_inference.models.ddnd.paper.recipe import BATCH, Example, PaperRecipe
from beamtrack_inference.models.ddnd.paper.sequences import padded
from beamtrack_inference.models.ddnd.recipe import tensors
from beamtrack_inference.models.ddnd.runtime import load
from beamtrack_inference.models.ddnd.training import descend, fit, network_of
from beamtrack_inference.training.gathering import gather

RTOL, ATOL = 1e-3, 1e-4
ROUNDS = 3
STATIONS = 64
PAPER = Options(recipe="paper", effort=0.07)


class Torchode:
    """dopri5 with a step size for each sample."""

    def flow(self, field: Field) -> Flow:
        def flow(state: Tensor, duration: Tensor) -> Tensor:
            # A duration of zero, which torchode cannot take, becomes a field of zero.
            moving = duration != 0
            span = torch.where(moving, duration.abs(), 1.0)[:, 0]
            sign = duration.sign()
            problem = torchode.InitialValueProblem(state, torch.zeros_like(span), span)
            return self._solve(lambda y: field(y) * sign, problem)[:, -1]

        return flow

    def tick(self, field: Field, step: float) -> Callable[[Tensor], Tensor]:
        return lambda state: self.flow(field)(state, torch.full((len(state), 1), step))

    def path(self, field: Field, start: Tensor, times: Tensor, step: float, steps: int) -> Tensor:
        ordered, order = times.expand(len(start), -1).sort()
        ends = torch.zeros(len(start)), ordered[:, -1]
        states = self._solve(field, torchode.InitialValueProblem(start, *ends, ordered))
        return states[torch.arange(len(start))[:, None], order.argsort()]

    def _solve(self, slope: Callable[[Tensor], Tensor], problem: object) -> Tensor:
        term = torchode.ODETerm(lambda _, y: slope(y))
        control = torchode.IntegralController(atol=ATOL, rtol=RTOL, term=term)
        return torchode.AutoDiffAdjoint(torchode.Dopri5(term=term), control).solve(problem).ys


RIVALS: dict[str, Solver] = {"reference": Adaptive(RTOL, ATOL), "torchode": Torchode()}


def own_gaps(batch: Sequence[Example]) -> Tensor:
    """Encoder rows without those that only bound a fixed step."""
    rows = []
    for example in batch:
        backwards = example.sweeps[::-1]
        gaps = np.diff(backwards[:, 0], prepend=backwards[0, 0])
        rows.append(np.column_stack([backwards[:, 1:], np.ones_like(gaps), gaps]))
    return torch.from_numpy(padded(rows))


def union_gaps(batch: Sequence[Example]) -> Tensor:
    """Encoder rows at every time at which any window has a sweep."""
    union = np.unique(np.concatenate([example.sweeps[:, 0] for example in batch]))
    rows = np.zeros((len(batch), len(union), batch[0].steps.shape[1]), dtype=np.float32)
    for table, example in zip(rows, batch, strict=True):
        places = np.searchsorted(union, example.sweeps[:, 0])
        table[places, :-2], table[places, -2] = example.sweeps[:, 1:], 1
        table[: places[-1], -1] = -np.diff(union)[: places[-1]]
    return torch.from_numpy(rows).flip(1)


def milliseconds(jobs: dict[str, Sequence[Callable[[], object]]]) -> dict[str, float]:
    """CPU time per call: the median over interleaved rounds."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, calls in jobs.items():
            start = time.process_time()
            for call in calls:
                call()
            times[name].append((time.process_time() - start) / len(calls) * 1e3)
    return {name: median(values) for name, values in times.items()}


def training_step(dataset: Dataset, weights: Weights) -> dict[str, float]:
    recipe = PaperRecipe(dataset, PAPER)
    recipe.network.load_state_dict(network_of(weights).state_dict())
    fixed = recipe.network.solver
    # Windows of middling length, since training puts windows of like length together.
    middle = len(recipe.examples) // 2
    batch = sorted(recipe.examples, key=lambda e: len(e.steps))[middle - BATCH // 2 :][:BATCH]
    steps, *targets = recipe.collate(batch)
    losses = []

    def step(solver: Solver, rows: Tensor) -> None:
        torch.manual_seed(0)
        recipe.network.solver = solver
        loss = recipe.loss_on(rows, *targets)
        descend(recipe, loss, rate=0.0)  # every solver sees the same weights
        losses.append(loss.item())

    times = milliseconds(
        {
            "ours": [partial(step, fixed, steps)] * 20,
            "reference": [partial(step, RIVALS["reference"], union_gaps(batch))],
            "torchode": [partial(step, RIVALS["torchode"], own_gaps(batch))] * 2,
        }
    )
    np.testing.assert_allclose(losses, losses[0], rtol=0.02)
    return times


def windows(dataset: Dataset, weights: Weights) -> dict[str, float]:
    """The network alone under each solver, and the whole forecast from sweeps to estimates."""
    estimator, network = load(weights), network_of(weights).requires_grad_(False)
    segment = dataset.whole[0]
    ends = segment.sweeps.time[100::10][:STATIONS]
    parts = [segment.sweeps.between(end - estimator.context, end) for end in ends]
    live = [Window(part, segment.odometry) for part in parts]
    if isinstance(network, Network):
        graph = Graph(weights.arrays["live"])
        feeds = [bin_windows([p], p.time[-1:], network.scales.step, LIVE_BINS) for p in parts[:8]]
        inputs = [tensors(feed) for feed in feeds]
    else:
        graph, layout = Graph(weights.arrays["graph"]), network.layout
        feeds = [{"steps": layout.steps(part)[None]} for part in parts[:8]]
        tables = [np.column_stack([layout.times(p), layout.features(p)]) for p in parts[:8]]
        inputs = [{"steps": own_gaps([Example(table, table, table)])} for table in tables]

    def in_torch(solver: Solver, feed: dict[str, Tensor]) -> object:
        if isinstance(network, Network):
            network.encoder_solver = network.latent_solver = solver
            return network.live(**feed)
        network.solver = solver
        return network(**feed)

    times = milliseconds(
        {name: [partial(in_torch, by, feed) for feed in inputs] for name, by in RIVALS.items()}
        | {
            "ours": [partial(graph, feed) for feed in feeds] * 50,
            "forecast": [partial(estimator.forecast, [window]) for window in live[:8]] * 50,
            "batched": [partial(estimator.forecast, live)] * 10,
        }
    )
    return times | {"batched": times["batched"] / len(live)}


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "drive.beam"
        write_recording(path, 1800, rate=1.5)  # the paper's rate of sweeps
        material = gather([path])
    dataset = split(material.inputs, material.segments)
    paper = fit(dataset, PAPER, lambda *_: None)
    default = fit(dataset, replace(PAPER, recipe="default"), lambda *_: None)

    print("| Work | beamtrack, ms | Reference, ms | torchode, ms | x reference | x torchode |")
    print("|---|---|---|---|---|---|")

    def row(work: str, times: dict[str, float], key: str = "ours") -> None:
        ours, reference, rival = times[key], times["reference"], times["torchode"]
        figures = f"{ours:.3g} | {reference:.0f} | {rival:.0f} | {reference / ours:.0f}"
        print(f"| {work} | {figures} | {rival / ours:.1f} |")

    row(f"Paper model: one training step, batch {BATCH}", training_step(dataset, paper))
    for name, weights in (("Paper", paper), ("Default", default)):
        times = windows(dataset, weights)
        row(f"{name} model: one window, the network alone", times)
        row(f"{name} model: one window, from sweeps to forecast", times, "forecast")
        row(f"{name} model: the same, each of {STATIONS} stations at once", times, "batched")


if __name__ == "__main__":
    main()
