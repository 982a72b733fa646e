"""Sector sweeps from a monitor-mode capture: their exact times, and what the feedback says.

A Talon's radiotap header has no signal level, so a sweep gets one SNR at most: that of the sector
which its receiver chose. scapy reads the file. The frames are read here, because scapy takes the
802.11ad frame type from the wrong half of its byte.
"""

import logging
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scapy.error import Scapy_Exception
from scapy.utils import RawPcapNgReader, RawPcapReader

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.recording import RecordingWriter
from beamtrack_collector.records import Event, Sweeps

IEEE_802_11, RADIOTAP = 105, 127
"""The link types of a capture that hold 802.11 frames."""
PCAP_RECORD_HEADER_BYTES = 16
MIN_PCAPNG_BLOCK_BYTES = 12

RADIOTAP_LENGTH = slice(2, 4)
RADIOTAP_PRESENCE = 4
"""The offset of the first 32-bit word whose bits say which fields follow."""
HAS_TIMER, HAS_FLAGS = 1, 2
MORE_PRESENCE = 0x80
"""In the last byte of a presence word: another such word follows."""
TIMER_BYTES = 8
BAD_CHECKSUM = 0x40
"""One of radiotap's flags."""

CONTROL_EXTENSION = 0x64
"""The first byte of an 802.11ad control frame. Its kind is in the low half of the second."""
KIND_MASK = 0x0F
SWEEP, FEEDBACK, ACK = 8, 9, 10
RECEIVER, SENDER, SWEEP_FIELD = slice(4, 10), slice(10, 16), slice(16, 19)
FEEDBACK_FIELD = slice(16, 18)
ADDRESS_BYTES = 6
SECTORS_PER_ANTENNA = 64
SNR_REPORT_STEP_DB, SNR_REPORT_OFFSET_DB = 0.25, 19

EXCHANGE_SECONDS = 0.05
"""Frames further apart belong to different sweeps. One takes under 1 ms, but stamps jitter."""
MAX_LINKS = 1024
MAX_TRAILER_BYTES = 1 << 20
BATCH = 4096
CARRIED_OVER = 128
"""The newest sweeps of a batch wait for the next: their feedback may be yet to come."""

# scapy logs a damaged file and carries on as if it had ended; `_require_end` reports it instead.
logging.getLogger("scapy.runtime").setLevel(logging.ERROR)


@dataclass(slots=True)
class _Sweep:
    time: float
    link: bytes
    """The receiver's address, then the sender's."""
    direction: int
    last_time: float
    countdown: int
    sectors: set[int]
    """Those of the captured frames, with the antenna in bits 6 and 7, as in a dump."""
    feedback: bytes = b""
    """The chosen sector and its SNR report."""


def import_capture(path: Path, output: Path, *, overwrite: bool = False) -> list[str]:
    """Record each sweep under its sender's and its receiver's address. Returns a report."""
    require_file(path, "a capture")
    counts: Counter[str] = Counter()
    links: set[bytes] = set()
    with (
        RecordingWriter.building(output, overwrite=overwrite) as recording,
        recording.transaction(),
    ):
        for batch in _batches(_frames(path, counts)):
            links.update(sweep.link for sweep in batch)
            if len(links) > MAX_LINKS:
                raise BeamtrackError(
                    f"{path}: over {MAX_LINKS} pairs of addresses sweep; filter it with tshark -Y"
                )
            _store(recording, batch)
            counts["sweeps"] += len(batch)
            counts["answered"] += sum(bool(sweep.feedback) for sweep in batch)
        if not counts["sweeps"]:
            cause = "no sector sweep" if counts["wireless"] else "no 802.11 frame"
            raise BeamtrackError(
                f"{path}: {cause} among its {counts['packets']:,} packets; "
                "capture on wlan2 in monitor mode, near a busy link"
            )
    return [
        f"packets: {counts['packets']:,}; sweeps: {counts['sweeps']:,}; "
        f"with feedback: {counts['answered']:,}; damaged frames left out: {counts['damaged']:,}",
        "A capture holds the SNR of the chosen sector only; `collect` gets that of every sector.",
    ]


def _store(recording: RecordingWriter, batch: list[_Sweep]) -> None:
    chosen = [(row, sweep) for row, sweep in enumerate(batch) if sweep.feedback]
    sectors = sorted({s.feedback[0] for _, s in chosen}.union(*(s.sectors for s in batch)))
    snr = np.full((len(batch), len(sectors)), np.nan, dtype=np.float32)
    routers = [sweep.link[:ADDRESS_BYTES].hex(":") for sweep in batch]
    stations = [sweep.link[ADDRESS_BYTES:].hex(":") for sweep in batch]
    for row, sweep in chosen:
        choice, report = sweep.feedback
        # Read as signed, since unsigned it would span 19 to 83 dB. The event keeps the byte.
        signed = int.from_bytes([report], signed=True)
        snr[row, sectors.index(choice)] = signed * SNR_REPORT_STEP_DB + SNR_REPORT_OFFSET_DB
        antenna, sector = divmod(choice, SECTORS_PER_ANTENNA)
        detail = {"sector": sector, "antenna": antenna, "snr_report": report}
        recording.add_event(
            Event(sweep.time, "feedback", routers[row], {"station": stations[row], **detail})
        )
    recording.add_sweeps(
        Sweeps.build(
            [sweep.time for sweep in batch],
            sectors,
            snr,
            router=routers,
            station=stations,
            direction=[sweep.direction for sweep in batch],
            time_error=[0.0 if sweep.sectors else EXCHANGE_SECONDS for sweep in batch],
            arrival=[max(sweep.time, sweep.last_time) for sweep in batch],
        )
    )


