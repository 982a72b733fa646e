"""One SSH connection to a router, made the way a Talon's dropbear 2017.75 needs it."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import paramiko

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.routers.login import LoginError, check_host_key, credentials
from beamtrack_collector.routers.scripts import END_MARK, MAX_END_MARK_BYTES
from beamtrack_collector.routers.site import Router

LOGIN_SECONDS = 15.0
MAX_REPLY_BYTES = 1 << 18
"""About ten times the size of a dump."""
MAX_OUTPUT_BYTES = 16 << 20

# paramiko would print a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class LinkError(BeamtrackError):
    """The router cannot be reached, or the connection broke."""


class StallError(LinkError):
    """The router did not answer in time."""


class Reply(NamedTuple):
    status: int
    output: bytes
    """Standard output and standard error together."""
    boot: str = ""
    """Changes when the router reboots. Only a `Loop` reports it."""


class Tunnel:
    """A forwarded channel, as the socket of another connection."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)

    def close(self) -> None:
        # Closing a channel sends a message, which fails if the outer connection has just broken.
        with suppress(paramiko.SSHException, OSError, EOFError):
            self._channel.close()


class Connection:
    """Logs in on creation. Errors name the cause and the remedy; callers add the router's name."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._loops: list[paramiko.Channel] = []
        self._jump: Connection | None = None
        key, password = credentials(router)
        if jump_host := router.jump_host:
            self._advice = f"check that it is on and in sight of {jump_host.name}"
            self._jump, sock = self._tunnel(jump_host)
        else:
            self._advice = "check the router's power and cable"
            sock = _connected_socket(router)
        # The Talon verifies only SHA-1 signatures of RSA keys, and does not announce that.
        self._transport = paramiko.Transport(
            sock, disabled_algorithms={"pubkeys": ["rsa-sha2-512", "rsa-sha2-256"]}
        )
        try:
            with self._within(LOGIN_SECONDS):
                self._transport.start_client()
                self.first_contact = check_host_key(router, self._transport.get_remote_server_key())
                self._log_in(key, password)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also ends, with a LinkError, whatever another thread is waiting for."""
        if self._jump:
            self._jump.close()
        self._transport.close()
        self._transport.sock.close()

    def run(self, command: str, stdin: bytes = b"", seconds: float = 60.0) -> Reply:
        """Run one command to its end. The Talon has no SFTP, so files travel as `stdin`."""
        with self._within(seconds), self._start(command) as channel:
            try:
                channel.sendall(stdin)
                channel.shutdown_write()
            except OSError:
                if not channel.exit_status_ready():
                    raise
            output = channel.makefile("rb").read(MAX_OUTPUT_BYTES)
            status = channel.recv_exit_status()
            if status < 0:
                raise EOFError
            return Reply(status, output)

    def output(self, script: str, stdin: bytes = b"", seconds: float = 60.0) -> str:
        """Like `run`, for a script that fails with its last line as the cause."""
        reply = self.run(script, stdin, seconds)
        text = reply.output.decode("utf-8", "replace").strip()
        if reply.status:
            last = text.rpartition("\n")[2][:300]
            raise BeamtrackError(
                last if last and last.isprintable() else f"its shell said {last!a}"
            )
        return text

    def loop(self, script: str) -> "Loop":
        """Start one of `scripts` on a channel that lasts as long as the connection."""
        with self._within(LOGIN_SECONDS):
            channel = self._start(script)
        channel.settimeout(self._router.timeout)
        # paramiko closes a channel when it is garbage-collected. If that happens while the next
        # channel opens, dropbear may close that one too, so keep a reference.
        self._loops.append(channel)
        return Loop(channel, self._advice)

    def _tunnel(self, jump_host: Router) -> tuple["Connection", Any]:
        """A login to the jump host, and a channel from there that serves as the socket."""
        try:
            jump = Connection(jump_host)
        except (LinkError, LoginError) as error:
            raise type(error)(f"its jump host {jump_host.name}: {error}") from error
        router = self._router
        try:
            channel = jump._transport.open_channel(
                "direct-tcpip", router.endpoint, ("", 0), timeout=router.timeout
            )
        except (paramiko.SSHException, OSError, EOFError) as error:
            jump.close()
            raise LinkError(
                f"{jump_host.name} cannot reach {router.address} port {router.port}; "
                f"{self._advice}, and that `beamtrack setup` has made it a station"
            ) from error
        return jump, Tunnel(channel)

    def _start(self, command: str) -> paramiko.Channel:
        channel = self._transport.open_session()
        channel.set_combine_stderr(True)
        channel.exec_command(command)
        return channel

    def _log_in(self, key: paramiko.PKey | None, password: str | None) -> None:
        """Try one method, once: the Talon hangs up after three failures."""
        user = self._router.user
        try:
            if key:
                remedy = "add the key to /etc/dropbear/authorized_keys; a Talon takes only RSA keys"
                self._transport.auth_publickey(user, key)
            elif password:
                remedy = "check the password; if root has none, give none in the site file"
                self._transport.auth_password(user, password, fallback=False)
            else:
                remedy = "give key, password_file or password_env in the site file"
                self._transport.auth_none(user)
        except paramiko.AuthenticationException:
            if not self._transport.is_active():
                raise
        if not self._transport.is_authenticated():
            if not self._transport.is_active():
                raise EOFError
            raise LoginError(f"the login as {user!r} was refused; {remedy}")

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        """Set a time limit by closing the connection: some of paramiko's waits have none."""
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.close()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        # A damaged handshake surfaces as a ValueError from paramiko's decoding.
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            if late.is_set():
                raise StallError(f"no answer in {seconds:g} s; {self._advice}") from error
            cause = str(error) or "the connection closed"
            raise LinkError(f"SSH failed ({cause!r}); {self._advice}") from error
        finally:
            timer.cancel()


class Loop:
    """The host's end of a script that does one job for each line that it is sent."""

    def __init__(self, channel: paramiko.Channel, advice: str) -> None:
        self._channel, self._advice = channel, advice
        self._received = b""

    def request(self) -> None:
        try:
            self._channel.sendall(b"\n")
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise LinkError(f"the connection closed; {self._advice}") from error

    def reply(self) -> Reply:
        """Wait for the answer to `request`."""
        while not (reply := self._receive()):
            pass
        return reply

    def reply_if_ready(self) -> Reply | None:
        while self._channel.recv_ready() or self._channel.closed:
            if reply := self._receive():
                return reply
        return None

    def _receive(self) -> Reply | None:
        try:
            more = self._channel.recv(MAX_REPLY_BYTES)
        except TimeoutError as error:
            seconds = self._channel.gettimeout()
            raise StallError(f"no answer in {seconds:g} s; {self._advice}") from error
        except (paramiko.SSHException, OSError, EOFError):
            more = b""
        if not more:
            raise LinkError(f"the connection closed; {self._advice}")
        text = self._received = self._received + more
        if end := END_MARK.search(text, max(0, len(text) - MAX_END_MARK_BYTES)):
            self._received = b""
            return Reply(int(end[1]), text[: end.start()], end[2].decode())
        if len(text) > MAX_REPLY_BYTES:
            raise LinkError("the reply does not end; check that this address is a Talon's")
        return None


def _connected_socket(router: Router) -> socket.socket:
    address, port = router.endpoint
    try:
        sock = socket.create_connection((address, port), router.timeout)
    except (OSError, UnicodeError) as error:
        raise LinkError(
            f"cannot reach {address} port {port} "
            f"({getattr(error, 'strerror', None) or error}); check its power, cable and address"
        ) from error
    # Without this, each small request waits 40 ms for a delayed acknowledgement.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
