"""A virtual Talon: its radio, the replies of its shell, and the ways in which it can fail."""

import hashlib
import random
import threading
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from math import inf
from typing import TypedDict

import numpy as np
import paramiko

from beamtrack_collector.lab.ring import Defect, Dialect, Frame, Ring
from beamtrack_collector.lab.server import Job, Server
from beamtrack_collector.lab.simulation import Drive
from beamtrack_collector.records import Sweeps
from beamtrack_collector.routers import scripts
from beamtrack_collector.stock_firmware import STOCK_SHA256

DUMP_PATH = scripts.DUMP.replace("*", "2")
FRAME_SECONDS = 16e-6
"""From one frame of a sweep to the next."""
SECONDS_AT_ONCE = 2


class RouterOptions(TypedDict):
    clock: Callable[[], float]
    host_key: paramiko.RSAKey
    dialect: Dialect
    account: bool


class VirtualRouter(ABC):
    """One Talon of a drive, serving on a free loopback port until it is closed."""

    def __init__(
        self,
        drive: Drive,
        address: str,
        *,
        clock: Callable[[], float],
        host_key: paramiko.RSAKey,
        dialect: Dialect,
        account: bool,
    ) -> None:
        self.address = address
        """The MAC address of its 60 GHz interface."""
        self._drive, self._clock = drive, clock
        self._dialect, self._account = dialect, account
        self._sent: list[Frame] = []
        self._ring, self._boot = Ring(dialect), str(uuid.uuid4())
        self._defect: Defect | None = None
        self.off_until = self._cut_until = self._stalled_until = -inf
        self._garbled_reads = 0
        self._future_frames: deque[Frame] = deque()
        self._simulated_seconds = 0
        self._changed = threading.Condition()
        self.server = Server(host_key, self._job_for, self._reachable, self.catch_up)
        self.port = self.server.port

    def close(self) -> None:
        self.restore()
        self.server.close()

    def sent(self) -> list[Frame]:
        """Every frame that has reached the radio so far. It needs the lab's `account=True`."""
        with self._changed:
            self.catch_up()
            return list(self._sent)

    # Faults

    def cut(self, seconds: float = 0.0) -> None:
        """Drop every connection, and take no new one for a while. The radio goes on."""
        self._cut_until = self._clock() + seconds
        self.server.disconnect()

    def stall(self, seconds: float) -> None:
        """Hold back every reply for a while."""
        self._stalled_until = self._clock() + seconds

    def reboot(self, seconds: float = 0.0) -> None:
        """Go down for a while, and come back with an empty ring and another boot id."""
        self.cut(seconds)
        with self._changed:
            self.load_firmware(self._defect)
            self.off_until, self._boot = self._cut_until, str(uuid.uuid4())

    def load_firmware(self, defect: Defect | None = None) -> None:
        """Restart the radio, with the right firmware or a wrong one. Connections stay."""
        with self._changed:
            self.catch_up()
            self._ring, self._defect = Ring(self._dialect, defect), defect

    def garble(self, reads: int = 1) -> None:
        """Damage the next reads, each in its newest rows."""
        self._garbled_reads += reads

    def restore(self) -> None:
        """End a cut, a stall, a reboot or a lost link now."""
        with self._changed:
            self.catch_up()
            self.off_until = self._cut_until = self._stalled_until = -inf
            self._changed.notify_all()

    # The radio

    @abstractmethod
    def _heard(self, first: int, seconds: float) -> Sweeps:
        """What it would hear in that stretch of the drive if every link were busy."""

    @abstractmethod
    def _sources(self, sweeps: Sweeps) -> list[str]:
        """The MAC address of each sweep's sender."""

    @abstractmethod
    def _was_sent(self, frame: Frame) -> bool:
        """Whether the frame's link was up and busy."""

    @abstractmethod
    def _peers(self) -> list[str]:
        """The MAC addresses of those that it is associated with."""

    def catch_up(self) -> None:
        """Log the frames that have arrived since the last call."""
        with self._changed:
            now = self._clock()
            while self._drive.start + self._simulated_seconds <= now:
                self._simulate_more()
            while self._future_frames and self._future_frames[0].time <= now:
                frame = self._future_frames.popleft()
                if self.off_until < frame.time and self._was_sent(frame):
                    self._ring.append(frame)
                    if self._account:
                        self._sent.append(frame)

    def _simulate_more(self) -> None:
        sweeps = self._heard(self._simulated_seconds, SECONDS_AT_ONCE)
        self._simulated_seconds += SECONDS_AT_ONCE
        row, column = np.nonzero(~np.isnan(sweeps.snr))
        self._future_frames += map(
            Frame,
            (sweeps.time[row] + column * FRAME_SECONDS).tolist(),
            np.array(self._sources(sweeps), dtype=object)[row].tolist(),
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
            self.catch_up()
            status, output = job()
            return output + scripts.end_mark(status, self._boot)

    def _read_dump(self) -> tuple[int, bytes]:
        if self._defect == "radio-down":
            return 1, f"{scripts.DOWN}\n".encode()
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
        stock = self._defect in ("stock-driver", "unpatched", "unreadable")
        lines = [f"address {self.address}", f"firmware {STOCK_SHA256 if stock else made_up}"]
        if self._defect != "stock-driver":
            lines.append(f"dump {DUMP_PATH}")
        if self._dialect == "v4":
            lines.append("driver v4")
        if self._defect != "radio-down":
            lines += ["interface up", *(f"peer {address}" for address in self._peers())]
        return 0, "".join(f"{line}\n" for line in lines).encode()

    def _send_traffic(self, target: IPv4Address) -> tuple[int, bytes]:
        return 1, b"no answer\n"
