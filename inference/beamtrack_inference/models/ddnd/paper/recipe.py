"""How the paper trains its DDND (sections III-D and V-A) and its RNN baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Singles, pose_times
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.models.ddnd.ode import Adaptive
from beamtrack_inference.models.ddnd.onnx_export import export
from beamtrack_inference.models.ddnd.paper.networks import RNN, PublishedDDND, published_network
from beamtrack_inference.models.ddnd.paper.sequences import Layout, padded

WINDOW = 8.0
BATCH = 32
LEARNING_RATE = 0.01
ALPHA, BETA = 0.5, 0.1
"""They set the weights of the loss (section V-A)."""
STEPS = 20_000
MAX_EPOCHS = 1_000
VALIDATION_WINDOWS = 512


class Example(NamedTuple):
    """One window. Times are scaled, and positions are in metres from the origin."""

    steps: Singles
    """The encoder's input; see `Layout.steps`."""
    sweeps: Singles
    """(n, 1 + sectors) Times and standardised SNRs, which the waveform decoder reconstructs."""
    labels: Singles
    """(m, 3) Times and positions; NaN where there is no pose."""


def measure(dataset: Dataset, options: Options) -> Layout:
    xy = np.concatenate([segment.poses.xy for segment in dataset.train])
    snr = np.concatenate([segment.sweeps.snr for segment in dataset.train])
    floor = float(np.nanquantile(snr, 0.01))
    snr = np.fmax(snr, floor)
    return Layout(
        kind=options.kind,
        window=options.window or WINDOW,
        extrapolates=options.kind == "ddnd" and options.task == "extrapolation",
        channels=len(dataset.inputs.channels),
        snr_floor=floor,
        snr_mean=snr.mean(axis=0).tolist(),
        snr_spread=np.maximum(snr.std(axis=0), 0.1).tolist(),
        origin=(float(xy[:, 0].mean()), float(xy[:, 1].mean())),
        spread=max(float(xy.std(axis=0).mean()), 0.1),
    )


def examples(segments: Sequence[Segment], layout: Layout, *, dense: bool) -> list[Example]:
    """The windows that have a label.

    The paper's dense labels end at a window's last sweep. These go on to the window's end,
    because a track is read, and scored, between that sweep and the next window too.
    """
    found = []
    for segment in segments:
        for sweeps in layout.tile(segment.sweeps):
            first, last = sweeps.time[0], sweeps.time[-1]
            start = last if layout.extrapolates else first
            end = start + layout.window
            times = pose_times(start, end) if dense else segment.sweeps.between(start, end).time
            xy = segment.poses.at(times).xy - layout.origin
            if np.isfinite(xy).any():
                snr = layout.features(sweeps)[:, : layout.sectors]
                waveform = np.column_stack([layout.times(sweeps), snr])
                labels = np.column_stack([(times - first) / layout.window, xy])
                found.append(
                    Example(layout.steps(sweeps), waveform.astype("f4"), labels.astype("f4"))
                )
    return found


class PaperRecipe:
    averaged_share = 0.0

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self.options = options
        self.layout = layout = measure(dataset, options)
        self.network = published_network(layout).to(options.device)
        dense = options.kind == "ddnd" and options.supervision != "regular"
        self.examples = examples(dataset.train, layout, dense=dense)
        if not self.examples:
            raise BeamtrackError(f"no window of {layout.window:g} s has a pose to learn from")
        validation = examples(dataset.validation, layout, dense=dense)
        self._validation = validation[:: 1 + len(validation) // VALIDATION_WINDOWS]
        self.optimizer: torch.optim.Optimizer = torch.optim.Adamax(
            self.network.parameters(), LEARNING_RATE, foreach=True
        )
        full = min(STEPS, MAX_EPOCHS * -(-len(self.examples) // BATCH))
        self.steps = max(1, round(options.effort * full))
        self.rng = np.random.default_rng(options.seed)
        self._batches = self._shuffle()

    def learning_rate(self, done: float) -> float:
        return LEARNING_RATE

    def _shuffle(self) -> Iterator[list[Example]]:
        """Batches, epoch after epoch.

        A batch takes as long as its longest window, so windows of similar length are put together.
        """
        lengths = np.array([len(example.steps) for example in self.examples])
        while True:
            order = np.argsort(lengths * self.rng.uniform(1, 1.4, len(lengths)))
            batches = np.array_split(order, -(-len(order) // BATCH))
            for number in self.rng.permutation(len(batches)):
                yield [self.examples[row] for row in batches[number]]

    def collate(self, batch: Sequence[Example]) -> tuple[Tensor, ...]:
        columns = zip(zip(*batch, strict=True), (0.0, np.nan, np.nan), strict=True)
        return tuple(
            torch.from_numpy(padded(*column)).to(self.options.device) for column in columns
        )

    def loss(self) -> Tensor:
        batch = self.collate(next(self._batches))
        if self.options.solver == "fixed":
            return self.loss_on(*batch)
        # Only the loss is solved adaptively: validation must judge the model as it is served.
        assert isinstance(self.network, PublishedDDND)
        with self.network.solved_by(Adaptive()):
            return self.loss_on(*batch)

    def loss_on(self, steps: Tensor, sweeps: Tensor, labels: Tensor) -> Tensor:
        """Equation 29, or 28 with KL; for an RNN, the L1 error of its positions."""
        network = self.network
        if isinstance(network, RNN):
            errors, known = _l1(network(steps)[0], labels)
            return errors.sum() / known.sum()
        mean, log_variance = network.encode(steps)
        first = mean + (log_variance / 2).exp() * torch.randn_like(mean)  # equation 14
        times = torch.cat([sweeps[..., 0], labels[..., 0]], 1).nan_to_num()
        path = network.path(first, times, windows=1 + self.layout.extrapolates)
        at_sweeps, at_labels = torch.split(path, [sweeps.shape[1], labels.shape[1]], 1)
        waveform, heard = _l1(network.snr_decoder(at_sweeps), sweeps)
        errors, known = _l1(network.positions(at_labels), labels)
        lambda_ = heard.sum(1) / (BETA * known.sum(1))
        if self.options.kl:
            extra = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(1)
        else:
            eta = ALPHA * lambda_ * known.sum(1)
            extra = (eta - lambda_) * errors[:, 0]
        return (waveform.sum(1) + lambda_ * errors.sum(1) + extra).mean()

    def validation_error(self, network: PublishedDDND | RNN) -> float:
        if not self._validation:
            return np.nan
        steps, _, labels = self.collate(self._validation)
        if isinstance(network, RNN):
            xy = network(steps)[0]
        else:
            times = labels[..., 0].nan_to_num()
            xy = network.positions(network.path(network.encode(steps)[0], times, windows=2))
        return float((xy - labels[..., 1:]).norm(dim=2).nanmean())

    def export(self) -> Weights:
        example = {"steps": torch.zeros(2, 3, self.layout.width + 2)}
        graph = export(self.network.forward, example, steps=2)
        return Weights({"graph": graph}, {"design": "paper", "layout": asdict(self.layout)})


def _l1(estimates: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's L1 error, and whether it has a target. The targets' first column is the time."""
    known = ~targets[..., 1].isnan()
    return (estimates - targets[..., 1:].nan_to_num()).abs().sum(2) * known, known
