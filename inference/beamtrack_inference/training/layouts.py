"""Whether the routers hung alike in all the sessions of one training."""

from collections.abc import Sequence
from dataclasses import replace
from math import degrees, radians
from typing import cast

import numpy as np
from scipy.spatial import KDTree

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import Singles
from beamtrack_inference.core.dataset import Segment, split
from beamtrack_inference.core.observations import Inputs
from beamtrack_inference.core.threads import one_thread
from beamtrack_inference.field.fitting import FieldFit
from beamtrack_inference.field.moves import Search
from beamtrack_inference.field.parts import part_of
from beamtrack_inference.field.rays import Rays
from beamtrack_inference.field.samples import Samples
from beamtrack_inference.models.tracker.motion import place_features

SESSION_GAP, COMPARED_SESSIONS = 600.0, 12
"""Seconds of silence after which a recording's next session begins."""
SAME_POSE = np.array([0.6, 0.6, 0.6, 0.6], dtype=np.float32)
"""Metres and radians. Elsewhere, a rough field errs so much that a router would seem moved."""
LEAST_SWEEPS = 60
LEAST_METRES, LEAST_RADIANS, LEAST_GAIN = 0.3, radians(6), 1.0
"""Above what a field of direct rays errs by. The gain is in nats a sweep."""


@one_thread()
def check_layouts(inputs: Inputs, named: Sequence[tuple[str, Segment]]) -> None:
    """Fit the direct rays to the longest session, and look for each router in the others."""
    sessions = sorted(_sessions(named), key=lambda own: -sum(len(s.sweeps) for s in own[1]))
    (name, longest), *others = sessions[:COMPARED_SESSIONS]
    if not others or sum(len(segment.sweeps) for segment in longest) < 3 * LEAST_SWEEPS:
        return
    fit = FieldFit(split(inputs, longest), effort=0.3, seed=0)
    if not (beams := fit.audition()):
        return
    rays, known = beams.rays, fit.samples("train")
    for other, segments in others:
        samples = Samples.of(segments, fit.origin, heading=True)
        changes = {
            router: change
            for number, router in enumerate(inputs.routers)
            if (change := _change(rays, np.equal(inputs.router_of, number), known, samples))
        }
        if changes:
            listed = " and ".join(f"{router} by {change}" for router, change in changes.items())
            cause, remedy = "a router was moved, turned or swapped", ""
            if len(changes) == len(inputs.routers):
                cause += ", or their poses are not on one map"
            else:
                remedy = ", or pass" + "".join(f" --without-router {router}" for router in changes)
            raise BeamtrackError(
                f"{name} and {other} differ in {listed}: {cause}; train on one of them{remedy}"
            )


def _sessions(named: Sequence[tuple[str, Segment]]) -> list[tuple[str, list[Segment]]]:
    sessions: list[tuple[str, list[Segment]]] = []
    source = None
    for name, segment in named:
        former, source = source, name.rpartition(" from ")[0]
        if source != former or segment.start - sessions[-1][1][-1].end > SESSION_GAP:
            sessions.append((name, []))
        sessions[-1][1].append(segment)
    return sessions


def _change(rays: Rays, own: np.ndarray, known: Samples, samples: Samples) -> str | None:
    """How far the router of the `own` channels is from where `known` had it, if that is clear."""
    known, samples = known[own[known.channel]], samples[own[samples.channel]].moving()
    if len(known) < LEAST_SWEEPS:
        return None
    samples = samples[KDTree(_features(known)).query(_features(samples))[0] < 1]
    if len(samples) < LEAST_SWEEPS:
        return None
    channel = (own.cumsum() - 1)[samples.channel]
    part = cast(Rays, part_of(rays, np.flatnonzero(own)))
    search = Search(part, replace(samples, channel=channel))
    move = search.best()
    figures = [f"{abs(move.shift):.1f} m"] * (abs(move.shift) > LEAST_METRES)
    figures += [f"{degrees(abs(move.turn)):.0f} degrees"] * (abs(move.turn) > LEAST_RADIANS)
    return ", ".join(figures) if search.gain(move) > LEAST_GAIN else None


def _features(samples: Samples) -> Singles:
    return place_features(samples.pose.T, SAME_POSE)
