"""Check every router of a site at once, and name the fix for each failure."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import MAX_TIME_ERROR
from beamtrack_collector.routers import dumps, ring, scripts
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.dumps import FirmwareError, GarbledError, RadioDownError
from beamtrack_collector.routers.login import LoginError
from beamtrack_collector.routers.names import Names, require_listed_rightly
from beamtrack_collector.routers.poller import read_ring
from beamtrack_collector.routers.probe import Probe, read_probe
from beamtrack_collector.routers.site import Router, Site
from beamtrack_collector.routers.ssh import Connection, LinkError
from beamtrack_collector.routers.traffic import Finding, flows
from beamtrack_collector.stock_firmware import STOCK_SHA256, STOCK_VERSION

LISTEN_SECONDS = 3.0
MAX_LISTEN_SECONDS = 600
LOW_RATE = 1.0
"""Sweeps a second. Users see about 3."""
FEW_SECTORS = 4
NO_PASSWORD = (
    "root has none, and anyone in range can log in, since the 60 GHz network is open and the "
    "firewall off; run `passwd` on the router, and set password_env or password_file"
)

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
    names = Names(site)
    with ExitStack() as connections, ThreadPoolExecutor(len(site.routers)) as pool:
        exams = [_Exam(site, router, names) for router in site.routers]
        list(pool.map(lambda exam: exam.log_in(connections), exams))
        for exam in exams:
            if exam.probe:
                names.learn(exam.router, exam.probe.address)
        # All listen at once, since a riding router hears sweeps only while its access point sends.
        list(pool.map(lambda exam: exam.listen(seconds), exams))
    return {exam.router.name: exam.checks for exam in exams}


class _Exam:
    def __init__(self, site: Site, router: Router, names: Names) -> None:
        self._site, self.router, self._names = site, router, names
        self.checks: list[Check] = []
        self.probe: Probe | None = None
        self._connection: Connection | None = None
        self._wrong_firmware: FirmwareError | None = None

    def log_in(self, connections: ExitStack) -> None:
        router = self.router
        with self._failures(link="reachable"):
            connection = connections.enter_context(Connection(router))
            route = f", through {router.via}" if router.via else ""
            self._add("reachable", "ok", f"{router.address} port {router.port}{route}")
            self._add("login", "ok", f"as {router.user}, with the host key in {router.known_hosts}")
            self.probe = probe = read_probe(connection.loop(scripts.PROBE))
            if probe.no_password:
                self._add("password", "warning", NO_PASSWORD)
            if not probe.dump:
                self._add("driver", "failed", dumps.NO_DRIVER)
                return
            if probe.old_driver:
                self._add("driver", "warning", dumps.OLD_DRIVER)
            else:
                self._add("driver", "ok", probe.dump)
            if not probe.up:
                raise RadioDownError(dumps.OLD_DRIVER if probe.old_driver else dumps.RADIO_DOWN)
            self._add("radio", "ok", f"{scripts.INTERFACE} is up, as {probe.address}")
            try:
                require_listed_rightly(self._site, router, probe.address)
            except LoginError as error:
                self._add("rides on", "failed", str(error))
                return
            self._connection = connection

    def listen(self, seconds: float) -> None:
        if not (self._connection and self.probe):
            return
        with self._failures(link="link"):
            if self.probe.firmware == STOCK_SHA256:
                self._wrong_firmware = FirmwareError(dumps.NOT_PATCHED)
            steps, findings = self._listen(self._connection, seconds)
            sweeps = [sweep for step in steps for sweep in step.sweeps]
            self.checks.append(self._peers({*self.probe.peers, *(s.source for s in sweeps)}))
            self.checks += map(_traffic, findings)
            if self._wrong_firmware:
                raise self._wrong_firmware
            digest = self.probe.firmware[:16] or "unknown"
            self._add("firmware", "ok", f"not the stock {STOCK_VERSION}; sha256 {digest}")
            listed = [sweep for sweep in sweeps if self._names.link(self.router.name, sweep.source)]
            self.checks.append(_rate(self.router, len(listed), seconds))
            if listed:
                unusable = sum(step.unusable for step in steps)
                self.checks += [_values(listed, unusable), _timing(listed, steps)]

    def _listen(
        self, connection: Connection, seconds: float
    ) -> tuple[list[ring.Step], list[Finding]]:
        """The traffic goes on whatever the firmware: it tests the link, and feeds the other end."""
        clock, traffic = Clock(), flows(connection, self.router)
        loop = connection.loop(scripts.POLL)
        steps: list[ring.Step] = []
        due = clock()
        end = due + seconds
        while (now := clock()) < end or not (steps or self._wrong_firmware):
            try:
                if not self._wrong_firmware:
                    read = read_ring(loop, clock)
                    last = steps[-1].cursor if steps else None
                    steps.append(ring.advance(last, read) if last else ring.Step(ring.begin(read)))
            except FirmwareError as error:
                self._wrong_firmware = error
            for flow in traffic:
                flow.send_if_due(now)
            due = max(due + 1 / self._site.poll_rate, now)
            time.sleep(max(due - clock(), 0))
        if steps:
            steps.append(ring.finish(steps[-1].cursor, now))
        return steps, [finding for flow in traffic if (finding := flow.finding())]

    def _peers(self, present: set[str]) -> Check:
        router = self.router
        title = "joined" if router.rides_on else "station"
        if not present:
            fix = "run `beamtrack setup` for both ends, and keep them in sight"
            return Check(title, "failed", f"none is associated; {fix}")
        links = {address: self._names.link(router.name, address) for address in present}
        ends = [link.router if router.rides_on else link.station for link in links.values() if link]
        strangers = sorted(address for address in present if not self._names.knows(address))
        if ends and not strangers:
            return Check(title, "ok", ", ".join(sorted(ends)))
        if router.rides_on:
            fix = "list its access point under [routers], and mend the login there"
        elif self._names.complete:
            fix = "add it to [stations]"
        else:
            fix = "mend the login to its router, or add it to [stations]"
        text = f"{', '.join(strangers or sorted(present))} would not be recorded; {fix}"
        return Check(title, "warning" if ends else "failed", text)

    def _add(self, name: str, verdict: Verdict, text: str) -> None:
        self.checks.append(Check(name, verdict, text))

    @contextmanager
    def _failures(self, link: str) -> Iterator[None]:
        """Turn an error into a failed check. `link` names the one that a lost connection fails."""
        try:
            yield
        except LinkError as error:
            self._add(link, "failed", str(error))
        except LoginError as error:
            self._add("login", "failed", str(error))
        except RadioDownError as error:
            self._add("radio", "failed", str(error))
        except (FirmwareError, GarbledError) as error:
            if self.probe and self.probe.old_driver:
                self._add("driver", "failed", dumps.OLD_DRIVER)
            elif isinstance(error, GarbledError):
                self._add("dump", "failed", f"{error}; {dumps.UNKNOWN_DRIVER}")
            else:
                self._add("firmware", "failed", str(error))


def _traffic(finding: Finding) -> Check:
    verdict: Verdict = "warning" if finding.fallback else "ok" if finding.tool else "failed"
    return Check("traffic", verdict, finding.text)


def _rate(router: Router, sweeps: int, seconds: float) -> Check:
    text = f"{sweeps / seconds:.1f} sweeps a second"
    if sweeps >= LOW_RATE * seconds:
        return Check("sweep rate", "ok", text)
    sender = router.access_point or router
    if not sender.traffic:
        fix = f'an idle link gives none, so set traffic = ["STATION_IP"] for {sender.name}'
    elif sender.traffic_tool == "ping":
        fix = f"pings may cause none, so remove traffic_tool from {sender.name}"
    else:
        fix = (
            f"check {sender.name}'s traffic, the line of sight, and that the beacon interval is 100"
        )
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
