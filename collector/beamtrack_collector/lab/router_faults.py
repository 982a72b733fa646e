"""How the routers hang at each second of a drive in which some are tampered with."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import radians

import numpy as np

from beamtrack_collector.lab.faults import KINDS, Fault
from beamtrack_collector.lab.floor import Floor, at_height
from beamtrack_collector.lab.room import ROUTER_WALL_DISTANCE, SPARE_STREAM, Router
from beamtrack_collector.records import Floats

DIRECTIONS = np.radians(np.arange(0, 360, 5))
"""In which a router may be moved."""
FURNITURE_CLEARANCE = 0.2


class RouterHistory:
    def __init__(
        self, routers: list[Router], faults: Sequence[Fault], floor: Floor, room_seed: int
    ) -> None:
        faults = [fault for fault in faults if KINDS[fault.kind].strikes == "router"]
        self._floor, self._room_seed = floor, room_seed
        self._changes = sorted({0.0, *(f.start for f in faults), *(f.end for f in faults)})
        self._layouts = []
        for second in self._changes:
            layout = {router.name: router for router in routers}
            for fault in faults:
                if fault.start <= second < fault.end:
                    layout |= self._struck(layout, fault)
            self._layouts.append(list(layout.values()))

    def at(self, second: float) -> list[Router]:
        return self._layouts[bisect_right(self._changes, max(second, 0)) - 1]

    def stretches(self, number: int, seconds: Floats) -> Iterator[tuple[Router, slice]]:
        """Each state of one router during these ascending seconds, with its stretch of them."""
        edges = [0, *np.searchsorted(seconds, self._changes[1:]).tolist(), len(seconds)]
        for layout, (first, last) in zip(self._layouts, pairwise(edges), strict=True):
            if last > first:
                yield layout[number], slice(first, last)

    def _struck(self, layout: dict[str, Router], fault: Fault) -> dict[str, Router]:
        router = layout[fault.target]
        match fault.kind:
            case "moved":
                router = replace(router, xy=self._moved(router, fault))
            case "turned":
                router = replace(router, yaw=router.yaw + radians(float(fault.value)))
            case "replaced":
                number = list(layout).index(fault.target)
                rng = np.random.default_rng([self._room_seed, SPARE_STREAM, number])
                router = replace(router, antenna=router.antenna.another_unit(rng))
            case "silent":
                router = replace(router, silent=True)
            case "renamed":
                router = replace(router, name=fault.value)
            case "swapped":
                other = layout[fault.value]
                return {
                    fault.target: replace(other, name=router.name, silent=router.silent),
                    fault.value: replace(router, name=other.name, silent=other.silent),
                }
        return {fault.target: router}

    def _moved(self, router: Router, fault: Fault) -> Floats:
        """Along its wall if there is room, or else as near to a wall as can be."""
        floor, metres = self._floor, float(fault.value)
        places = router.xy + metres * np.column_stack([np.cos(DIRECTIONS), np.sin(DIRECTIONS)])
        from_wall = floor.wall_distance(places).round(6)
        from_furniture = floor.boxes.distance(at_height(places, router.height))
        free = (from_wall >= ROUTER_WALL_DISTANCE) & (from_furniture > FURNITURE_CLEARANCE)
        if not free.any():
            fault.refuse(f"the room has no place {metres:g} m from {fault.target}; move it less")
        return np.asarray(places[free][from_wall[free].argmin()])
