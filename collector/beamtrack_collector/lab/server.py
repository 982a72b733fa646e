"""An SSH server on loopback that offers what a Talon's dropbear offers, and runs nothing."""

import logging
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

from beamtrack_collector.routers.ssh import Tunnel

Job = Callable[[], bytes]
"""Gives the reply to one line of input."""

HOST = "127.0.0.1"
MAX_CONNECTIONS = 32
MAX_CHANNELS = 32
TICK_SECONDS = 1.0
ACCEPT_SECONDS = 10.0
KEY_EXCHANGES = ("curve25519-sha256@libssh.org", "diffie-hellman-group14-sha1")
CIPHERS = ("aes128-ctr", "aes256-ctr")
DIGESTS = ("hmac-sha1", "hmac-sha2-256", "hmac-md5")

# paramiko would print an error whenever a client hangs up.
logging.getLogger(__name__).addHandler(logging.NullHandler())


class Server:
    """`job_for` recognises a command, `reachable` admits a connection, `tick` runs each second.

    It forwards only to the servers in `behind`, and opens no socket for that.
    """

    def __init__(
        self,
        host_key: paramiko.RSAKey,
        job_for: Callable[[str], Job | None],
        reachable: Callable[[], bool],
        tick: Callable[[], None],
    ) -> None:
        self._host_key, self._job_for = host_key, job_for
        self.reachable, self._tick = reachable, tick
        self.behind: dict[tuple[str, int], Server] = {}
        """By the address and port that a client asks for."""
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._closing, self._close_signal = socket.socketpair()
        self._transports: list[paramiko.Transport] = []
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def disconnect(self) -> None:
        with self._lock:
            for transport in self._transports:
                # Closing alone would not wake the thread that is reading the socket.
                with suppress(OSError, EOFError):
                    transport.sock.shutdown(socket.SHUT_RDWR)
                transport.close()
            self._transports.clear()

    def close(self) -> None:
        self._close_signal.close()
        self._thread.join()
        self.disconnect()

    def _listen(self) -> None:
        with self._listener, self._closing:
            while True:
                ready = select.select([self._listener, self._closing], [], [], TICK_SECONDS)[0]
                if self._closing in ready:
                    return
                if ready:
                    with suppress(OSError):
                        sock = self._listener.accept()[0]
                        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        self.start_session(sock)
                self._tick()

    def start_session(self, sock: Any) -> None:
        """On a socket, or on a channel that another server forwards."""
        with self._lock:
            self._transports = [other for other in self._transports if other.is_active()]
            if not self.reachable() or len(self._transports) >= MAX_CONNECTIONS:
                sock.close()
                return
            transport = paramiko.Transport(sock, server_sig_algs=False)
            transport.set_log_channel(__name__)
            transport.local_version = "SSH-2.0-dropbear_virtual"
            options = transport.get_security_options()
            options.kex, options.key_types = KEY_EXCHANGES, ("ssh-rsa",)
            options.ciphers, options.digests = CIPHERS, DIGESTS
            transport.add_server_key(self._host_key)
            transport.start_server(
                threading.Event(), _Session(self._job_for, self.behind, transport)
            )
            self._transports.append(transport)


class _Session(paramiko.ServerInterface):
    """Lets root in without a password. Shells and SFTP are refused by default."""

    def __init__(
        self,
        job_for: Callable[[str], Job | None],
        behind: dict[tuple[str, int], Server],
        transport: paramiko.Transport,
    ) -> None:
        self._job_for, self._behind, self._transport = job_for, behind, transport
        self._channels = 0

    def check_auth_none(self, username: str) -> int:
        return AUTH_SUCCESSFUL if username == "root" else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        self._channels += 1
        if kind == "session" and self._channels <= MAX_CHANNELS:
            return paramiko.common.OPEN_SUCCEEDED
        return OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_direct_tcpip_request(
        self, chanid: int, origin: tuple[str, int], destination: tuple[str, int]
    ) -> int:
        """Only as a connection's first channel, so that it is the one that `accept` gives."""
        self._channels += 1
        server = self._behind.get(destination)
        if not (server and server.reachable() and self._channels == 1):
            return paramiko.common.OPEN_FAILED_CONNECT_FAILED
        threading.Thread(target=self._forward, args=(server,), daemon=True).start()
        return paramiko.common.OPEN_SUCCEEDED

    def _forward(self, server: Server) -> None:
        with suppress(OSError, EOFError):
            if channel := self._transport.accept(ACCEPT_SECONDS):
                server.start_session(Tunnel(channel))

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        job = self._job_for(command.decode(errors="replace"))
        if job:
            threading.Thread(target=_answer_lines, args=(channel, job), daemon=True).start()
        return job is not None


def _answer_lines(channel: paramiko.Channel, job: Job) -> None:
    with suppress(OSError, EOFError, paramiko.SSHException), channel:
        while received := channel.recv(4096):
            for _ in range(received.count(b"\n")):
                channel.sendall(job())
        channel.send_exit_status(0)
