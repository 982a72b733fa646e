"""The paper's studies, on simulated data. Each gives table rows and writes its plots."""

from collections.abc import Callable, Mapping
from dataclasses import astuple
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from beamtrack_collector.records import Floats
from beamtrack_inference.experiments.label_free import rivals, scenes
from beamtrack_inference.experiments.label_free.inverse import REFINING_PENALTY, learn_inverse
from beamtrack_inference.experiments.label_free.likelihood import Likelihood
from beamtrack_inference.experiments.label_free.relaxation import relax
from beamtrack_inference.experiments.label_free.rivals import (
    Embedding,
    mean_distance,
    registration,
    registration_error,
)
from beamtrack_inference.models.label_free.kernel import Kernel, pick_landmarks
from beamtrack_inference.models.label_free.prior import Motion, Prior
from beamtrack_inference.models.label_free.spectral import spectral

Row = dict[str, str | float]

MOTION = Motion.wandering(20, jitter=0.01)
"""For every scene; its times count samples."""
LANDMARK_SHARE = 0.4
RELAXED_LANDMARKS = 30
PERTURBATIONS = 20
PAPERS_LIMIT_CM = 3.6


def _ours(scene: scenes.Scene, motion: Motion, rng: np.random.Generator) -> dict[str, Embedding]:
    landmarks = round(LANDMARK_SHARE * len(scene.rows))
    inverse = learn_inverse(scene.time, scene.rows, motion, landmarks, rng)
    maps = {"spectral": inverse.spectral, "spectral, refined": inverse.refined}
    return {name: Embedding(mapping(scene.rows), mapping) for name, mapping in maps.items()}


def _plot(path: Path, truth: Floats, tracks: Mapping[str, Floats]) -> None:
    """The truth and each registered track, coloured by the true place."""
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    colours = np.c_[(truth - truth.min(axis=0)) / np.ptp(truth, axis=0), np.full(len(truth), 0.5)]
    for place, (name, xy) in enumerate({"truth (simulated)": truth, **tracks}.items(), 1):
        error = "" if xy is truth else f": {mean_distance(xy, truth):.2f}"
        axes = figure.add_subplot(2, 4, place, title=name + error)
        axes.set_aspect("equal", adjustable="datalim")
        axes.scatter(xy[:, 0], xy[:, 1], c=colours, s=3)
    figure.savefig(path, dpi=80)


def _compare(
    scene: scenes.Scene, rng: np.random.Generator, path: Path, column: str, quick: bool
) -> tuple[dict[str, Embedding], list[Row]]:
    found = _ours(scene, MOTION, rng) | rivals.tuned(scene.rows, scene.xy, quick=quick)
    tracks = {name: registration(each.xy, scene.xy)(each.xy) for name, each in found.items()}
    _plot(path, scene.xy, tracks)
    errors = {name: mean_distance(xy, scene.xy) for name, xy in tracks.items()}
    best = min(errors[name] for name in rivals.RIVALS)
    return found, [
        {"method": name, column: error, "of best rival": error / best}
        for name, error in errors.items()
    ]


def _bounds(scene: scenes.Scene, kpca: Floats, rng: np.random.Generator) -> list[Row]:
    """Equation 3 as published, in one basis small enough for the relaxation."""
    kernel = Kernel.on(pick_landmarks(scene.rows, RELAXED_LANDMARKS, rng))
    likelihood = Likelihood(Prior(MOTION, scene.time), scene.rows, kernel, REFINING_PENALTY)
    first = likelihood.weights_of(
        spectral(scene.time, scene.rows, kernel, MOTION, REFINING_PENALTY)[0]
    )
    solutions = {
        "KPCA": likelihood.weights_for(kpca),
        "spectral": first,
        "refined across the surface too": likelihood.refine(first),
    }
    count, bound = len(scene.rows), []
    if find_spec("cvxpy"):
        relaxed = relax(likelihood)
        solutions["relaxation, rounded"] = relaxed.weights
        bound = [("relaxation's upper bound", relaxed.bound)]
    rows: list[Row] = [
        {
            "method": f"small basis: {name}",
            "error": registration_error(likelihood.map_of(weights)(scene.rows), scene.xy),
            "objective per sample": likelihood.penalised(likelihood.rescaled(weights)) / count,
        }
        for name, weights in solutions.items()
    ]
    return rows + [
        {"method": f"small basis: {name}", "objective per sample": value / count}
        for name, value in bound
    ]


def rolled_walk(folder: Path, seed: int, quick: bool) -> list[Row]:
    rng = np.random.default_rng(seed)
    scene = scenes.rolled_walk(rng, 600 if quick else 1500)
    found, rows = _compare(scene, rng, folder / f"rolled-walk-{seed}.png", "error", quick)
    return rows + _bounds(scene, found["KPCA"].xy, rng)


def sensor_field(folder: Path, seed: int, quick: bool) -> list[Row]:
    """The zigzag is new to every method, and is registered as its training walk was."""
    rng = np.random.default_rng(seed)
    scene = scenes.sensor_field(rng, 600 if quick else 1500)
    found, rows = _compare(scene, rng, folder / f"sensor-field-{seed}.png", "error (m)", quick)
    truth = scenes.FIELD * scenes.zigzag()
    tracks = {
        name: registration(each.xy, scene.xy)(each.extend(scene.measure(truth)))
        for name, each in found.items()
    }
    _plot(folder / f"sensor-field-zigzag-{seed}.png", truth, tracks)
    return [
        row | {"zigzag error (m)": mean_distance(xy, truth)}
        for row, xy in zip(rows, tracks.values(), strict=True)
    ]


def antenna_table(folder: Path, seed: int, quick: bool) -> list[Row]:
    rng = np.random.default_rng(seed)
    scene = scenes.antenna_table(rng, 800 if quick else 3000)
    return _compare(scene, rng, folder / f"antenna-table-{seed}.png", "error (cm)", quick)[1]


def perturbed_priors(folder: Path, seed: int, quick: bool) -> list[Row]:
    """The antenna table, with each number of the prior scaled over four orders of magnitude."""
    rng = np.random.default_rng(seed)
    scene = scenes.antenna_table(rng, 800 if quick else 3000)
    errors: dict[str, list[float]] = {}
    for scales in 10 ** rng.uniform(-2, 2, (4 if quick else PERTURBATIONS, 4)):
        for name, found in _ours(scene, Motion(*scales * astuple(MOTION)), rng).items():
            errors.setdefault(name, []).append(registration_error(found.xy, scene.xy))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="error (cm, simulated)", ylabel="share of priors")
    for name, values in errors.items():
        axes.ecdf(values, label=name)
    axes.legend()
    figure.savefig(folder / f"perturbed-priors-{seed}.png", dpi=80)
    return [
        {
            "method": name,
            "least error (cm)": min(values),
            "median error (cm)": float(np.median(values)),
            f"share under {PAPERS_LIMIT_CM} cm": float(np.less(values, PAPERS_LIMIT_CM).mean()),
        }
        for name, values in errors.items()
    ]


STUDIES: dict[str, Callable[[Path, int, bool], list[Row]]] = {
    "rolled-walk": rolled_walk,
    "sensor-field": sensor_field,
    "antenna-table": antenna_table,
    "perturbed-priors": perturbed_priors,
}
