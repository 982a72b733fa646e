"""Stream addresses as people type them, and the rule that only loopback may go without keys."""

import re
from pathlib import Path

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.stream.keys import REMEDY, is_loopback

DEFAULT_ADDRESS = "tcp://127.0.0.1:5556"
_TCP = re.compile(r"(?:tcp://)?([\w.*-]+|\[[\da-f:.]+\]):(\d{1,5}|\*)", re.IGNORECASE | re.ASCII)


def endpoint(address: str, keys: Path | None) -> str:
    """The address in ZeroMQ's spelling."""
    if address.startswith("ipc://"):
        return address
    match = _TCP.fullmatch(address.strip())
    if not match or (match[2] != "*" and int(match[2]) > 65535):
        raise BeamtrackError(f"{address!r} is not a stream address such as {DEFAULT_ADDRESS}")
    host, port = match.groups()
    if keys is None and not is_loopback(host):
        raise BeamtrackError(f"{address}: a stream beyond loopback must be encrypted; {REMEDY}")
    return f"tcp://{'127.0.0.1' if host.lower() == 'localhost' else host}:{port}"
