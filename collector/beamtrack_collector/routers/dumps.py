"""The text of `sweep_dump`, in its three dialects, and what a wrong firmware makes of it."""

import re
from typing import Final, NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import UNKNOWN_DIRECTION
from beamtrack_collector.routers.scripts import DOWN

RING_ROWS = 256
COUNTER_RANGE = 1 << 32
MAX_SNR = 64
"""The chip's value has 11 bits, in sixteenths of a dB."""
UNUSED_ADDRESS = "00:00:00:00:00:00"
"""The source in a row of the ring that no frame has filled yet."""
HEADER_LINES = 2
"""The counters, then the title with its opening brace. The closing brace has a line too."""
MIN_FRAMES_TO_JUDGE = 4
MAX_PLAUSIBLE_SOURCES = 32
NOISE_SHARE = 0.75
"""A ring is noise if more of its rows than this hold no SNR, or each name another source."""
SOURCES_PER_PEER = 4
"""v4 firmware under the v5 driver shows sectors as sources, so at least this many for each peer."""

_FLASH = "flash lede-ad7200 v0.2.0 or later"
NO_DRIVER = f"there is no sweep_dump file, so the driver is the stock one; {_FLASH}"
OLD_DRIVER = (
    f"the driver is that of lede-ad7200 v0.1, which misreads the patched 5.2.0.18; {_FLASH}"
)
UNKNOWN_DRIVER = f"{_FLASH}, whose format is known"
RADIO_DOWN = f"{DOWN}, as after a reboot; `beamtrack setup` brings it up, then and at every boot"
_INSTALL = "install the patched 5.2.0.18 with `beamtrack firmware install`"
NOT_PATCHED = f"the firmware is not patched, so the dump holds no measurements; {_INSTALL}"
WRONG_VERSION = f"v4 firmware (4.1.0.55) runs under the v5 driver, which misreads it; {_INSTALL}"


def _row(pattern: str) -> re.Pattern[str]:
    """In the pattern, ~ stands for a column's padding."""
    padded = pattern.replace("MAC", "([0-9a-f:]{17})").replace("~", " *+")
    return re.compile(rf"^ *+\[{padded}\]$", re.MULTILINE | re.ASCII)


# v5's decimal SNR is wrong below zero, so only the hex is read.
_V5 = _row(
    r"(?:ctr:|)~(\d{1,5}+) src: MAC sec:~(\d{1,3}+) cdown:~(\d{1,3}+) dir:~([01])"
    r" snr:[-\d., ]++d[bB] \(0x([0-9a-f]{4,8}+)\)(?:| tmstmp:[-\d ]++)"
)
_V4 = _row(r"sec:~(\d{1,3}) rssi:~(-?\d{1,10}) snr:~(-?\d{1,10}) qd[bB] \([-\d ]++d[bB]\) src: MAC")
HEADER = re.compile(
    r"counter:\s*-?\d{1,10}\s*swps,\s*(?P<frames>-?\d{1,10})\s*pkts", re.I | re.ASCII
)
_DECIBELS = {
    f"{value & mask:04x}": value / 16
    for value in range(-16 * MAX_SNR, 16 * MAX_SNR + 1)
    for mask in (0xFFFF, 0xFFFFFFFF)
}
"""By the hex that the driver prints, in 16 or 32 bits. An impossible value has no entry."""
_NUMBERS = {f"{value:0{width}}": value for value in range(1000) for width in (1, 2, 3)}
"""Looking up is faster than `int`."""

Frame = tuple[int, str, int, int, int, float | None]
"""Sweep counter, source, direction, sector, countdown, and SNR in dB or None for no measurement.

It is a plain tuple, since a named one takes several times as long to make.
"""
COUNTER: Final = 0
SOURCE: Final = 1
COUNTDOWN: Final = 4
SNR: Final = 5
NO_COUNTDOWN = -1


class GarbledError(BeamtrackError):
    """A read that is not a whole dump. The next one may be."""


class FirmwareError(BeamtrackError):
    """The router's driver or firmware gives no measurements."""


