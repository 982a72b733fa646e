"""The two kinds of virtual Talon: an access point, and the one that rides on a robot."""

from ipaddress import IPv4Address
from math import inf
from typing import Unpack

from beamtrack_collector.lab.ring import Frame
from beamtrack_collector.lab.router import RouterOptions, VirtualRouter
from beamtrack_collector.lab.simulation import Drive
from beamtrack_collector.records import Sweeps

BUSY_SECONDS = 1.0
"""How long a link goes on sweeping after a burst of traffic."""
SSH_PORT = 22


def station_ips(drive: Drive) -> dict[IPv4Address, str]:
    """MAC addresses by IP addresses, of a range that is reserved for documentation."""
    return {
        IPv4Address("192.0.2.1") + number: address
        for number, address in enumerate(drive.addresses.values())
    }


class AccessPoint(VirtualRouter):
    def __init__(
        self, drive: Drive, number: int, *, always_busy: bool, **options: Unpack[RouterOptions]
    ) -> None:
        self._number = number
        self._busy_until = dict.fromkeys(drive.addresses.values(), inf if always_busy else -inf)
        self.riders: dict[str, RidingRouter] = {}
        """By MAC address."""
        super().__init__(drive, f"02:00:00:00:01:{number + 1:02x}", **options)

    def silence(self) -> None:
        """End the sweeps until there is traffic again, also on links that were always busy."""
        with self._changed:
            self.catch_up()
            self._busy_until = dict.fromkeys(self._busy_until, -inf)

    def is_sweeping(self, station: str, time: float) -> bool:
        return self._is_linked(station, time) and time < self._busy_until[station]

    def catch_up(self) -> None:
        """The riders too, since what they heard depends on links that are about to change."""
        for rider in list(self.riders.values()):
            rider.catch_up()
        super().catch_up()

    def _is_linked(self, station: str, time: float) -> bool:
        rider = self.riders.get(station)
        return time > max(self.off_until, rider.off_until if rider else -inf)

    def _heard(self, first: int, seconds: float) -> Sweeps:
        return self._drive.heard_by(self._number, first, seconds)

    def _sources(self, sweeps: Sweeps) -> list[str]:
        return [self._drive.addresses[station] for station in sweeps.station]

    def _was_sent(self, frame: Frame) -> bool:
        return self.is_sweeping(frame.address, frame.time)

    def _peers(self) -> list[str]:
        return [station for station in self._busy_until if self._is_linked(station, self._clock())]

    def _send_traffic(self, target: IPv4Address) -> tuple[int, bytes]:
        address, now = station_ips(self._drive).get(target), self._clock()
        if address is None or not self._is_linked(address, now):
            return super()._send_traffic(target)
        self._busy_until[address] = max(self._busy_until[address], now + BUSY_SECONDS)
        return 0, b""


class RidingRouter(VirtualRouter):
    """Hears every access point that keeps a link with it busy, and is reached through any."""

    def __init__(
        self,
        drive: Drive,
        number: int,
        points: list[AccessPoint],
        **options: Unpack[RouterOptions],
    ) -> None:
        self._number, self.station = number, list(drive.robots)[number]
        self.ip, address = list(station_ips(drive).items())[number]
        self._points = {point.address: point for point in points}
        super().__init__(drive, address, **options)
        for point in points:
            point.riders[address] = self
            point.server.behind[str(self.ip), SSH_PORT] = self.server

    def lose_link(self, seconds: float) -> None:
        """Drive out of sight for a while: no sweeps either way, no traffic and no login."""
        self._catch_up_both_ends()
        self.cut(seconds)
        self.off_until = self._cut_until

    def restore(self) -> None:
        self._catch_up_both_ends()
        super().restore()

    def _catch_up_both_ends(self) -> None:
        for point in self._points.values():
            point.catch_up()

    def _heard(self, first: int, seconds: float) -> Sweeps:
        return self._drive.heard_by_station(self._number, first, seconds)

    def _sources(self, sweeps: Sweeps) -> list[str]:
        # A fault of the drive may rename a router, but not change its place in the list.
        addresses, drive = list(self._points), self._drive
        return [
            addresses[list(drive.routers_at(time - drive.start)).index(name)]
            for time, name in zip(sweeps.time, sweeps.router, strict=True)
        ]

    def _was_sent(self, frame: Frame) -> bool:
        return self._points[frame.address].is_sweeping(self.address, frame.time)

    def _peers(self) -> list[str]:
        return list(self._points)[:1]
