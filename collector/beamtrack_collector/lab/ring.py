"""The firmware's ring of received frames, printed as the Talon's drivers print it."""

import random
import struct
from collections import deque
from typing import Literal, NamedTuple

Dialect = Literal["v5", "v5-beacon", "v4"]
Defect = Literal["stock-driver", "radio-down", "unpatched", "unreadable", "v4-firmware"]
"""A wrong pair of driver and firmware, or none running. The last three have the v5 driver."""

RING_ENTRIES = 256
ENTRY = struct.Struct("<6sIhH2x")
"""An entry of the ring: the source, the sweep field, the SNR in 1/16 dB, and the sweep counter."""
BEACON_MICROSECONDS = 102_400


class Frame(NamedTuple):
    """One received sector-sweep frame."""

    time: float
    address: str
    sector: int
    countdown: int
    direction: int
    snr: float


UNUSED = Frame(0.0, "00:00:00:00:00:00", 0, 0, 0, 0.0)


class Ring:
    """What one load of the firmware has logged."""

    def __init__(self, dialect: Dialect = "v5", defect: Defect | None = None) -> None:
        self._dialect, self._defect = dialect, defect
        self.frames = self.sweeps = self._countdown = 0
        self._rows = deque([_row(dialect, 0, UNUSED)] * RING_ENTRIES, RING_ENTRIES)
        if defect == "unpatched":
            # The driver prints whatever that memory held when the power came on.
            noise = random.Random(0)
            self.frames, self.sweeps = noise.getrandbits(32), noise.getrandbits(32)
            self._rows.extend(entry_row(noise.randbytes(ENTRY.size)) for _ in range(RING_ENTRIES))

    def append(self, frame: Frame) -> None:
        if self._defect not in (None, "v4-firmware"):
            return
        self.frames += 1
        self.sweeps += frame.countdown >= self._countdown
        self._countdown = frame.countdown
        if self._defect:
            self._rows.append(entry_row(_v4_entry(frame)))
        else:
            self._rows.append(_row(self._dialect, self.sweeps, frame))

    def dump(self) -> bytes:
        return dump_text(self.sweeps, self.frames, b"".join(self._rows))


def dump_text(sweeps: int, frames: int, rows: bytes) -> bytes:
    # The driver prints the counters as signed 32-bit numbers.
    sweeps, frames = ((count + 2**31) % 2**32 - 2**31 for count in (sweeps, frames))
    return b"Counter: %d swps, %d pkts\nSector Sweep Dump: {\n%b}\n" % (sweeps, frames, rows)


def entry_row(entry: bytes) -> bytes:
    """The v5 driver's row for an entry of the ring, whatever it holds."""
    address, field, snr, counter = ENTRY.unpack(entry)
    sector, countdown, direction = field >> 10 & 255, field >> 1 & 511, field & 1
    frame = Frame(0.0, address.hex(":"), sector, countdown, direction, snr / 16)
    return _row("v5", counter, frame)


def _row(dialect: Dialect, counter: int, frame: Frame) -> bytes:
    if dialect == "v4":
        quarters = round(frame.snr * 4)
        return (
            f"  [sec:{frame.sector:3d} rssi: {_rssi(frame):7d} snr: {quarters:3d} qdB"
            f" ({quarters + 2 >> 2:2d} dB) src: {frame.address}]\n"
        ).encode()
    # The driver splits the value as if it were unsigned, so its decimal is wrong below zero.
    raw = round(frame.snr * 16)
    fields = (
        f"{counter & 0xFFFF:4d} src: {frame.address} sec: {frame.sector:3d}"
        f" cdown: {frame.countdown:3d} dir: {frame.direction}"
        f" snr: {raw >> 4:3d}.{(raw & 15) * 100 + 8 >> 4:02d} dB (0x{raw & 0xFFFFFFFF:04x})"
    )
    if dialect == "v5":
        return f" [{fields}]\n".encode()
    beacon = int(frame.time * 1e6) // BEACON_MICROSECONDS * BEACON_MICROSECONDS
    return f" [ctr: {fields} tmstmp: {beacon & 0xFFFFFFFF}]\n".encode()


def _rssi(frame: Frame) -> int:
    """The real unit is unknown, so this only imitates the order of magnitude."""
    return 0 if frame is UNUSED else round(30_000 * 10 ** (frame.snr / 40))


def _v4_entry(frame: Frame) -> bytes:
    """Laid out so that the v5 driver shows the sector as `src` and the address as the SNR."""
    address = bytes.fromhex(frame.address.replace(":", ""))
    return struct.pack("<HhIH6s", frame.sector, round(frame.snr * 4), _rssi(frame), 2, address)
