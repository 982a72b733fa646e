"""A virtual Talon: its radio, the replies of its shell, and the ways in which it can fail."""

import hashlib
import random
import threading
import uuid
from collections import deque
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from math import inf

import numpy as np
import paramiko

from beamtrack_collector.lab.ring import Defect, Dialect, Frame, Ring
from beamtrack_collector.lab.server import Job, Server
from beamtrack_collector.lab.simulation import Drive
from beamtrack_collector.routers import scripts
from beamtrack_collector.stock_firmware import STOCK_SHA256

DUMP_PATH = scripts.DUMP.replace("*", "2")
FRAME_SECONDS = 16e-6
"""From one frame of a sweep to the next."""
BUSY_SECONDS = 1.0
"""How long a link goes on sweeping after a burst of traffic."""
SECONDS_AT_ONCE = 2


def station_ips(drive: Drive) -> dict[IPv4Address, str]:
    """MAC addresses by IP addresses, of a range that is reserved for documentation."""
    return {
        IPv4Address("192.0.2.1") + number: address
        for number, address in enumerate(drive.addresses.values())
    }


class VirtualRouter:
    """One router of a drive, serving on a free loopback port until it is closed."""

    def __init__(
        self,
        drive: Drive,
        number: int,
        clock: Callable[[], float],
        host_key: paramiko.RSAKey,
        *,
        dialect: Dialect,
        always_busy: bool,
        account: bool,
    ) -> None:
        self.name = drive.routers[number]
        self._drive, self._number, self._clock = drive, number, clock
        self._dialect, self._account = dialect, account
        self._sent: list[Frame] = []
        self._ring, self._boot = Ring(dialect), str(uuid.uuid4())
        self._defect: Defect | None = None
        self._busy_until = dict.fromkeys(drive.addresses.values(), inf if always_busy else -inf)
        self._off_until = self._cut_until = self._stalled_until = -inf
        self._garbled_reads = 0
        self._future_frames: deque[Frame] = deque()
        self._simulated_seconds = 0
        self._changed = threading.Condition()
        self._server = Server(host_key, self._job_for, self._reachable, self._catch_up)
        self.port = self._server.port

    def close(self) -> None:
        self.restore()
        self._server.close()

    def sent(self) -> list[Frame]:
        """Every frame that has reached the radio so far. It needs the lab's `account=True`."""
        with self._changed:
            self._catch_up()
            return list(self._sent)

    # Faults

    def cut(self, seconds: float = 0.0) -> None:
        """Drop every connection, and take no new one for a while. The radio goes on."""
        self._cut_until = self._clock() + seconds
        self._server.disconnect()

    def stall(self, seconds: float) -> None:
        """Hold back every reply for a while."""
        self._stalled_until = self._clock() + seconds

    def reboot(self, seconds: float = 0.0) -> None:
        """Go down for a while, and come back with an empty ring and another boot id."""
        self.cut(seconds)
        with self._changed:
            self.load_firmware(self._defect)
            self._off_until, self._boot = self._cut_until, str(uuid.uuid4())

    def load_firmware(self, defect: Defect | None = None) -> None:
        """Restart the radio, with the right firmware or a wrong one. Connections stay."""
        with self._changed:
            self._catch_up()
            self._ring, self._defect = Ring(self._dialect, defect), defect

    def garble(self, reads: int = 1) -> None:
        """Damage the next reads, each in its newest rows."""
        self._garbled_reads += reads

    def silence(self) -> None:
        """End the sweeps until there is traffic again, also on links that were always busy."""
        with self._changed:
            self._catch_up()
            self._busy_until = dict.fromkeys(self._busy_until, -inf)

    def restore(self) -> None:
        """End a cut, a stall or a reboot now."""
        with self._changed:
            self._catch_up()
            self._off_until = self._cut_until = self._stalled_until = -inf
            self._changed.notify_all()

    # The radio

    def _catch_up(self) -> None:
        """Log the frames that have arrived since the last call."""
        with self._changed:
            now = self._clock()
            while self._drive.start + self._simulated_seconds <= now:
                self._simulate_more()
            while self._future_frames and self._future_frames[0].time <= now:
                frame = self._future_frames.popleft()
                if self._off_until < frame.time < self._busy_until[frame.address]:
                    self._ring.append(frame)
                    if self._account:
                        self._sent.append(frame)

    def _simulate_more(self) -> None:
        sweeps = self._drive.heard_by(self._number, self._simulated_seconds, SECONDS_AT_ONCE)
        self._simulated_seconds += SECONDS_AT_ONCE
        row, column = np.nonzero(~np.isnan(sweeps.snr))
        self._future_frames += map(
            Frame,
            (sweeps.time[row] + column * FRAME_SECONDS).tolist(),
            [self._drive.addresses[station] for station in sweeps.station[row]],
            sweeps.sectors[column].tolist(),
            (len(sweeps.sectors) - 1 - column).tolist(),
            sweeps.direction[row].tolist(),
            sweeps.snr[row, column].tolist(),
        )

    # The shell

    def _reachable(self) -> bool:
        return self._clock() >= self._cut_until

    def _job_for(self, command: str) -> Job | None:
        """Imitate the collector's own scripts. No command is ever run."""
        if target := scripts.traffic_target(command):
            return partial(self._reply, partial(self._send_traffic, target))
        job = {scripts.POLL: self._read_dump, scripts.PROBE: self._probe}.get(command)
        return job and partial(self._reply, job)

    def _reply(self, job: Callable[[], tuple[int, bytes]]) -> bytes:
        with self._changed:
            while (left := self._stalled_until - self._clock()) > 0:
                self._changed.wait(min(left, 1))
            self._catch_up()
            status, output = job()
            return output + scripts.end_mark(status, self._boot)

    def _read_dump(self) -> tuple[int, bytes]:
        if self._defect == "stock-driver":
            return 1, f"cat: can't open '{scripts.DUMP}': No such file or directory\n".encode()
        if self._defect == "unreadable":
            return 1, b"cat: read error: Operation not permitted\n"
        dump = self._ring.dump()
        if self._garbled_reads:
            self._garbled_reads -= 1
            dump = dump[:-200] + random.Random(self._garbled_reads).randbytes(90) + dump[-20:]
        return 0, dump

    def _probe(self) -> tuple[int, bytes]:
        made_up = hashlib.sha256(f"{self._dialect} {self._defect}".encode()).hexdigest()
        lines = [
            *([] if self._defect == "stock-driver" else [f"dump {DUMP_PATH}"]),
            f"firmware {made_up if self._defect in (None, 'v4-firmware') else STOCK_SHA256}",
            *(f"station {address}" for address in self._busy_until),
        ]
        return 0, "".join(f"{line}\n" for line in lines).encode()

    def _send_traffic(self, target: IPv4Address) -> tuple[int, bytes]:
        address = station_ips(self._drive).get(target)
        if address is None:
            return 1, b"1 packets transmitted, 0 packets received, 100% packet loss\n"
        self._busy_until[address] = max(self._busy_until[address], self._clock() + BUSY_SECONDS)
        return 0, b"1 packets transmitted, 1 packets received, 0% packet loss\n"
