"""What a router says of itself, without a read of the radio chip."""

from collections import defaultdict
from typing import NamedTuple

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.routers.dumps import NO_DRIVER, OLD_DRIVER
from beamtrack_collector.routers.ssh import Loop


class Probe(NamedTuple):
    dump: str
    """The path of `sweep_dump`, which the stock driver lacks."""
    old_driver: bool
    no_password: bool
    up: bool
    address: str
    """The MAC address of the 60 GHz interface."""
    firmware: str
    """The sha256 of the firmware file."""
    peers: list[str]
    """The MAC addresses of an access point's stations, or of a station's access point."""

    def require_current_driver(self) -> None:
        if self.old_driver or not self.dump:
            raise BeamtrackError(OLD_DRIVER if self.old_driver else NO_DRIVER)


def read_probe(loop: Loop) -> Probe:
    """`loop` runs `scripts.PROBE`."""
    loop.request()
    found = defaultdict(list)
    for line in loop.reply().output.decode("ascii", "replace").splitlines():
        key, _, value = line.partition(" ")
        if value.isprintable():
            found[key].append(value.lower())
    first = defaultdict(str, {key: values[0] for key, values in found.items()})
    return Probe(
        dump=first["dump"],
        old_driver=first["driver"] == "v4",
        no_password=first["password"] == "none",
        up=first["interface"] == "up",
        address=first["address"],
        firmware=first["firmware"],
        peers=found["peer"],
    )