def _batches(frames: Iterator[tuple[float, bytes]]) -> Iterator[list[_Sweep]]:
    """Group frames into sweeps. One whose frames were all missed is known from its feedback."""
    batch: list[_Sweep] = []
    latest: dict[bytes, _Sweep] = {}
    for time, frame in frames:
        kind, receiver, sender = frame[1] & KIND_MASK, frame[RECEIVER], frame[SENDER]
        link = receiver + sender if kind == SWEEP else sender + receiver
        # From its lowest bit: 1 bit of direction, 9 of countdown, 8 of sector and antenna.
        field = int.from_bytes(frame[SWEEP_FIELD], "little")
        # Feedback is about the responder's sweep, and its ack about the initiator's.
        direction = field & 1 if kind == SWEEP else int(kind == FEEDBACK)
        countdown = field >> 1 & 511
        sweep = latest.get(link)
        if (
            sweep is None
            or sweep.direction != direction
            or abs(time - sweep.last_time) > EXCHANGE_SECONDS
            or (kind == SWEEP and countdown >= sweep.countdown)
        ):
            if len(batch) == BATCH:
                yield batch[:-CARRIED_OVER]
                del batch[:-CARRIED_OVER]
                latest = {other.link: other for other in batch}
            sweep = latest[link] = _Sweep(time, link, direction, time, 0, set())
            batch.append(sweep)
        sweep.last_time = time
        if kind == SWEEP:
            sweep.countdown = countdown
            sweep.sectors.add(field >> 10 & 255)
        else:
            sweep.countdown, sweep.feedback = 0, frame[FEEDBACK_FIELD]
    yield batch


def _frames(path: Path, counts: Counter[str]) -> Iterator[tuple[float, bytes]]:
    """The sweep, feedback and ack frames, with their times."""
    packets = wireless = 0
    for time, link_type, packet in _packets(path):
        packets += 1
        if link_type not in (RADIOTAP, IEEE_802_11):
            continue
        wireless += 1
        start = int.from_bytes(packet[RADIOTAP_LENGTH], "little") if link_type == RADIOTAP else 0
        frame = packet[start : start + SWEEP_FIELD.stop]
        is_control = len(frame) >= 2 and frame[0] == CONTROL_EXTENSION
        if not is_control or frame[1] & KIND_MASK not in (SWEEP, FEEDBACK, ACK):
            continue
        is_cut = len(frame) < SWEEP_FIELD.stop
        if time is None or is_cut or _radiotap_flags(packet[:start]) & BAD_CHECKSUM:
            counts["damaged"] += 1
        else:
            yield time, frame
    counts.update(packets=packets, wireless=wireless)


def _radiotap_flags(header: bytes) -> int:
    """The flags follow the chain of presence words and the aligned timer, if there is one."""
    offset = RADIOTAP_PRESENCE + 4
    if len(header) <= offset or not header[RADIOTAP_PRESENCE] & HAS_FLAGS:
        return 0
    while offset < len(header) and header[offset - 1] & MORE_PRESENCE:
        offset += 4
    if header[RADIOTAP_PRESENCE] & HAS_TIMER:
        offset += -offset % TIMER_BYTES + TIMER_BYTES
    return header[offset] if offset < len(header) else BAD_CHECKSUM


def _packets(path: Path) -> Iterator[tuple[float | None, int, bytes]]:
    """The time, link type and bytes of each packet of a pcap or pcapng file, gzipped or not."""
    with path.open("rb") as file:
        try:
            reader: Any = RawPcapReader(file)  # type: ignore[arg-type]
        except (Scapy_Exception, struct.error, MemoryError) as error:
            raise BeamtrackError(f"{path}: is not a pcap or pcapng capture") from error
        is_pcapng = isinstance(reader, RawPcapNgReader)
        end = reader.f.tell()
        try:
            for packet, metadata in reader:
                if is_pcapng:
                    high, low = metadata.tshigh, metadata.tslow
                    time = None if high is None else (high << 32 | low) / metadata.tsresol
                    yield time, metadata.linktype, packet
                else:
                    fraction = metadata.usec / (1e9 if reader.nano else 1e6)
                    yield metadata.sec + fraction, reader.linktype, packet
                    if reader.f.tell() != end + PCAP_RECORD_HEADER_BYTES + metadata.caplen:
                        raise EOFError
                end = reader.f.tell()
            reader.f.seek(end)
            _require_end(reader.f.read(MAX_TRAILER_BYTES), reader.endian if is_pcapng else None)
        except (Scapy_Exception, EOFError, OSError, struct.error, zlib.error, MemoryError) as error:
            raise BeamtrackError(
                f"{path}: the capture is cut off or damaged; `editcap FILE NEW` saves its start"
            ) from error


def _require_end(rest: bytes, block_order: str | None) -> None:
    """Only whole pcapng blocks, such as statistics, may follow the last packet."""
    offset = 0
    while block_order and offset < len(rest):
        # A block starts with its type and its length, and ends with that length again.
        _, length = struct.unpack_from(f"{block_order}II", rest, offset)
        ending = struct.pack(f"{block_order}I", length)
        if length < MIN_PCAPNG_BLOCK_BYTES or not rest.endswith(ending, offset, offset + length):
            break
        offset += length
    if offset != len(rest):
        raise EOFError
