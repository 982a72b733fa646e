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
"""From one publisher at a time, so that a flood cannot starve the others."""
RETRY_SECONDS = 1.0
REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


@dataclass
class _Link:
    """The connection to one publisher."""

    address: str
    socket: "zmq.Socket[bytes]"
    monitor: "zmq.Socket[bytes]"
    connected: bool = False
    refused_at: float = -inf
    retry_at: float = inf
    last: tuple[str, int] = ("", 0)

    @property
    def state(self) -> str:
        refused = time.monotonic() - self.refused_at < 3 * RETRY_SECONDS
        return "connected" if self.connected else "refused" if refused else "waiting"


class Subscriber:
    """Follows any number of publishers, which may come and go. For one thread."""

    def __init__(self, addresses: Sequence[str], keys: Path | None = None) -> None:
        self.counts: Counter[str] = Counter(received=0, missed=0, malformed=0)
        self._links: list[_Link] = []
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
        return {link.address: link.state for link in self._links}

    def drain(self, seconds: float) -> Iterator[Message]:
        """Wait up to `seconds` for a message, then yield all that are queued."""
        ready = dict(self._poller.poll(int(1000 * seconds)))
        for link in self._links:
            if link.socket in ready:
                yield from self._read(link)
            elif time.monotonic() >= link.retry_at and link.monitor not in ready:
                # After a failed handshake or an oversized frame, ZeroMQ gives up for good.
                link.retry_at = inf
                link.socket.disconnect(link.address)
                link.socket.connect(link.address)
            if link.monitor in ready:
                self._follow(link)

    def _connect(self, socket: "zmq.Socket[bytes]", address: str, keys: Path | None) -> None:
        socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, QUEUED_MESSAGES, MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in address
        # A publisher that loses power never closes its end.
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 5
        socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 5
        if keys is not None:
            use_key_pair(socket, keys, "subscriber")
            socket.curve_serverkey = public_key(keys, "publisher")
        socket.subscribe(b"")
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | REFUSALS
        link = _Link(address, socket, socket.get_monitor_socket(events))
        self._links.append(link)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            cause = zmq.strerror(error.errno or 0)
            raise BeamtrackError(f"cannot subscribe to {address}: {cause}") from error
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(link.monitor, zmq.POLLIN)

    def _read(self, link: _Link) -> Iterator[Message]:
        for _ in range(MAX_DRAINED):
            try:
                message = decode(link.socket.recv(zmq.NOBLOCK))
            except zmq.Again:
                return
            except MalformedMessageError as error:
                if not self.counts["malformed"]:
                    log.warning("%s sent a malformed message: %s", link.address, error)
                self.counts["malformed"] += 1
                continue
            run, number = link.last
            if message.run == run:
                self.counts["missed"] += max(message.number - number - 1, 0)
            link.last = (message.run, max(message.number, number * (message.run == run)))
            self.counts["received"] += 1
            yield message

    def _follow(self, link: _Link) -> None:
        event = recv_monitor_message(link.monitor)["event"]
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            link.connected, link.retry_at, link.refused_at = True, inf, -inf
            log.info("Connected to the stream at %s", link.address)
        elif event == zmq.EVENT_DISCONNECTED:
            link.retry_at = time.monotonic() + RETRY_SECONDS
            if link.connected:
                link.connected = False
                log.info("The stream at %s has stopped; waiting for it", link.address)
        else:
            if link.state != "refused":
                log.warning("%s refused the handshake; give both the same --keys", link.address)
            link.refused_at = time.monotonic()
