"""From recordings to a scored and calibrated model, for every kind."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_inference.core.dataset import Dataset, Segment, split
from beamtrack_inference.core.estimator import Weights
from beamtrack_inference.core.familiarity import Familiarity
from beamtrack_inference.core.kinds import Options, kind_named
from beamtrack_inference.core.model import Card, Model, mode
from beamtrack_inference.scoring.scores import Errors
from beamtrack_inference.training.gathering import Material, gather

MAX_SCORED_SWEEPS = 8_000
UNLABELLED_SPEED = 0.5
"""In m/s, for a model that saw no poses: about the top speed of a TurtleBot."""


def train(
    paths: Sequence[Path],
    options: Options,
    progress: Progress = lambda *_: None,
    *,
    start_from: Model | None = None,
    station: str | None = None,
) -> tuple[Model, list[str]]:
    """Train on every station that has poses. Also gives notes on what was left out."""
    options = replace(options, start_from=start_from.weights if start_from else None)
    options.check()
    if start_from and start_from.card.kind != "ddnd":
        raise BeamtrackError(f"--start-from needs a ddnd model, and got {start_from.card.kind}")
    card = start_from.card if start_from else None
    material = gather(paths, labelled=options.kind != "label-free", like=card, station=station)
    if options.kind == "label-free":
        material = replace(material, frame="arbitrary" if options.anchors is None else "map")
    return fit(material, options, progress), material.notes


def fit(material: Material, options: Options, progress: Progress = lambda *_: None) -> Model:
    kind = kind_named(options.kind)
    dataset = split(material.inputs, material.segments)
    weights = kind.fit(dataset, options, progress)
    familiarity = Familiarity.learn([segment.sweeps for segment in dataset.whole])
    card = Card(
        kind=options.kind,
        inputs=material.inputs,
        frame=material.frame,
        map=material.map,
        simulated=material.simulated,
        misfit_limit=familiarity.limit,
        training=_describe(options, dataset),
        **_motion(dataset.whole),
    )

    def assemble(weights: Weights, **more: object) -> Model:
        more |= {"settings": weights.settings, "findings": weights.findings}
        return Model(card.model_copy(update=more), Model.pack(weights, familiarity))

    progress(1.0, "scoring on validation data")
    validated = _validate(assemble(weights), dataset.validation)
    return assemble(kind.refit(weights, dataset, options, progress), **validated)


def _validate(model: Model, validation: list[Segment]) -> dict[str, object]:
    """Score each way of running the model, and find the factor that calibrates its covariance."""
    share = min(MAX_SCORED_SWEEPS / max(sum(len(s.sweeps) for s in validation), 1), 1)
    scored = [s.cut(slice(int(len(s.sweeps) * share) + 1)) for s in validation if len(s.poses)]
    driven = [s for s in scored if len(s.odometry) and model.estimator.uses_odometry]
    calibration, scores = {}, {}
    for odometry, parts in ((False, scored), (True, driven)):
        for smooth in (False, True):
            if len(errors := Errors.on(model, parts, smooth=smooth, odometry=odometry)):
                name = mode(smooth=smooth, odometry=odometry)
                calibration[name] = errors.calibration()
                scores[name] = errors.cross_calibrated().scores()
    return {"calibration": calibration, "scores": scores}


def _motion(parts: list[Segment]) -> dict[str, Any]:
    xy = np.concatenate([part.poses.xy for part in parts])
    if not len(xy):
        return {"bounds": None, "speed": UNLABELLED_SPEED}
    # Over half a second, so that the jitter of the reference does not count as motion.
    moved = np.concatenate([p.poses.at(p.poses.time + 0.5).xy - p.poses.xy for p in parts])
    speed = np.sqrt(np.nanmean(np.sum(moved**2, axis=1))) / 0.5
    bounds = (*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist())
    return {"bounds": bounds, "speed": max(float(speed), 0.05)}


def _describe(options: Options, dataset: Dataset) -> dict[str, object]:
    plain = [f.name for f in fields(options) if f.name not in ("kind", "anchors", "start_from")]
    return {name: getattr(options, name) for name in plain} | {
        "continued": options.start_from is not None,
        "sweeps": sum(len(segment.sweeps) for segment in dataset.whole),
        "seconds": round(sum(segment.end - segment.start for segment in dataset.whole), 1),
    }
