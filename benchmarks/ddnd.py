"""beamtrack trains in fixed steps, uncompiled, and serves with ONNX Runtime. The peers run the same
torch modules and weights under dopri5, with latent_ode's tolerances (rtol 1e-3, atol 1e-4). They
get each sample's own times, the same batches, and a whole interval as their first step. A peer's
figure is that of its quickest set-up: torchdiffeq with a row for each time or with dense output,
and torchode with or without `torch.compile`, whose compiling is not counted.

"Euler encoder" takes one Euler step between sweeps, as latent_ode does across short gaps. That is
less exact than the published model, and counts all the same. Figures are CPU milliseconds. A ratio
is the peer's time over ours, so below 1 the peer is faster. A forecast is the network's work alone.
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
from torch import Tensor

from beamtrack_collector.lab.offline import write_recording
from beamtrack_inference.core.dataset import Dataset, split
from beamtrack_inference.core.estimator import Weights, Window
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.odometry import NO_ODOMETRY
from beamtrack_inference.models.ddnd.default.bins import LIVE_BINS
from beamtrack_inference.models.ddnd.default.estimator import DefaultEstimator
from beamtrack_inference.models.ddnd.default.network import INPUTS, Network
from beamtrack_inference.models.ddnd.ode import Solver
from beamtrack_inference.models.ddnd.onnx_graph import Graph
from beamtrack_inference.models.ddnd.paper.recipe import BATCH, PaperRecipe
from beamtrack_inference.models.ddnd.paper.sequences import padded
from beamtrack_inference.models.ddnd.recipe import tensors
from beamtrack_inference.models.ddnd.runtime import load
from beamtrack_inference.models.ddnd.training import descend, fit, network_of
from beamtrack_inference.training.fitting import fit_unchecked
from beamtrack_inference.training.gathering import gather
from benchmarks.pages import table
from benchmarks.solvers import EulerEncoder, peers

WARM_UP_CALLS = 2
ROUNDS, ROUND_SECONDS = 5, 0.1
STATIONS = 64
PAPER = Options(recipe="paper", effort=0.07)
AGREEMENT = 0.02
"""Under dopri5, a peer's results may differ from ours by this share of their size."""

Work = Callable[[], np.ndarray]


def sweep_rows(steps: np.ndarray) -> np.ndarray:
    """One window's encoder rows, without those that only bound the length of a fixed step."""
    kept = steps[:, -2] > 0
    rows = steps[kept]
    rows[:, -1] = np.diff(steps[:, -1].cumsum()[kept], prepend=0)
    return rows


def milliseconds(works: Sequence[Work]) -> list[float]:
    """CPU time per call: the median over interleaved rounds."""
    rounds: list[list[float]] = [[] for _ in works]
    for _ in range(ROUNDS):
        for work, times in zip(works, rounds, strict=True):
            start, calls = time.process_time(), 0
            while (spent := time.process_time() - start) < ROUND_SECONDS:
                work()
                calls += 1
            times.append(1e3 * spent / calls)
    return [median(times) for times in rounds]


def compare(ours: Work, under: Callable[[Solver], np.ndarray]) -> list[str]:
    """Our time, each peer's least, and the ratios to the fastest peer and the fastest exact one."""
    setups = [(name, solver) for name, solvers in peers().items() for solver in solvers]
    wanted = ours()
    for _, solver in setups * WARM_UP_CALLS:
        difference = np.linalg.norm(under(solver) - wanted) / np.linalg.norm(wanted)
        assert isinstance(solver, EulerEncoder) or difference < AGREEMENT, (solver, difference)
    own, *times = milliseconds([ours, *(partial(under, solver) for _, solver in setups)])
    least: dict[str, float] = {}
    for (name, _), spent in zip(setups, times, strict=True):
        least[name] = min(spent, least.get(name, spent))
    exact = [
        t for (_, by), t in zip(setups, times, strict=True) if not isinstance(by, EulerEncoder)
    ]
    ratios = (f"{min(among) / own:.1f}" for among in (times, exact))
    return [*(f"{spent:.3g}" for spent in (own, *least.values())), *ratios]


def training_step(dataset: Dataset, weights: Weights) -> list[str]:
    recipe = PaperRecipe(dataset, PAPER)
    recipe.network.load_state_dict(network_of(weights).state_dict())
    # Windows of middling length, since training puts windows of similar length together.
    middle = len(recipe.examples) // 2
    batch = sorted(recipe.examples, key=lambda e: len(e.steps))[middle - BATCH // 2 :][:BATCH]
    steps, *targets = recipe.collate(batch)
    sweeps_only = torch.from_numpy(padded([sweep_rows(example.steps) for example in batch]))

    def step(solver: Solver, rows: Tensor = sweeps_only) -> np.ndarray:
        torch.default_generator.manual_seed(0)
        with recipe.network.solved_by(solver):
            loss = recipe.loss_on(rows, *targets)
        descend(recipe, loss, rate=0.0)  # every solver sees the same weights
        return loss.detach().numpy()

    return compare(partial(step, recipe.network.solver, steps), step)


def forecast(dataset: Dataset, weights: Weights, stations: int) -> list[str]:
    """The network alone, from a batch of windows to their positions."""
    network, sweeps = network_of(weights).requires_grad_(False), dataset.whole[0].sweeps
    ends, context = sweeps.time[100::10][:stations], load(weights).context
    windows = [sweeps.between(end - context, end) for end in ends]
    if isinstance(network, Network):
        graph = Graph(weights.arrays["live"])
        unaided = [Window(window, NO_ODOMETRY) for window in windows]
        feed = DefaultEstimator(weights).feeder.feed(unaided, ends, LIVE_BINS)
        inputs = tensors(feed)
    else:
        graph, steps = Graph(weights.arrays["graph"]), [network.layout.steps(w) for w in windows]
        feed = {"steps": padded(steps)}
        inputs = tensors({"steps": padded([sweep_rows(rows) for rows in steps])})

    @torch.inference_mode()
    def in_torch(solver: Solver) -> np.ndarray:
        if isinstance(network, Network):
            network.encoder_solver = network.latent_solver = solver
            return network.live(*(inputs[name] for name in INPUTS))[..., :2].numpy()
        network.solver = solver
        return network(**inputs)[0].numpy()

    return compare(lambda: graph(feed)[0][..., :2], in_torch)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "drive.beam"
        write_recording(path, 1800, rate=1.5)  # the paper's rate of sweeps
        material = gather([path])
    dataset = split(material.inputs, material.segments)
    paper = fit(dataset, PAPER, lambda *_: None)
    default = fit_unchecked(material, replace(PAPER, recipe="default")).weights
    rows = [[f"Published model: a training step, {BATCH} windows", *training_step(dataset, paper)]]
    for name, weights in (("Published", paper), ("Default", default)):
        for stations, title in ((1, "one station"), (STATIONS, f"{STATIONS} stations at once")):
            rows.append(
                [f"{name} model: a forecast, {title}", *forecast(dataset, weights, stations)]
            )
    print(table(["Work", "beamtrack", *peers(), "Ratio to the fastest", "Without Euler"], rows))


if __name__ == "__main__":
    main()
