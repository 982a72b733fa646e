"""Windows of sweeps on ZeroMQ: the collector and replay publish them, the service subscribes."""

from beamtrack_collector.stream.addresses import DEFAULT_ADDRESS
from beamtrack_collector.stream.messages import RouterHealth
from beamtrack_collector.stream.publisher import Publisher

__all__ = ["DEFAULT_ADDRESS", "Publisher", "RouterHealth"]
