"""What the state of a filter says about its answer: the spread, the status and the reason."""

from math import exp, inf, log

import numpy as np

from beamtrack_api.answers import RouterFault
from beamtrack_collector.records import Floats
from beamtrack_inference.core.estimator import Verdict
from beamtrack_inference.models.tracker.filter import ALARM, Filter
from beamtrack_inference.models.tracker.particles import YAW, X, Y

WARM_UP_SWEEPS = 3
LEAST_SHARE = 0.003
"""A rival that is less likely does not widen the ellipse."""
WIDE_CAUTION, DOUBT_CAUTION, PAST_DOUBT_CAUTION, MISFIT_CAUTION = 1.2, 5.6, 0.7, 1.5
"""In squared radii, the variance that each sign of trouble adds when it is at its worst: a wide
cloud, doubt, doubt in the last seconds, and a lasting misfit. A filter is too sure at such times.
They were fitted to the errors on drives with and without faults, in several simulated rooms."""
WEAK_CAUTION = 3.0
"""The same for sweeps that give a place under a nat each. Without odometry it may then drift."""
PAST_DOUBT_SECONDS, HARMLESS_MISFIT = 10.0, 0.1
WIDEST_RADII, REGAINED_SHARE = 2.4, 0.6
"""Trust ends when the spread passes so many radii, and returns below this share of that."""
LOST_DOUBT, LOST_MISFIT = 2 * ALARM, log(2.8)
LEAST_DISTRUST_SECONDS = 2.0
NAMING_SECONDS = 8.0
"""A router or the odometry is named once it has been set aside for so long."""
SILENT_SECONDS = 45.0
SEARCHING = "the sweeps fit more than one place so far"
MISFIT = "the sweeps do not fit this place; was the robot carried off, or a router moved?"
OUTVOTED = "too few routers still fit the model"
WHEELS = "the odometry disagrees with the sweeps, and is set aside"
FAULTS: dict[RouterFault, str] = {
    "silent": "is silent",
    "swapped": "bears another router's name",
    "misfit": "no longer fits the model; was it moved, turned or replaced?",
}


def spread(station: Filter) -> Floats:
    """(3, 3) The covariance about the leader's pose, with its rivals counted in."""
    leader, *rivals = station.clouds
    covariance = leader.covariance.copy()
    for rival, share in zip(rivals, station.shares()[1:], strict=True):
        if share > LEAST_SHARE:
            offset = (rival.centre - leader.centre)[:YAW]
            covariance[:YAW, :YAW] += share * (
                rival.covariance[:YAW, :YAW] + np.outer(offset, offset)
            )
    return covariance


class Judge:
    """Gives a verdict after each sweep. Trust is slower to return than to go, against flicker."""

    def __init__(self) -> None:
        self._verdict, self._changed, self._sweeps = Verdict("warming_up", SEARCHING), -inf, 0
        self._doubt, self._doubted = 0.0, -inf
        self.covariance = np.eye(3)
        """Of the pose, as of the last verdict."""
        self.caution = 0.0
        """The part of its variance that is for sweeps that did not fit, which hindsight keeps."""
        self._set_aside: dict[int | None, float] = {}
        """Since when each router has been, and under None the odometry."""

    def judge(self, station: Filter) -> Verdict:
        self._sweeps += 1
        leader, trusted = station.clouds[0], self._verdict.status == "tracking"
        faults, lasting = self._faults(station)
        used = [
            r
            for r in range(len(station.routers.heard))
            if r not in leader.account.ignored and faults.get(r) != "silent"
        ]
        ease = 1.0 if trusted else REGAINED_SHARE
        size = self._widen(station, used)
        strain = min((station.routers.strain(router, LOST_MISFIT) for router in used), default=0.0)
        unproven = not trusted and leader.credit < station.setup.free.proof
        verdict = Verdict()
        if leader.doubt > LOST_DOUBT * ease**2 or strain > ease:
            verdict = Verdict("lost", MISFIT)
        elif leader.account.ignored and len(leader.account.ignored) > len(used):
            verdict = Verdict("lost", OUTVOTED)
        elif size > WIDEST_RADII * ease or self._sweeps < WARM_UP_SWEEPS or unproven:
            verdict = Verdict("lost" if self._verdict.status == "lost" else "warming_up", SEARCHING)
        elif not trusted and station.time - self._changed < LEAST_DISTRUST_SECONDS:
            verdict = self._verdict
        if trusted and verdict.status != "tracking":
            self._changed = station.time
        self._verdict = verdict
        named = tuple(
            (station.setup.inputs.routers[router], fault)
            for router, fault in sorted(faults.items())
        )
        reasons = [
            verdict.reason,
            WHEELS * (None in lasting),
            *(f"{name} {FAULTS[fault]}" for name, fault in named),
        ]
        return Verdict(
            verdict.status,
            "; ".join(filter(None, reasons)) or None,
            leader.account.trusts_wheels,
            named,
        )

    def _widen(self, station: Filter, used: list[int]) -> float:
        """Set the covariance. Gives the filter's own spread, in radii."""
        self.covariance, area = spread(station), station.setup.free.radius**2
        width = (self.covariance.item(X, X) + self.covariance.item(Y, Y)) / area
        doubt = min(station.clouds[0].doubt / LOST_DOUBT, 1) ** 2
        past = self._doubt * exp((self._doubted - station.time) / PAST_DOUBT_SECONDS)
        self._doubt, self._doubted = max(past, doubt), station.time
        misfit = max((station.routers.lasting_misfit[router] for router in used), default=0.0)
        self.caution = area * (
            DOUBT_CAUTION * doubt
            + PAST_DOUBT_CAUTION * self._doubt
            + MISFIT_CAUTION * max(misfit - HARMLESS_MISFIT, 0) ** 2
        )
        added = self.caution + area * WIDE_CAUTION * min(width, 4) ** 2
        if station.setup.free.proof and not station.is_driven(station.clouds[0]):
            added += area * WEAK_CAUTION * (1 - min(max(station.clouds[0].recent_gain, 0), 1)) ** 2
        self.covariance[X, X] += added
        self.covariance[Y, Y] += added
        return float(width**0.5)

    def _faults(self, station: Filter) -> tuple[dict[int, RouterFault], list[int | None]]:
        """The routers to name, and all that has been set aside for long enough."""
        leader, routers, now = station.clouds[0], station.routers, station.time
        aside: list[int | None] = [
            router
            for router in range(len(routers.heard))
            if router in leader.account.ignored
            or router in leader.account.swapped
            or routers.strain(router, LOST_MISFIT) > 1
        ]
        aside += [] if leader.account.trusts_wheels else [None]
        self._set_aside = {key: self._set_aside.get(key, now) for key in aside}
        lasting = [key for key, since in self._set_aside.items() if now - since >= NAMING_SECONDS]
        faults: dict[int, RouterFault] = {
            key: "swapped" if key in leader.account.swapped else "misfit"
            for key in lasting
            if key is not None
        }
        faults |= {
            r: "silent" for r, heard in enumerate(routers.heard) if now - heard > SILENT_SECONDS
        }
        return faults, lasting
