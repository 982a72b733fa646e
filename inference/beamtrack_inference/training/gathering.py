"""Reads the recordings of one training, and refuses those that do not belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses, Sweeps
from beamtrack_inference.core.dataset import Segment, segments
from beamtrack_inference.core.model import Card
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.core.references import without_strays
from beamtrack_inference.running.suitability import check_inputs, check_map
from beamtrack_inference.training.agreement import check_agreement
from beamtrack_inference.training.layouts import check_layouts
from beamtrack_inference.training.portions import Portion, plan

MIN_SWEEPS = 100
MIN_SECONDS = 60.0


@dataclass(frozen=True)
class Material:
    """Recordings, checked and cut into segments."""

    inputs: Inputs
    segments: list[Segment]
    frame: str
    map: str | None
    simulated: bool
    notes: list[str]


def gather(
    paths: Sequence[Path],
    *,
    labelled: bool = True,
    like: Card | Material | None = None,
    station: str | None = None,
    without_routers: Sequence[str] = (),
) -> Material:
    """Read recordings for a new model, or with the inputs, frame and map of `like`."""
    # One that is named twice would lie on both sides of the split.
    paths = list({path.resolve(): path for path in paths}.values())
    chosen, notes = plan(paths, station) if labelled else ({}, [])
    maps: dict[str, Path] = {}
    parts, simulated = [], False
    for path in paths:
        with Recording(path) as recording:
            if like:
                check_map(like.map, recording)
            if name := recording.metadata.get("map"):
                maps[name] = path
            simulated |= recording.metadata.get("origin") == "simulated"
            stations = recording.stations if station is None else []
            names = stations or [recording.station(station)]
            if labelled and not any(recording.frame_of("poses", name) for name in names):
                raise BeamtrackError(f"{path}: has no poses; add them with `beamtrack align`")
            for name in names:
                source = f"{path} ({name})" if len(names) > 1 else str(path)
                if labelled and not recording.frame_of("poses", name):
                    notes.append(f"{source}: left out, since the station has no poses")
                elif stretches := chosen.get((path, name), [(-inf, inf)]):
                    read = Portion(recording, name, stretches)
                    poses = without_strays(read.poses("poses")) if labelled else Poses.from_rows([])
                    parts.append((source, read.sweeps(), poses, read.poses("odometry")))
    kept_sweeps = _without([part[1] for part in parts], without_routers)
    parts = [
        (p[0], own, p[2], p[3])
        for p, own in zip(parts, kept_sweeps, strict=True)
        if len(own) or not len(p[1])
    ]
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
        check_layouts(inputs, kept)
        check_agreement(kept)
    return Material(
        inputs,
        [segment for _, segment in kept],
        next(iter(frames)),
        next(iter(maps), like.map if like else None),
        simulated or bool(like and like.simulated),
        notes,
    )


def _without(parts: list[Sweeps], routers: Sequence[str]) -> list[Sweeps]:
    if not routers:
        return parts
    heard = {name for part in parts for name in part.router.tolist()}
    if not set(routers) < heard:
        raise BeamtrackError(
            f"cannot leave out {', '.join(routers)}: the recordings have {', '.join(sorted(heard))}"
        )
    return [part[~np.isin(part.router, routers)] for part in parts]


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
