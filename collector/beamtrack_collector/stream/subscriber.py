"""The receiving end of the stream."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.stream.addresses import endpoint
from beamtrack_collector.stream.keys import public_key, use_key_pair
from beamtrack_collector.stream.messages import (
    MAX_MESSAGE_BYTES,
    MalformedMessageError,
    Message,
    decode,
)

log = logging.getLogger("beamtrack")

QUEUED_MESSAGES = 128
MAX_DRAINED = 1024
"""Messages read from one publisher in a row, so that a flood cannot starve the others."""
RETRY_SECONDS = 1.0
KEEPALIVE_IDLE_SECONDS, KEEPALIVE_PROBES = 5, 5
REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


@dataclass
class _Connection:
    """The connection to one publisher."""

    address: str
    socket: "zmq.Socket[bytes]"
    monitor: "zmq.Socket[bytes]"
    connected: bool = False
    refused_at: float = -inf
    retry_at: float = inf
    run: str = ""
    number: int = 0
    """The highest message number seen in that run."""

    @property
    def state(self) -> str:
        refused = time.monotonic() - self.refused_at < 3 * RETRY_SECONDS
        return "connected" if self.connected else "refused" if refused else "waiting"


class Subscriber:
    """Follows any number of publishers, which may come and go. For one thread."""

    def __init__(self, addresses: Sequence[str], keys: Path | None = None) -> None:
        self.counts: Counter[str] = Counter(received=0, missed=0, malformed=0)
        self._connections: list[_Connection] = []
        self._poller = zmq.Poller()
        with ExitStack() as stack:
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            stack.callback(context.destroy, 0)
            for address in dict.fromkeys(endpoint(address, keys) for address in addresses):
                socket = stack.enter_context(context.socket(zmq.SUB))
                self._connect(socket, address, keys)
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def states(self) -> dict[str, str]:
        """For each address: waiting, connected or refused."""
        return {connection.address: connection.state for connection in self._connections}

    @property
    def runs(self) -> set[str]:
        """Those of the publishers that are connected."""
        return {connection.run for connection in self._connections if connection.connected}

    def drain(self, seconds: float) -> Iterator[Message]:
        """Wait up to `seconds` for a message, then yield all that are queued."""
        ready = dict(self._poller.poll(int(1000 * seconds)))
        for connection in self._connections:
            if connection.socket in ready:
                yield from self._read(connection)
            elif time.monotonic() >= connection.retry_at and connection.monitor not in ready:
                # After a failed handshake or an oversized frame, ZeroMQ gives up for good.
                connection.retry_at = inf
                connection.socket.disconnect(connection.address)
                connection.socket.connect(connection.address)
            if connection.monitor in ready:
                self._handle_socket_event(connection)

    def _connect(self, socket: "zmq.Socket[bytes]", address: str, keys: Path | None) -> None:
        socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, QUEUED_MESSAGES, MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in address
        # A publisher that loses power never closes its end.
        socket.tcp_keepalive, socket.tcp_keepalive_idle = True, KEEPALIVE_IDLE_SECONDS
        socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, KEEPALIVE_PROBES
        if keys is not None:
            use_key_pair(socket, keys, "subscriber")
            socket.curve_serverkey = public_key(keys, "publisher")
        socket.subscribe(b"")
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | REFUSALS
        connection = _Connection(address, socket, socket.get_monitor_socket(events))
        self._connections.append(connection)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            cause = zmq.strerror(error.errno or 0)
            raise BeamtrackError(f"cannot subscribe to {address}: {cause}") from error
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(connection.monitor, zmq.POLLIN)

    def _read(self, connection: _Connection) -> Iterator[Message]:
        for _ in range(MAX_DRAINED):
            try:
                message = decode(connection.socket.recv(zmq.NOBLOCK))
            except zmq.Again:
                return
            except MalformedMessageError as error:
                if not self.counts["malformed"]:
                    log.warning("%s sent a malformed message: %s", connection.address, error)
                self.counts["malformed"] += 1
                continue
            if message.run == connection.run:
                self.counts["missed"] += max(message.number - connection.number - 1, 0)
                connection.number = max(connection.number, message.number)
            else:
                connection.run, connection.number = message.run, message.number
            self.counts["received"] += 1
            yield message

    def _handle_socket_event(self, connection: _Connection) -> None:
        event = recv_monitor_message(connection.monitor)["event"]
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            connection.connected, connection.retry_at, connection.refused_at = True, inf, -inf
            log.info("Connected to the stream at %s", connection.address)
        elif event == zmq.EVENT_DISCONNECTED:
            connection.retry_at = time.monotonic() + RETRY_SECONDS
            if connection.connected:
                connection.connected = False
                log.info("The stream at %s has stopped; waiting for it", connection.address)
        else:
            if connection.state != "refused":
                log.warning(
                    "%s refused the handshake; give both the same --keys", connection.address
                )
            connection.refused_at = time.monotonic()
