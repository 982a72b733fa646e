"""Fits the fingerprinting baselines with scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR

from beamtrack_collector.progress import Progress
from beamtrack_collector.records import Floats
from beamtrack_inference.core.dataset import Dataset, Segment
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.kinds import Options
from beamtrack_inference.core.observations import Observations
from beamtrack_inference.models.baselines.runtime import FingerprintRegressor, fingerprints

MAX_FINGERPRINTS = {"knn": 50_000, "svr": 10_000, "fcnn": 50_000}
FILL_TEST_FINGERPRINTS = 500
EPOCHS = 150


def fit(dataset: Dataset, options: Options, progress: Progress) -> Weights:
    fill = min(_fills(dataset), key=lambda fill: _fill_error(dataset, fill))
    limit = MAX_FINGERPRINTS[options.kind]
    if options.kind == "svr":  # its time grows with the square of the fingerprints
        limit = int(limit * max(options.effort, 0.01) ** 0.5)
    snr, xy = _examples(dataset.train, fill, limit)
    if options.kind == "knn":
        return _neighbours(snr, xy, fill)
    arrays = {"fill": fill, "centre": snr.mean(axis=0), "origin": xy.mean(axis=0)}
    arrays["scale"] = np.maximum(snr.std(axis=0), 1.0)
    scaled, xy = (snr - arrays["centre"]) / arrays["scale"], xy - arrays["origin"]
    if options.kind == "svr":
        return _support_vectors(scaled, xy, arrays, progress)
    held, truth = _examples(dataset.validation, fill, limit)
    network = MLPRegressor(hidden_layer_sizes=(128, 128, 64), random_state=options.seed)
    epochs = max(int(EPOCHS * options.effort), 3)
    best = (np.inf, Weights({}))
    for epoch in range(epochs):
        network.set_params(batch_size=min(64, len(xy))).partial_fit(scaled, xy)
        layers = {f"weight{i}": weight.copy() for i, weight in enumerate(network.coefs_)}
        layers |= {f"bias{i}": bias.copy() for i, bias in enumerate(network.intercepts_)}
        weights = Weights(arrays | layers, {"method": "fcnn", "layers": len(network.coefs_)})
        best = min(best, (_error(weights, held, truth), weights), key=lambda pair: pair[0])
        progress((epoch + 1) / epochs, f"validation {best[0]:.2f} m")
    return best[1]


def refit(weights: Weights, dataset: Dataset, options: Options, progress: Progress) -> Weights:
    """Nearest neighbours have nothing left to choose, so they take the validation part too."""
    if options.kind != "knn":
        return weights
    fill = weights.arrays["fill"]
    return _neighbours(*_examples(dataset.whole, fill, MAX_FINGERPRINTS["knn"]), fill)


def _fills(dataset: Dataset) -> list[Floats]:
    """A missed sector may mean a weak one, or nothing at all: the floor, or the sector's mean."""
    sweeps = Observations.concatenate([segment.sweeps for segment in dataset.train])
    shape = (len(dataset.inputs.channels), len(dataset.inputs.sectors))
    floor = np.full(shape, np.nanmin(sweeps.snr), dtype=np.float64)
    mean = floor.copy()
    for channel in range(len(floor)):
        snr = sweeps.snr[sweeps.channel == channel]
        heard = (~np.isnan(snr)).sum(axis=0)
        np.divide(np.nansum(snr, axis=0), heard, out=mean[channel], where=heard > 0)
    return [floor, mean]


def _fill_error(dataset: Dataset, fill: Floats) -> float:
    """The validation error of nearest neighbours, which is quick to find, under this fill."""
    weights = _neighbours(*_examples(dataset.train, fill, MAX_FINGERPRINTS["svr"]), fill)
    return _error(weights, *_examples(dataset.validation, fill, FILL_TEST_FINGERPRINTS))


def _error(weights: Weights, snr: Floats, xy: Floats) -> float:
    return float(np.linalg.norm(FingerprintRegressor(weights).locate(snr) - xy, axis=1).mean())


def _examples(segments: Sequence[Segment], fill: Floats, limit: int) -> tuple[Floats, Floats]:
    """At most `limit` labelled fingerprints, evenly spread, and their positions."""
    share = min(limit / sum(len(segment.sweeps) for segment in segments), 1)
    snr, xy = [], []
    for segment in segments:
        count = len(segment.sweeps)
        rows = np.linspace(0, count - 1, max(int(count * share), 1)).round().astype(np.int64)
        truth = segment.poses.at(segment.sweeps.time[rows]).xy
        labelled = ~np.isnan(truth[:, 0])
        snr.append(fingerprints(segment.sweeps, rows[labelled], fill))
        xy.append(truth[labelled])
    return np.concatenate(snr), np.concatenate(xy)


def _neighbours(snr: Floats, xy: Floats, fill: Floats) -> Weights:
    arrays = {"fill": fill, "frames": snr, "norms": (snr**2).sum(axis=1), "xy": xy}
    unscaled = {"centre": np.zeros(1), "scale": np.ones(1), "origin": np.zeros(2)}
    return Weights(arrays | unscaled, {"method": "knn"})


def _support_vectors(
    scaled: Floats, xy: Floats, arrays: dict[str, Any], progress: Progress
) -> Weights:
    gamma, spread = 1 / scaled.shape[1], max(float(xy.std()), 0.01)
    dual, bias = np.zeros_like(xy), np.zeros(2)
    for axis in range(2):
        progress(axis / 2, f"fitting {'xy'[axis]}")
        machine = SVR(C=2 * spread, epsilon=0.02 * spread, gamma=gamma).fit(scaled, xy[:, axis])
        dual[machine.support_, axis], bias[axis] = machine.dual_coef_[0], machine.intercept_[0]
    support = scaled[dual.any(axis=1)]
    fitted = {"frames": support, "norms": (support**2).sum(axis=1), "bias": bias}
    return Weights(
        arrays | fitted | {"dual": dual[dual.any(axis=1)]}, {"method": "svr", "gamma": gamma}
    )
