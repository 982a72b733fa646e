"""Check every router of a site at once, and name the fix for each failure."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import MAX_TIME_ERROR
from beamtrack_collector.routers import ring, scripts
from beamtrack_collector.routers.dumps import NO_DRIVER, NOT_PATCHED, FirmwareError, GarbledError
from beamtrack_collector.routers.poller import Clock, Traffic, read_ring
from beamtrack_collector.routers.site import Router, Site
from beamtrack_collector.routers.ssh import Connection, LinkError, LoginError, Loop
from beamtrack_collector.stock_firmware import STOCK_SHA256, STOCK_VERSION

LISTEN_SECONDS = 3.0
MAX_LISTEN_SECONDS = 600
LOW_RATE = 1.0
"""Sweeps a second. Users see about 3."""
FEW_SECTORS = 4

Verdict = Literal["ok", "warning", "failed"]


class Check(NamedTuple):
    name: str
    verdict: Verdict
    text: str
    """What was found and, unless that is fine, the fix."""


def examine(site: Site, seconds: float = LISTEN_SECONDS) -> dict[str, list[Check]]:
    """Each router's checks, up to the first failure that makes the later ones pointless."""
    if not 0 < seconds <= MAX_LISTEN_SECONDS:
        raise BeamtrackError(
            f"--seconds must be above 0 and at most {MAX_LISTEN_SECONDS}, not {seconds:g}"
        )
    with ThreadPoolExecutor(len(site.routers)) as pool:
        results = pool.map(lambda router: list(_checks(site, router, seconds)), site.routers)
        return {router.name: checks for router, checks in zip(site.routers, results, strict=True)}


def _checks(site: Site, router: Router, seconds: float) -> Iterator[Check]:
    try:
        connection = Connection(router)
    except LinkError as error:
        yield Check("reachable", "failed", str(error))
        return
    except LoginError as error:
        yield Check("login", "failed", str(error))
        return
    yield Check("reachable", "ok", f"{router.address} port {router.port}")
    yield Check("login", "ok", f"as {router.user}, with the host key in {router.known_hosts}")
    with connection:
        try:
            yield from _checks_after_login(site, router, connection, seconds)
        except FirmwareError as error:
            yield Check("firmware", "failed", str(error))
        except GarbledError as error:
            yield Check("dump", "failed", f"{error}; flash lede-ad7200, whose format is known")
        except LinkError as error:
            yield Check("link", "failed", str(error))


def _checks_after_login(
    site: Site, router: Router, connection: Connection, seconds: float
) -> Iterator[Check]:
    found = _probe(connection.loop(scripts.PROBE))
    if not found["dump"]:
        yield Check("driver", "failed", NO_DRIVER)
        return
    yield Check("driver", "ok", found["dump"][0])
    if STOCK_SHA256 in found["firmware"]:
        raise FirmwareError(NOT_PATCHED)
    traffic = [Traffic(connection, router, station) for station in router.traffic]
    steps = _listen(connection.loop(scripts.POLL), traffic, 1 / site.poll_rate, seconds)
    sweeps = [sweep for step in steps for sweep in step.sweeps]
    digest = "".join(found["firmware"])[:16] or "unknown"
    yield Check("firmware", "ok", f"not the stock {STOCK_VERSION}; sha256 {digest}")
    yield _stations(site, {*found["station"], *(sweep.source for sweep in sweeps)})
    yield from (Check("traffic", "failed", flow.problem) for flow in traffic if flow.problem)
    listed = [sweep for sweep in sweeps if not site.stations or sweep.source in site.stations]
    yield _rate(router, len(listed), seconds)
    if listed:
        yield _values(listed, sum(step.unusable for step in steps))
        yield _timing(listed, steps)


def _probe(loop: Loop) -> dict[str, list[str]]:
    loop.request()
    found: dict[str, list[str]] = {"dump": [], "firmware": [], "station": []}
    for line in loop.reply().output.decode("ascii", "replace").splitlines():
        key, _, value = line.partition(" ")
        if key in found and value.isprintable():
            found[key].append(value.lower())
    return found


def _listen(loop: Loop, traffic: list[Traffic], period: float, seconds: float) -> list[ring.Step]:
    clock = Clock()
    steps = [ring.Step(ring.begin(read_ring(loop, clock)))]
    end = clock() + seconds
    while (now := clock()) < end:
        for flow in traffic:
            flow.send_if_due(now)
        time.sleep(max(steps[-1].cursor.requested + period - now, 0))
        steps.append(ring.advance(steps[-1].cursor, read_ring(loop, clock)))
    return [*steps, ring.finish(steps[-1].cursor, now)]


def _stations(site: Site, present: set[str]) -> Check:
    if not present:
        fix = f"bring up {scripts.INTERFACE} at both ends, with a beacon interval of 100"
        return Check("station", "failed", f"none is associated; {fix}")
    names = site.stations or {address: address for address in present}
    listed = ", ".join(sorted(names[address] for address in present & names.keys()))
    if unlisted := ", ".join(sorted(present - names.keys())):
        text = f"{unlisted} would not be recorded; add it to [stations]"
        return Check("station", "warning" if listed else "failed", text)
    return Check("station", "ok", listed)


def _rate(router: Router, sweeps: int, seconds: float) -> Check:
    text = f"{sweeps / seconds:.1f} sweeps a second"
    if sweeps >= LOW_RATE * seconds:
        return Check("sweep rate", "ok", text)
    if not router.traffic:
        fix = 'an idle link gives none, so set traffic = ["the station\'s IP address"]'
    elif router.traffic_tool == "ping":
        fix = 'set traffic_tool = "iperf3" and run `iperf3 -s` on the station'
    else:
        fix = "check the line of sight, and that the beacon interval is 100"
    return Check("sweep rate", "warning" if sweeps else "failed", f"{text}; {fix}")


def _values(sweeps: list[ring.Sweep], unusable: int) -> Check:
    values = [snr for sweep in sweeps for snr in sweep.snr.values()]
    sectors = len(values) / len(sweeps)
    text = f"{sectors:.1f} sectors a sweep, {min(values):.1f} to {max(values):.1f} dB"
    if len(values) > FEW_SECTORS and min(values) == max(values):
        return Check("values", "failed", f"{text}, all alike; run `beamtrack firmware install`")
    if sectors < FEW_SECTORS or unusable > len(values):
        fix = "most frames are missed or unusable, so move closer or clear the line of sight"
        return Check("values", "warning", f"{text}; {fix}")
    return Check("values", "ok", text)


def _timing(sweeps: list[ring.Sweep], steps: list[ring.Step]) -> Check:
    error = sorted(sweep.time_error for sweep in sweeps)[len(sweeps) // 2]
    lost = sum(event.detail.get("frames", 0) for step in steps for event in step.events)
    text = f"sweeps dated within {error:.3f} s at the median, {lost:,} frames lost"
    if error <= MAX_TIME_ERROR and not lost:
        return Check("timing", "ok", text)
    verdict: Verdict = "warning" if error <= MAX_TIME_ERROR else "failed"
    return Check("timing", verdict, f"{text}; reach the router by cable, and raise poll_rate")
