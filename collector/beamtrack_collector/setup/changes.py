"""Find what must change on each router, and change it."""

import hashlib
import time
from contextlib import suppress
from ipaddress import IPv4Address
from typing import NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.routers.login import forget_host_key
from beamtrack_collector.routers.probe import read_probe
from beamtrack_collector.routers.scripts import INTERFACE, PROBE, SERVICE
from beamtrack_collector.routers.site import Router, Site
from beamtrack_collector.routers.ssh import Connection, LinkError
from beamtrack_collector.setup import scripts

JOIN_SECONDS = 30.0
"""How long stations may take to find an access point that has just started."""
RETRY_SECONDS = 0.5


class Change(NamedTuple):
    router: Router
    description: list[str]
    script: str = ""
    """Empty if the router is left as it is."""
    stdin: bytes = b""


def plan(site: Site, names: list[str], at: str | None, *, undo: bool) -> list[Change]:
    """Changes nothing. `at` is where the one named router is on a cable for now."""
    routers = site.chosen(names)
    if at is not None:
        if len(routers) != 1:
            raise BeamtrackError("--at is the address of one router; name it with --router")
        try:
            routers = [routers[0].cabled_at(at)]
        except ValueError as error:
            raise BeamtrackError(f"--at {at!r} is not a host name or an IP address") from error
    if not undo:
        _require_sound_addresses(site)
    changes, problems = [], []
    for router in routers:
        try:
            changes.append(_plan_router(site, router, undo=undo, named=bool(names)))
        except BeamtrackError as error:
            problems.append(f"{router.name}: {error}")
    if problems:
        raise BeamtrackError(f"nothing was changed. {'. '.join(problems)}")
    return changes


def apply(change: Change) -> None:
    try:
        with Connection(change.router) as connection:
            connection.output(change.script, change.stdin, 3 * scripts.START_SECONDS)
    except BeamtrackError as error:
        raise BeamtrackError(f"{change.router.name}: {error}") from error


def wait_for_stations(site: Site) -> None:
    """Until each access point has the stations that it sends traffic to, or the time is up."""
    deadline = time.monotonic() + JOIN_SECONDS
    for router in (router for router in site.routers if router.traffic):
        with suppress(LinkError), Connection(router) as connection:
            loop = connection.loop(PROBE)
            while len(read_probe(loop).peers) < len(router.traffic) and time.monotonic() < deadline:
                time.sleep(RETRY_SECONDS)


def _require_sound_addresses(site: Site) -> None:
    addresses = [router.link_address for router in site.routers]
    for router in site.routers:
        network, point = scripts.link_network(router), router.access_point
        if addresses.count(router.link_address) > 1:
            problem = "is another router's too"
        elif router.link_address in (network.network_address, network.broadcast_address):
            problem = f"is not a host's in {network}"
        elif point and point.link_address not in network:
            problem = f"is not in the /24 network of {point.name}'s, {point.link_address}"
        else:
            continue
        raise BeamtrackError(
            f"{router.name}: the link address {router.link_address} {problem}; "
            "set `link_address` in the site file"
        )


def _plan_router(site: Site, router: Router, *, undo: bool, named: bool) -> Change:
    by_cable = f"put it on a cable, and pass --router {router.name} --at ITS_ADDRESS"
    if router.jump_host:
        reason = f"is reached over its own 60 GHz link; to change that link, {by_cable}"
        if named:
            raise BeamtrackError(reason)
        return Change(router, [reason])
    with Connection(router) as connection:
        lines = connection.output(scripts.state(router)).splitlines()
        state = {key: value for key, _, value in (line.partition(" ") for line in lines)}
        if undo:
            change = _undoing(router, state)
        else:
            _require_the_right_router(site, router, state, connection)
            read_probe(connection.loop(PROBE)).require_current_driver()
            change = _installing(router, state)
    if change.script and (state.get("device", INTERFACE) == INTERFACE or "bridged" in state):
        raise BeamtrackError(f"this login may run over {INTERFACE}, which would drop; {by_cable}")
    return change


def _require_the_right_router(
    site: Site, router: Router, state: dict[str, str], connection: Connection
) -> None:
    """Every fresh Talon has the same address, so the cable is easily left in the wrong one."""
    name = state.get("name")
    if name != router.name and name in [other.name for other in site.routers]:
        if connection.first_contact:
            forget_host_key(router)
        raise BeamtrackError(
            f"the Talon at {router.endpoint[0]} is set up as {name}; "
            "move the cable, or free that one with --undo"
        )


def _installing(router: Router, state: dict[str, str]) -> Change:
    if "missing" in state:
        raise BeamtrackError(
            f"it has no {state['missing']}; flash the default build of lede-ad7200 v0.2.0 or later"
        )
    network = scripts.link_network(router)
    service = scripts.service(router).encode()
    sha256 = hashlib.sha256(service).hexdigest()
    if state.get("service") == sha256 and "running" in state:
        return Change(router, ["is set up already"])
    for end in ("client", "server"):
        with suppress(ValueError):
            if IPv4Address(state.get(end, "")) in network and state.get("device") != INTERFACE:
                raise BeamtrackError(
                    f"the link's network {network} would take over this login's; "
                    "choose another with `link_address` in the site file"
                )
    name, address = scripts.network_name(router), f"{router.link_address}/{network.prefixlen}"
    if point := router.access_point:
        role = [
            f"become a station of {point.name}'s network {name}, at {address}",
            "serve iperf3 there",
        ]
    else:
        role = [f"become the access point of the open network {name}, at {address}"]
    description = [
        f"restart {INTERFACE}, and end any hostapd or wpa_supplicant on it",
        *role,
        f"do so at every boot, by {SERVICE} and {scripts.AT_BOOT}",
    ]
    return Change(
        router, [f"will {step}" for step in description], scripts.install(sha256), service
    )


def _undoing(router: Router, state: dict[str, str]) -> Change:
    if "service" not in state:
        return Change(router, ["has nothing to undo"])
    description = [f"will take {INTERFACE} down", f"will lose {SERVICE} and {scripts.AT_BOOT}"]
    return Change(router, description, scripts.UNDO)
