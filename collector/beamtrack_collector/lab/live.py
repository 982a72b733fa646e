"""A drive in real time: virtual routers to collect from, their site file, and the truth."""

import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self, Unpack

import numpy as np
import paramiko

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import whole_file
from beamtrack_collector.lab.link_ends import AccessPoint, RidingRouter, station_ips
from beamtrack_collector.lab.ring import Dialect
from beamtrack_collector.lab.router import RouterOptions, VirtualRouter
from beamtrack_collector.lab.server import HOST
from beamtrack_collector.lab.simulation import Drive, DriveOptions
from beamtrack_collector.routers.site import load_site


class VirtualLab:
    """Serves from its creation until it is closed. The drive starts at that moment.

    Links sweep only while there is traffic on them, unless they are `always_busy`. With `account`,
    each router keeps every frame for `VirtualRouter.sent`, so memory grows. With `both_ends`,
    robot1 carries the router talon1, and so on, which are reached through the first access point.
    """

    def __init__(
        self,
        *,
        dialect: Dialect = "v5",
        always_busy: bool = False,
        account: bool = False,
        **options: Unpack[DriveOptions],
    ) -> None:
        host_key = paramiko.RSAKey.generate(2048)
        self._started = time.monotonic()
        options.setdefault("start", time.time())
        self.drive = Drive(**options)
        self.routers: dict[str, VirtualRouter] = {}
        talon = RouterOptions(clock=self.now, host_key=host_key, dialect=dialect, account=account)
        with ExitStack() as serving:
            points = []
            for number, name in enumerate(self.drive.routers):
                point = AccessPoint(self.drive, number, always_busy=always_busy, **talon)
                self.routers[name] = serving.enter_context(closing(point))
                points.append(point)
            for number in range(len(self.drive.robots) if self.drive.both_ends else 0):
                rider = RidingRouter(self.drive, number, points, **talon)
                self.routers[f"talon{number + 1}"] = serving.enter_context(closing(rider))
            self._serving = serving.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._serving.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def now(self) -> float:
        return self.drive.start + self.elapsed

    def truth(self, station: str, time: float) -> tuple[float, float, float]:
        """Where a station is at a Unix time, past or future: x, y and yaw in the map."""
        _, x, y, yaw = self.drive.robots[station].poses(np.array([time])).rows()[0].tolist()
        return x, y, yaw

    def write_site(self, path: Path, *, traffic: bool = True, overwrite: bool = False) -> None:
        """Write the routers' site file. An earlier lab's is replaced, since its ports are gone."""
        with suppress(BeamtrackError):
            overwrite = overwrite or load_site(path).simulated
        known_hosts = path.with_name("virtual-lab.known_hosts")
        lines = [f'map = "{self.drive.room.name}"', "simulated = true"]
        for name, router in self.routers.items():
            lines += ["", f"[routers.{name}]", f'known_hosts = "{known_hosts.name}"']
            if isinstance(router, RidingRouter):
                lines += [f'address = "{router.ip}"', f'via = "{self.drive.routers[0]}"']
                lines.append(f'rides_on = "{router.station}"')
            else:
                targets = [f'"{ip}"' for ip in station_ips(self.drive) if traffic]
                lines += [f'address = "{HOST}"', f"port = {router.port}"]
                lines.append(f"traffic = [{', '.join(targets)}]")
        lines += ["", "[stations]"]
        lines += [f'"{address}" = "{name}"' for name, address in self.drive.addresses.items()]
        with whole_file(path, overwrite=overwrite) as scratch:
            scratch.write_text("\n".join(lines) + "\n", "utf-8")
        # An earlier lab may have had one of these ports, with another key.
        known_hosts.unlink(missing_ok=True)
