"""What travels on the stream: one MessagePack map per ZeroMQ frame."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from beamtrack_api.answers import Origin
from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.records import MAX_METRES, MAX_SECTORS, SENDERS, PoseKind, Poses, Sweeps

VERSION = 2
"""Of the messages. Each end refuses any other."""
MAX_MESSAGE_BYTES = 4 << 20
MAX_NAME_LENGTH = 256
MAX_ROUTERS = 1024
MAX_TIME = 1e11
"""Seconds. A larger time is in another unit."""
MAX_SNR = 1e3
MAX_SPEED = 1e6
MAX_SECONDS_AHEAD = 1
"""Sweeps and poses may be dated this much after their publisher's clock."""
MAX_FIELDS = 32
POSE_ROW_BYTES = 32
"""Time, x, y and yaw, as float64."""

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Time = Annotated[float, Field(ge=-MAX_TIME, le=MAX_TIME)]


class MalformedMessageError(BeamtrackError):
    """A frame that no publisher of this version would send."""


@dataclass(frozen=True, slots=True)
class RouterHealth:
    """What the collector's table shows of one router."""

    router: str
    state: str
    rate: float
    """Sweeps a second."""
    age: float | None
    """Seconds since the last sweep, if there was one."""
    sectors: float
    """Mean number of sectors heard in a sweep."""
    lost_frames: int


@lru_cache(maxsize=16)
def row_type(sectors: int) -> np.dtype[np.void]:
    """One sweep in a window's `rows`. `router` indexes its `routers`, and `sender` SENDERS."""
    times = [(name, "<f8") for name in ("time", "time_error", "arrival")]
    channel = [("router", "<u2"), ("direction", "i1"), ("sender", "u1")]
    return np.dtype([*times, *channel, ("snr", "<f4", (sectors,))])


class Envelope(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[2]
    run: Name
    """New whenever a publisher starts, or a replay goes round again."""
    number: int = Field(ge=1)
    """Counts a run's messages, so that a subscriber can tell what it missed."""
    origin: Origin


class Timed(Envelope):
    now: Time
    """The publisher's clock; in a replay, the recording's time."""
    speed: float = Field(gt=0, le=MAX_SPEED)
    """Seconds that this clock gains in one second."""


class ClockMessage(Timed):
    """Moves a replay's time on between sweeps."""

    kind: Literal["clock"]


class WindowMessage(Timed):
    """One station's sweeps of the last 30 s, in the order of their arrival."""

    kind: Literal["window"]
    map: str | None
    """The name of the site's or the recording's map, if it has one."""
    station: Name
    routers: list[Name] = Field(max_length=MAX_ROUTERS)
    sectors: bytes = Field(max_length=8 * MAX_SECTORS)
    rows: bytes
    previous: int
    """The message number of this station's previous window; 0 if there was none."""
    fresh: int = Field(ge=1)
    """How many rows, at the end, are new since the previous window."""

    def sweeps(self, *, only_fresh: bool = False) -> Sweeps:
        try:
            sectors = np.frombuffer(self.sectors, "<i8")
            rows = np.frombuffer(self.rows, row_type(len(sectors)))
            rows = rows[-self.fresh :] if only_fresh else rows
            routers = np.array(self.routers, dtype=object)[rows["router"]]
            senders = np.array(SENDERS, dtype=object)[rows["sender"]]
        except (ValueError, IndexError) as error:
            raise MalformedMessageError(f"a window's rows are damaged: {error}") from error
        time, arrival, snr = rows["time"].copy(), rows["arrival"].copy(), rows["snr"].copy()
        # The comparisons are written so that NaN fails them.
        dated = time.size and time.min() >= -MAX_TIME and time.max() <= self.now + MAX_SECONDS_AHEAD
        if not (dated and arrival.min() >= -MAX_TIME and arrival.max() <= self.now):
            raise MalformedMessageError("a window is empty or dated after its publisher's clock")
        if (sectors[1:] <= sectors[:-1]).any() or (np.abs(snr) > MAX_SNR).any():
            raise MalformedMessageError("a window has unsorted sectors or an impossible SNR")
        stations = np.full(len(rows), self.station, dtype=object)
        error_bound, direction = rows["time_error"].copy(), rows["direction"].astype(np.int64)
        return Sweeps(
            time, error_bound, arrival, routers, stations, direction, senders, sectors, snr
        )


class PosesMessage(Timed):
    """A station's odometry or reference poses, from a replay or a simulation."""

    kind: PoseKind
    station: Name
    frame: Name
    rows: bytes

    def poses(self) -> Poses:
        if not self.rows or len(self.rows) % POSE_ROW_BYTES:
            raise MalformedMessageError("poses must be rows of time, x, y and yaw")
        poses = Poses.from_rows(np.frombuffer(self.rows, "<f8"), self.frame)
        dated = poses.time[0] >= -MAX_TIME and poses.time[-1] <= self.now + MAX_SECONDS_AHEAD
        ordered = (poses.time[1:] > poses.time[:-1]).all()
        placed = np.abs(poses.xy).max() <= MAX_METRES and not (np.abs(poses.yaw) > MAX_METRES).any()
        if not (dated and ordered and placed):
            raise MalformedMessageError("poses are out of order or out of range")
        return poses


class HealthMessage(Envelope):
    kind: Literal["health"]
    routers: list[RouterHealth] = Field(max_length=MAX_ROUTERS)


Message = ClockMessage | WindowMessage | PosesMessage | HealthMessage
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])


def decode(frame: bytes) -> Message:
    """Check a frame's fields. Its arrays are checked when they are asked for."""
    try:
        fields = msgpack.unpackb(frame, max_array_len=MAX_ROUTERS, max_map_len=MAX_FIELDS)
        return _MESSAGE.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][-1:] == ("version",) and isinstance(first["input"], int):
            raise MalformedMessageError(
                f"its stream has version {first['input']}, and this beamtrack reads {VERSION}; "
                "run the same release at both ends"
            ) from error
        field = ".".join(map(str, first["loc"]))
        raise MalformedMessageError(f"field {field!r} is wrong ({first['type']})") from error
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise MalformedMessageError("not MessagePack") from error
