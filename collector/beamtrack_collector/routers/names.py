"""Which link a sweep belongs to, from who read it and the MAC address that it came from."""

from beamtrack_collector.routers.login import LoginError
from beamtrack_collector.routers.ring import Link
from beamtrack_collector.routers.site import Router, Site


class Names:
    """The site file's names, with the addresses that its routers tell at login."""

    def __init__(self, site: Site) -> None:
        self._carriers = {r.name: r.rides_on for r in site.routers if r.rides_on}
        self._listed = site.stations or {}
        self._takes_all = not (self._listed or self._carriers)
        # Without riding routers, no router's address matters.
        self._untold = {router.name for router in site.routers} if self._carriers else set()
        self._routers: dict[str, Router] = {}

    @property
    def complete(self) -> bool:
        """Whether an address that is unknown now will stay so."""
        return not self._untold

    def learn(self, router: Router, address: str) -> None:
        if self._carriers:
            self._untold.discard(router.name)
            others = {known: r for known, r in self._routers.items() if r.name != router.name}
            self._routers = others | {address: router}

    def knows(self, address: str) -> bool:
        return address in self._listed or address in self._routers or self._takes_all

    def link(self, reader: str, source: str) -> Link | None:
        """None for a stranger, and for what one robot or access point overhears of another."""
        router = self._routers.get(source)
        if carrier := self._carriers.get(reader):
            return Link(router.name, carrier, "router") if router and not router.rides_on else None
        if self._takes_all:
            return Link(reader, source)
        station = self._listed.get(source) or (router and router.rides_on)
        return Link(reader, station) if station else None


def require_listed_rightly(site: Site, router: Router, address: str) -> None:
    """Refuse a riding router whose sweeps would go to another robot than the other end's do."""
    for listed, station in (site.stations or {}).items() if router.rides_on and address else ():
        if (listed == address) != (station == router.rides_on):
            raise LoginError(
                f"it has the address {address} and rides on {router.rides_on}, but [stations] "
                f"gives {listed} to {station}; correct one of the two"
            )
