"""Windows of sweeps on ZeroMQ: the collector and replay publish them, the service subscribes."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgpack
import numpy as np
import zmq

from beamtrack_collector.errors import BeamtrackError
from beamtrack_collector.records import BREAK_SECONDS, Sweeps

DEFAULT_ADDRESS = "tcp://127.0.0.1:5556"
Origin = Literal["live", "replay", "simulated"]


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


class Publisher:
    """Keeps each station's window and sends it whenever it gains a sweep. For one thread."""

    def __init__(self, address: str, origin: Origin, keys: Path | None = None) -> None:
        self._origin, self._run, self._number = origin, uuid.uuid4().hex, 0
        self._windows: dict[str, Sweeps] = {}
        self._socket = zmq.Context.instance().socket(zmq.XPUB)
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self._socket.close(0)
            raise BeamtrackError(f"cannot publish on {address}: {error.strerror}") from error
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close(linger=500)

    def publish(self, sweeps: Sweeps) -> None:
        """Add new sweeps of any stations, and send the windows that changed."""
        sweeps = sweeps[sweeps.well_dated]
        for station in dict.fromkeys(sweeps.station):
            old = self._windows.get(station, Sweeps.empty())
            window = Sweeps.concatenate([old, sweeps[sweeps.station == station]]).by_time()
            window = window[np.asarray(window.time >= window.time[-1] - BREAK_SECONDS)]
            self._windows[station] = window
            self._number += 1
            self._socket.send(msgpack.packb({"station": station, "time": window.time.tobytes()}))

    def publish_health(self, routers: list[RouterHealth]) -> None:
        """Tell subscribers how the routers are doing."""
        self._socket.send(msgpack.packb([router.state for router in routers]))
