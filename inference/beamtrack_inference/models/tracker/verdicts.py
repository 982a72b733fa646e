"""What the state of a filter says about its answer: the status and the reason."""

from math import inf, log

from beamtrack_api.answers import RouterFault
from beamtrack_inference.core.estimator import Verdict
from beamtrack_inference.models.tracker.cloud import LOST_DOUBT
from beamtrack_inference.models.tracker.ellipse import Ellipse
from beamtrack_inference.models.tracker.filter import Filter

WARM_UP_SWEEPS = 3
WIDEST_RADII, REGAINED_SHARE = 2.4, 0.6
"""Trust ends when the spread passes so many radii, and returns below this share of that."""
LOST_MISFIT = log(2.8)
LEAST_DISTRUST_SECONDS = 2.0
NAMING_SECONDS = 8.0
"""A router or the odometry is named once it has been set aside for so long."""
SEARCHING = "the sweeps fit more than one place so far"
MISFIT = "the sweeps do not fit this place; was the robot carried off, or a router moved?"
OUTVOTED = "too few routers still fit the model"
WHEELS = "the odometry disagrees with the sweeps, and is set aside"
FAULTS: dict[RouterFault, str] = {
    "silent": "is silent",
    "swapped": "bears another router's name",
    "misfit": "no longer fits the model; was it moved, turned or replaced?",
}


class Judge:
    """Gives a verdict after each sweep. Trust is slower to return than to go, against flicker."""

    def __init__(self) -> None:
        self._verdict, self._changed, self._sweeps = Verdict("warming_up", SEARCHING), -inf, 0
        self.ellipse = Ellipse()
        """As of the last verdict."""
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
        self.ellipse.update(station, used)
        strain = min((station.routers.strain(router, LOST_MISFIT) for router in used), default=0.0)
        unproven = not trusted and leader.credit < station.setup.free.proof
        verdict = Verdict()
        if leader.doubt > LOST_DOUBT * ease**2 or strain > ease:
            verdict = Verdict("lost", MISFIT)
        elif leader.account.ignored and len(leader.account.ignored) > len(used):
            verdict = Verdict("lost", OUTVOTED)
        elif self.ellipse.size > WIDEST_RADII * ease or self._sweeps < WARM_UP_SWEEPS or unproven:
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

    def _faults(self, station: Filter) -> tuple[dict[int, RouterFault], list[int | None]]:
        """The routers to name, and all that has been set aside for long enough."""
        leader, routers, now = station.clouds[0], station.routers, station.time
        aside: list[int | None] = [
            router
            for router in range(len(routers.heard))
            if router in leader.account.ignored
            or router in leader.account.swapped
            or router == station.moved_router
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
        heard = routers.heard_lately(now)
        faults |= {router: "silent" for router in range(len(routers.heard)) if router not in heard}
        return faults, lasting
