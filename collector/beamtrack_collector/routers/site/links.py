"""Who joins whom on the 60 GHz links, and at which address."""

from contextlib import suppress
from ipaddress import IPv4Address
from itertools import count

from beamtrack_collector.routers.site.router import MAX_STATIONS, Router

FIRST_LINK_ADDRESS = IPv4Address("192.168.100.1")
"""In the network that lede-ad7200's instructions give the 60 GHz link."""


def with_link_addresses(routers: list[Router]) -> list[Router]:
    """Each has the address that the file gives or implies, or else the lowest that is free."""
    given = {r.name: r.link_address for r in routers if r.link_address}
    for router in routers:
        if router.via:
            with suppress(ValueError):
                given.setdefault(router.name, IPv4Address(router.address))
    stations = {address for router in routers for address in router.traffic}
    for router in routers:
        taken = {*given.values(), *(() if router.rides_on else stations)}
        free = (FIRST_LINK_ADDRESS + step for step in count())
        given.setdefault(router.name, next(address for address in free if address not in taken))
    return [router.model_copy(update={"link_address": given[router.name]}) for router in routers]


def joined(routers: list[Router]) -> list[Router]:
    """Give each riding router its access point, which sends it traffic unless told otherwise."""
    points = {router.name: router for router in routers if not router.rides_on}
    if not points:
        raise ValueError("every router has `rides_on`; list their access point too")
    joins: dict[str, str] = {}
    for rider in (router for router in routers if router.rides_on):
        senders = [name for name, point in points.items() if rider.link_address in point.traffic]
        joins[rider.name] = rider.via or [*senders, *points][0]
        if joins[rider.name] not in points:
            raise ValueError(f"{rider.name}: `via` must name an access point: {', '.join(points)}")
    for name, point in points.items():
        riders = [router.link_address for router in routers if joins.get(router.name) == name]
        if len(riders) > MAX_STATIONS:
            raise ValueError(f"{name} takes {MAX_STATIONS} stations, not {len(riders)}")
        if "traffic" not in point.model_fields_set:
            points[name] = point.model_copy(update={"traffic": riders})
    for router in routers:
        router._access_point = points.get(joins.get(router.name, ""))
    return [points.get(router.name, router) for router in routers]
