"""Decoded rows that wait on disk, so that only the chosen source takes memory."""

import os
import weakref
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile

import numpy as np

from beamtrack_collector.bags.messages import POSITION, RECORDED, ROTATION, STAMP
from beamtrack_collector.records import Floats

MAX_BYTES_IN_MEMORY = 16 << 20
UNCHANGED = 1e-3
"""In metres, and in the parts of a quaternion."""


class Spool:
    """A scratch file that lasts as long as any samples in it."""

    def __init__(self) -> None:
        self.file = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


@dataclass
class Samples:
    """The rows of one frame in another."""

    spool: Spool
    pieces: list[tuple[int, int]] = field(default_factory=list)
    """Offsets and sizes in the spool, in bytes."""
    stamped: bool = False
    """Whether any row has a stamp other than zero."""
    first: Floats | None = None
    """The position and the rotation of one row."""
    changes: bool = False
    """Whether any row has another."""

    def add(self, rows: Floats) -> None:
        offset = self.spool.file.seek(0, os.SEEK_END)
        self.pieces.append((offset, self.spool.file.write(rows.tobytes())))
        self.spool.file.flush()  # so that a full disk shows now
        self.stamped |= bool(rows[:, STAMP].any())
        poses = rows[:, POSITION.start :]
        self.first = poses[0].copy() if self.first is None else self.first
        self.changes |= not np.isclose(poses, self.first, rtol=0, atol=UNCHANGED).all()

    def rows(self) -> Floats:
        """In the order of recording."""
        data = bytearray()
        for offset, size in self.pieces:
            self.spool.file.seek(offset)
            data += self.spool.file.read(size)
        rows = np.frombuffer(data).reshape(-1, ROTATION.stop)
        return rows[np.argsort(rows[:, RECORDED], kind="stable")]