class RadioDownError(BeamtrackError):
    """The 60 GHz interface is down or starting, so no firmware runs."""


class Dump(NamedTuple):
    rows: list[str]
    """Oldest first, not yet parsed."""
    frames: int | None = None
    """The header's count of frames, unsigned. Saved dumps may lack it."""


def split_dump(status: int, output: bytes) -> Dump:
    """Check the outline of what `cat sweep_dump` gave."""
    text = output.decode("latin-1")
    if status and DOWN in text:
        raise RadioDownError(RADIO_DOWN)
    if status and "No such file" in text:
        raise FirmwareError(NO_DRIVER)
    if status and "not permitted" in text:
        raise FirmwareError(NOT_PATCHED)
    lines = text.rstrip().split("\n")
    # Whatever the shell printed on starting comes before the first dump.
    dump_lines = HEADER_LINES + RING_ROWS + 1
    header = len(lines) >= dump_lines and HEADER.fullmatch(lines[-dump_lines])
    if status or not header or lines[-1] != "}":
        raise GarbledError(f"the read is not a whole dump; it ends in {text[-60:]!a}")
    return Dump(lines[-RING_ROWS - 1 : -1], int(header["frames"]) % COUNTER_RANGE)


def is_row(line: str) -> bool:
    return bool(_V5.match(line) or _V4.match(line))


def may_recur(row: str) -> bool:
    """Whether another frame may print the same. Real v4 routers repeat whole sweeps exactly."""
    return "cdown" not in row or UNUSED_ADDRESS in row


def parse_frames(rows: list[str]) -> list[Frame]:
    """One frame for each row."""
    text = "\n".join(rows)
    if len(fields := _V5.findall(text)) == len(rows):
        number, decibels = _NUMBERS, _DECIBELS.get
        return [
            (
                int(counter),
                source,
                number[direction],
                number[sector],
                number[countdown],
                decibels(snr),
            )
            for counter, source, sector, countdown, direction, snr in fields
        ]
    if len(fields := _V4.findall(text)) == len(rows):
        return _v4_frames(fields)
    bad = next((row for row in rows if not is_row(row)), None)
    raise GarbledError("the dump mixes dialects" if bad is None else f"damaged row {bad[:90]!a}")


def _v4_frames(fields: list[tuple[str, str, str, str]]) -> list[Frame]:
    """v4 has no sweep counter: a sweep ends when the sector stops rising or the source changes."""
    frames: list[Frame] = []
    counter, last_sector, last_source = 0, 0, ""
    for digits, rssi, quarters, source in fields:
        sector, snr = int(digits), int(quarters) / 4
        counter += sector <= last_sector or source != last_source
        last_sector, last_source = sector, source
        measured = abs(snr) <= MAX_SNR and (snr or int(rssi))
        frames.append(
            (counter, source, UNKNOWN_DIRECTION, sector, NO_COUNTDOWN, snr if measured else None)
        )
    return frames


def check_firmware(rows: list[str]) -> None:
    """Refuse a ring that holds something other than measurements."""
    used = [row for row in rows if UNUSED_ADDRESS not in row]
    frames = parse_frames(used)
    if len(frames) < MIN_FRAMES_TO_JUDGE:
        return
    sources = len({frame[SOURCE] for frame in frames})
    is_v5 = frames[0][COUNTDOWN] != NO_COUNTDOWN
    # With v4 firmware, the v5 driver prints bytes of the peer's address as the counter and the SNR.
    # They may look plausible, but they stay the same while the source changes.
    peers = len({(frame[COUNTER], frame[SNR]) for frame in frames})
    if is_v5 and sources >= SOURCES_PER_PEER * peers:
        raise FirmwareError(WRONG_VERSION)
    impossible = sum(frame[SNR] is None for frame in frames) if is_v5 else 0
    most = NOISE_SHARE * len(frames)
    if impossible > most or sources > max(MAX_PLAUSIBLE_SOURCES, most):
        raise FirmwareError(NOT_PATCHED if is_v5 else OLD_DRIVER)
