"""From recordings to a scored and calibrated model, for every kind."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.progress import Progress
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses
from beamtrack_inference.dataset import Dataset, Segment, segments, split
from beamtrack_inference.estimator import Weights
from beamtrack_inference.familiarity import Familiarity
from beamtrack_inference.kinds import Options, kind_named
from beamtrack_inference.model import Card, Model, mode
from beamtrack_inference.observations import Inputs
from beamtrack_inference.scores import Errors
from beamtrack_inference.suitability import check_agreement, check_inputs, check_map

MIN_SWEEPS = 100
MIN_SECONDS = 60.0
MAX_SCORED_SWEEPS = 8_000
UNLABELLED_SPEED = 0.5
"""In m/s, for a model that saw no poses: about the top speed of a TurtleBot."""


@dataclass(frozen=True)
class Material:
    """Recordings, checked and cut into segments."""

    inputs: Inputs
    segments: list[Segment]
    frame: str
    map: str | None
    simulated: bool
    notes: list[str]


def train(
    paths: Sequence[Path],
    options: Options,
    progress: Progress = lambda *_: None,
    *,
    start_from: Model | None = None,
    station: str | None = None,
) -> tuple[Model, list[str]]:
    """Train on every station that has poses. Also gives notes on what was left out."""
    kind_named(options.kind)
    options.check()
    if start_from:
        if (options.kind, start_from.card.kind) != ("ddnd", "ddnd"):
            raise BeamtrackError("only a ddnd model can be continued, and only as a ddnd model")
        options = replace(options, start_from=start_from.weights)
    card = start_from.card if start_from else None
    material = gather(paths, labelled=options.kind != "label-free", like=card, station=station)
    if options.kind == "label-free":
        material = replace(material, frame="arbitrary" if options.anchors is None else "map")
    return fit(material, options, progress), material.notes


def gather(
    paths: Sequence[Path],
    *,
    labelled: bool = True,
    like: Card | Material | None = None,
    station: str | None = None,
) -> Material:
    """Read recordings for a new model, or with the inputs, frame and map of `like`."""
    parts, notes = [], []
    maps: dict[str, Path] = {}
    simulated = False
    # One that is named twice would lie on both sides of the split.
    for path in {path.resolve(): path for path in paths}.values():
        with Recording(path) as recording:
            if like:
                check_map(like.map, recording)
            if name := recording.metadata.get("map"):
                maps[name] = path
            simulated |= recording.metadata.get("origin") == "simulated"
            stations = recording.stations if station is None else []
            poses = {
                name: recording.poses(name) if labelled else Poses.from_rows([])
                for name in stations or [recording.station(station)]
            }
            if labelled and not any(map(len, poses.values())):
                raise BeamtrackError(f"{path}: has no poses; add them with `beamtrack align`")
            for name, reference in poses.items():
                source = f"{path} ({name})" if len(poses) > 1 else str(path)
                if labelled and not len(reference):
                    notes.append(f"{source}: left out, since the station has no poses")
                else:
                    parts.append(
                        (source, recording.sweeps(name), reference, recording.odometry(name))
                    )
    frames: dict[str, object] = {poses.frame: source for source, _, poses, _ in parts}
    _require_one("maps", maps)
    _require_one("frames", ({like.frame: "the model"} if like else {}) | frames)
    inputs = like.inputs if like else Inputs.heard_in([part[1] for part in parts])
    named = []
    for source, sweeps, reference, odometry in parts:
        notes += check_inputs(inputs, sweeps, source)
        for segment in segments(inputs.observe(sweeps), reference, odometry):
            since = f"{datetime.fromtimestamp(segment.start, UTC):%Y-%m-%d %H:%M} UTC"
            named.append((f"{source} from {since}", _labelled(segment) if labelled else segment))
    kept = [(name, segment) for name, segment in named if segment]
    _require_enough([segment for _, segment in kept], paths, labelled=labelled)
    if labelled:
        check_agreement(kept)
    return Material(
        inputs,
        [segment for _, segment in kept],
        next(iter(frames)),
        next(iter(maps), like.map if like else None),
        simulated or bool(like and like.simulated),
        notes,
    )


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
                calibration[name] = factor = errors.calibration()
                scores[name] = replace(errors, covariance=errors.covariance * factor).scores()
    return {"calibration": calibration, "scores": scores}


def _labelled(segment: Segment) -> Segment | None:
    """The segment from its first labelled sweep to its last."""
    rows = np.flatnonzero(~np.isnan(segment.poses.at(segment.sweeps.time).xy[:, 0]))
    return segment.cut(slice(rows[0], rows[-1] + 1)) if len(rows) else None


def _require_one(what: str, sources: dict[str, Any]) -> None:
    if len(sources) > 1:
        listed = ", ".join(f"{name!r} in {source}" for name, source in sources.items())
        raise BeamtrackError(f"cannot mix {what}: {listed}")


def _require_enough(parts: list[Segment], paths: Sequence[Path], *, labelled: bool) -> None:
    sweeps = sum(len(part.sweeps) for part in parts)
    seconds = sum(part.end - part.start for part in parts)
    if labelled:
        sweeps = sum(int(np.isfinite(p.poses.at(p.sweeps.time).xy[:, 0]).sum()) for p in parts)
    if sweeps < MIN_SWEEPS or seconds < MIN_SECONDS:
        raise BeamtrackError(
            f"{', '.join(map(str, paths))}: too little data: {sweeps} "
            f"{'labelled ' if labelled else ''}sweeps over {seconds:.0f} s; training needs "
            f"{MIN_SWEEPS} over {MIN_SECONDS:.0f} s"
        )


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
