"""Put an image on a router for a trial, and keep it only if the radio then measures."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.firmware import scripts
from beamtrack_collector.firmware.image import Image, read_image, require_intact
from beamtrack_collector.firmware.patch import Patch, patch_of
from beamtrack_collector.routers import ring
from beamtrack_collector.routers.clock import Clock
from beamtrack_collector.routers.dumps import (
    RADIO_DOWN,
    FirmwareError,
    GarbledError,
    RadioDownError,
)
from beamtrack_collector.routers.poller import read_ring
from beamtrack_collector.routers.probe import read_probe
from beamtrack_collector.routers.scripts import FIRMWARE, POLL, PROBE
from beamtrack_collector.routers.site import Router
from beamtrack_collector.routers.ssh import Connection, LinkError
from beamtrack_collector.routers.traffic import Traffic, flows
from beamtrack_collector.stock_firmware import STOCK_VERSION

POLL_SECONDS = 0.1
RETRY_SECONDS = 0.5
SETTLE_SECONDS = 30.0
"""Allowed after the trial, for the router to restart its radio and clear up."""
GOOD_READS = 3
"""A trial passes once this many reads have each brought a plausible sweep."""
MIN_DISTINCT_SNRS = 4
STATE_SECONDS = 10.0
"""A login over the link that restarts may fall silent, and is then made anew."""
NO_LINK = "no link came up; run `beamtrack setup`, and keep the station in sight"
NO_SWEEPS = "no plausible sweeps came; `beamtrack doctor` checks the link and its traffic"


def read_installable(path: Path, *, untried: bool) -> Image:
    image = read_image(path)
    require_intact(path, image)
    patch = patch_of(image)
    if patch is Patch.NONE:
        raise BeamtrackError(f"{path}: is not patched; run `beamtrack firmware patch` on it first")
    if patch is Patch.UNKNOWN:
        raise BeamtrackError(
            f"{path}: version {image.version} is not a patched {STOCK_VERSION}, "
            "which the driver needs"
        )
    if patch is Patch.OURS and not untried:
        raise BeamtrackError(
            f"{path}: beamtrack's patch has never run on a radio; pass --untried to install it "
            "anyway, or install an image built with nexmon-arc"
        )
    return image


def install(router: Router, image: Image, seconds: int, tell: Callable[[str], None]) -> None:
    """Install, or raise and say how the router was left. `seconds` is the length of the trial."""
    token = secrets.token_hex(8)
    with Connection(router) as connection:
        before, probe = _state(connection), read_probe(connection.loop(PROBE))
        probe.require_current_driver()
        if not probe.up:
            raise RadioDownError(RADIO_DOWN)
        if image.sha256 in before and "unproven" not in before:
            tell("already has this image; `beamtrack doctor` checks that it measures")
            return
        tell(f"copying {len(image.content):,} bytes")
        try:
            connection.output(scripts.install(image.sha256, token, seconds), image.content)
        except LinkError as error:
            raise LinkError(
                f"{error}; the router keeps its old firmware, or returns to it in {seconds} s"
            ) from error
    tell(f"restarting the radio; it rolls back unless it measures within {seconds} s")
    deadline = time.monotonic() + seconds
    problem = _trial(router, token, deadline)
    after = _state_after_trial(router, deadline + SETTLE_SECONDS)
    if problem and (after is None or "unproven" in after):
        raise BeamtrackError(
            f"{problem}; the roll-back is unconfirmed, so run `beamtrack firmware restore`"
        )
    if after is not None and image.sha256 not in after:
        raise BeamtrackError(f"rolled back to the firmware that it had: {problem}")
    tell(f"installed, and it measures; the original is kept as {scripts.ORIGINAL}")


def restore(router: Router, tell: Callable[[str], None]) -> None:
    with Connection(router) as connection:
        connection.output(scripts.RESTORE)
    tell(f"the original {FIRMWARE} is back, and the radio restarted")


def _trial(router: Router, token: str, deadline: float) -> str:
    """Keep the image as soon as it measures. Returns why it was not kept, if it was not."""
    problem = "the radio did not restart in time; raise --trial-seconds"
    while time.monotonic() < deadline:
        # The connection may run over the very radio that restarts, so no failure is final.
        try:
            with Connection(router) as connection:
                while "restarted" not in (state := _state(connection)):
                    if "trial" not in state:
                        return "the trial ended early, as it does when the router reboots"
                    if time.monotonic() > deadline:
                        return problem
                    time.sleep(RETRY_SECONDS)
                if not _associates(connection, deadline):
                    return NO_LINK
                if not _measures(connection, router, deadline):
                    return NO_SWEEPS
                too_late = connection.run(scripts.keep(token)).status
                return "it measured too late; raise --trial-seconds" if too_late else ""
        except FirmwareError:
            problem = "with the new image, sweep_dump holds no measurements"
        except (LinkError, GarbledError, RadioDownError) as error:
            problem = str(error)
        time.sleep(RETRY_SECONDS)
    return problem


def _associates(connection: Connection, deadline: float) -> bool:
    """Until a link exists the driver may reset the chip, which must not be read meanwhile."""
    loop = connection.loop(PROBE)
    while not ((probe := read_probe(loop)).up and probe.peers):
        if time.monotonic() > deadline:
            return False
        time.sleep(RETRY_SECONDS)
    return True


def _measures(connection: Connection, router: Router, deadline: float) -> bool:
    if point := router.access_point:
        with Connection(point) as sender:
            return _sweeps_come(connection, flows(sender, point), deadline)
    return _sweeps_come(connection, flows(connection, router), deadline)


def _sweeps_come(connection: Connection, traffic: list[Traffic], deadline: float) -> bool:
    loop, clock = connection.loop(POLL), Clock()
    cursor = ring.begin(read_ring(loop, clock))
    good_reads = 0
    while good_reads < GOOD_READS and time.monotonic() < deadline:
        for flow in traffic:
            flow.send_if_due(clock())
        time.sleep(POLL_SECONDS)
        step = ring.advance(cursor, read_ring(loop, clock))
        cursor = step.cursor
        # A hook that reads the wrong place gives sectors whose SNRs are all alike.
        good_reads += any(
            len(set(sweep.snr.values())) >= MIN_DISTINCT_SNRS for sweep in step.sweeps
        )
    return good_reads >= GOOD_READS


def _state_after_trial(router: Router, deadline: float) -> list[str] | None:
    """None if the router could not be asked, or never ended the trial."""
    while time.monotonic() < deadline:
        with suppress(LinkError), Connection(router) as connection:
            while time.monotonic() < deadline:
                if "trial" not in (state := _state(connection)):
                    return state
                time.sleep(RETRY_SECONDS)
        time.sleep(RETRY_SECONDS)
    return None


def _state(connection: Connection) -> list[str]:
    return connection.output(scripts.STATE, seconds=STATE_SECONDS).split()
