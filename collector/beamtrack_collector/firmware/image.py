"""The wil6210.fw format: a run of records, the first of which holds the length and a CRC."""

import hashlib
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file

COMMENT, DATA, HEADER = 1, 2, 6
"""The kinds of record that are told apart here."""
RECORD_HEAD = struct.Struct("<HHI")
"""A record's kind, its flags and the size of its payload."""
SIGNATURE = b"0126"
CRC_OFFSET, LENGTH_OFFSET, VERSION_OFFSET = 16, 24, 28
"""In the file."""
ADDRESS_BYTES = 4
"""A data record's payload starts with the address at which the rest is loaded."""
MAX_IMAGE_BYTES = 8 << 20
MAX_RECORDS = 1024
UCODE_ADDRESS = 0x920000
UCODE_BYTES = 0x20000
"""The size of the ucode's memory, of which the stock image fills a part."""


@dataclass(frozen=True, slots=True)
class Record:
    kind: int
    flags: int
    payload: bytes

    @property
    def address(self) -> int | None:
        """Where a data record loads."""
        return int.from_bytes(self.payload[:ADDRESS_BYTES], "little") if self.kind == DATA else None


@dataclass(frozen=True, slots=True)
class Image:
    content: bytes
    records: tuple[Record, ...]

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Check the outline. A wrong CRC is not refused here, so that it can be shown."""
        if content[:2] != HEADER.to_bytes(2, "little") or not content.startswith(
            SIGNATURE, RECORD_HEAD.size
        ):
            raise BeamtrackError("is not a wil6210 firmware image")
        if len(content) < VERSION_OFFSET or len(content) != _word(content, LENGTH_OFFSET):
            raise BeamtrackError("the image is cut off or has bytes added; copy it again")
        records: list[Record] = []
        end = 0
        while end + RECORD_HEAD.size <= len(content) and len(records) < MAX_RECORDS:
            kind, flags, size = RECORD_HEAD.unpack_from(content, end)
            end += RECORD_HEAD.size + size
            records.append(Record(kind, flags, content[end - size : end]))
        if end != len(content) or RECORD_HEAD.size + len(records[0].payload) < VERSION_OFFSET:
            raise BeamtrackError("the image's records are damaged; copy it again")
        return cls(content, tuple(records))

    @classmethod
    def assemble(cls, records: list[Record]) -> Self:
        """Join records, and mend the header's length and CRC."""
        content = bytearray().join(
            RECORD_HEAD.pack(record.kind, record.flags, len(record.payload)) + record.payload
            for record in records
        )
        struct.pack_into("<I", content, LENGTH_OFFSET, len(content))
        struct.pack_into("<I", content, CRC_OFFSET, _crc(bytes(content)))
        return cls.parse(bytes(content))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def stored_crc(self) -> int:
        return _word(self.content, CRC_OFFSET)

    @property
    def crc(self) -> int:
        return _crc(self.content)

    @property
    def version(self) -> str:
        comment = self.records[0].payload[VERSION_OFFSET - RECORD_HEAD.size :].partition(b"\0")[0]
        text = comment.decode("ascii", "replace").removeprefix("FW version: ")
        return text[:64] if text and text.isprintable() else "unknown"

    @property
    def ucode(self) -> bytes:
        """The ucode's memory once the image is loaded, with zeros where it loads nothing."""
        memory = bytearray(UCODE_BYTES)
        for record in self.records:
            if 0 <= (offset := (record.address or 0) - UCODE_ADDRESS) < UCODE_BYTES:
                code = record.payload[ADDRESS_BYTES:][: UCODE_BYTES - offset]
                memory[offset : offset + len(code)] = code
        return bytes(memory)

    def with_ucode(self, ucode: bytes) -> Self:
        return self.assemble(
            [
                replace(record, payload=record.payload[:ADDRESS_BYTES] + ucode)
                if record.address == UCODE_ADDRESS
                else record
                for record in self.records
            ]
        )


def read_image(path: Path) -> Image:
    require_file(path, "a firmware image")
    with path.open("rb") as file:
        content = file.read(MAX_IMAGE_BYTES + 1)
    try:
        if len(content) > MAX_IMAGE_BYTES:
            raise BeamtrackError(f"is over {MAX_IMAGE_BYTES >> 20} MB, so not a wil6210.fw")
        return Image.parse(content)
    except BeamtrackError as error:
        raise BeamtrackError(f"{path}: {error}") from error


def require_intact(path: Path, image: Image) -> None:
    if image.crc != image.stored_crc:
        raise BeamtrackError(
            f"{path}: the CRC is wrong, so the driver would refuse it; copy it again"
        )


def _word(content: bytes, offset: int) -> int:
    return int.from_bytes(content[offset : offset + 4], "little")


def _crc(content: bytes) -> int:
    return zlib.crc32(content[:CRC_OFFSET] + bytes(4) + content[CRC_OFFSET + 4 :])
