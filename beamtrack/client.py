"""The client and its errors, under their public names."""

from beamtrack_api.answers import Position, Station
from beamtrack_api.client import Client
from beamtrack_api.errors import UnknownStationError, UnreachableError, WrongOriginError

__all__ = [
    "Client",
    "Position",
    "Station",
    "UnknownStationError",
    "UnreachableError",
    "WrongOriginError",
]
