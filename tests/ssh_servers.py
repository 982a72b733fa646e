"""Real SSH servers that stand in for a Talon, on loopback.

Each runs in mount and process namespaces of its own, rooted in a folder that holds busybox with
the Talon's applets, a user database, /sys and /lib/firmware. The host's files are not touched.
"""

import functools
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path

import paramiko
import psutil
import pytest

DUMP = "sys/kernel/debug/ieee80211/phy2/wil6210/sweep_dump"
FLAGS = "sys/class/net/wlan2/flags"
UP, DOWN = "0x1003\n", "0x1002\n"
FIRMWARE = "lib/firmware/wil6210.fw"
APPLETS = (
    "[ ash awk basename cat chmod cmp cp cut dd df dirname dmesg echo false grep head hexdump kill"
    " ip ln logger ls mkdir mkfifo mv pidof printf readlink rm rmdir sed sh sha256sum sync tail"
    " test touch tr true uname wc"
)
WHOLE_SECONDS_SLEEP = """
case $1 in *[!0-9]*) echo "sleep: invalid number '$1'" >&2; exit 1;; esac
exec /bin/busybox sleep "$1"
"""
SSHD_CONFIG = """
HostKey /etc/host_key
HostKeyAlgorithms ssh-rsa
PubkeyAcceptedAlgorithms ssh-rsa
KexAlgorithms curve25519-sha256@libssh.org,diffie-hellman-group14-sha1
Ciphers aes128-ctr,aes256-ctr
MACs hmac-sha1,hmac-sha2-256,hmac-md5
MaxAuthTries 3
PermitRootLogin yes
PermitEmptyPasswords yes
AuthorizedKeysFile /root/.ssh/authorized_keys
UsePAM no
PidFile none
"""


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    """The path of a program; without it the test is skipped, or fails where CI is set."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if path is None:
        unavailable(f"{name} is not installed")
    return path


def wait_until(condition, seconds=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


@functools.cache
def host_key(number=0):
    """An RSA key in PEM form. Another number gives another key."""
    text = StringIO()
    paramiko.RSAKey.generate(2048).write_private_key(text)
    return text.getvalue()


class Server:
    """`root` is the router's file system; `port` stays the same across `stop` and `start`."""

    host = "127.0.0.1"

    def __init__(self, kind, folder, password=None, authorized_key=None, number=0):
        self.kind, self.root, self.log = kind, folder / "root", folder / "server.log"
        self._programs = [require_program("busybox"), require_program(kind)]
        self._unshare = [require_program("unshare"), "--mount", "--pid", "--kill-child"]
        if subprocess.run([*self._unshare, "true"], capture_output=True).returncode:
            unavailable("mount and process namespaces are not allowed here; run as root")
        # Such a shell would run its own ifconfig on the host's network, and not the stand-in.
        own = [self._programs[0], "ash", "-c", "PATH=/absent; type ifconfig"]
        if not subprocess.run(own, capture_output=True).returncode:
            unavailable("this busybox prefers its applets to $PATH; install the one that does not")
        self._process = None
        with socket.create_server((self.host, 0)) as probe:
            self.port = probe.getsockname()[1]
        self._furnish(password, authorized_key)
        self.set_host_key(number)
        self.address = f"02:00:00:00:02:{number:02x}"
        self.write("sys/class/net/wlan2/address", f"{self.address}\n")
        self.write(FLAGS, UP)

    def write(self, path, content, mode=0o644):
        """Put a file on the router, in one step."""
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = self.root / f"scratch-{threading.get_ident()}"
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.chmod(mode)
        scratch.replace(target)

    def write_dump(self, text):
        self.write(DUMP, text)

    def add_command(self, name, script):
        """Give the router a program, such as `iw`, `ping` or `ifconfig`, as a shell script."""
        self.write(f"usr/bin/{name}", f"#!/bin/sh\n{script}\n", 0o755)

    def set_host_key(self, number):
        """Takes effect at the next start."""
        self.write("etc/host_key", host_key(number), 0o600)
        if self.kind == "dropbear":
            key = self.root / "etc/host_key"
            convert = [require_program("dropbearconvert"), "openssh", "dropbear", key, f"{key}.db"]
            subprocess.run(convert, check=True, capture_output=True)

    def commands(self):
        """The command lines of what clients have left running."""
        lines = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.name() != self.kind and process.status() != psutil.STATUS_ZOMBIE:
                    lines.append(" ".join(process.cmdline()))
        return lines

    def start(self, boot=":"):
        """Boot the router, which first runs the shell text `boot`."""
        self.write("etc/boot_id", f"{uuid.uuid4()}\n")
        serve = {
            "dropbear": f"-F -E -B -T 3 -k -r /etc/host_key.db -p {self.host}:{self.port}",
            "sshd": f"-D -e -f /etc/sshd_config -o ListenAddress={self.host}:{self.port}",
        }[self.kind]
        steps = [f"mount --bind -o ro {folder} .{folder}" for folder in self._libraries]
        steps += [f"mount --bind /dev/{name} dev/{name}" for name in ("null", "urandom", "zero")]
        steps += [
            "mount -t proc proc proc",
            "mount --bind etc/boot_id proc/sys/kernel/random/boot_id",
        ]
        steps += [f"exec chroot . sh -c {shlex.quote(f'{boot}; exec /bin/{self.kind} {serve}')}"]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*self._unshare, "sh", "-ec", "\n".join(steps)],
                cwd=self.root,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._listening)

    def stop(self):
        """Cut the power: every connection and every process on the router ends."""
        if self._process is not None and self._process.poll() is None:
            # Process 1 of a namespace takes all the others with it, and unshare waits for that.
            for first in psutil.Process(self._process.pid).children():
                first.kill()
            self._process.wait()

    def _listening(self):
        assert self._process.poll() is None, self.log.read_text()
        with suppress(OSError), socket.create_connection((self.host, self.port)):
            return True
        return False

    def _furnish(self, password, authorized_key):
        linked = subprocess.run(["ldd", *self._programs], capture_output=True, text=True).stdout
        self._libraries = sorted({Path(path).parent for path in re.findall(r"(/\S+) \(", linked)})
        for folder in (*self._libraries, "/bin", "/proc", "/tmp", "/run/sshd", "/lib/firmware"):
            Path(f"{self.root}{folder}").mkdir(parents=True, exist_ok=True)
        for program in self._programs:
            shutil.copy(program, self.root / "bin")
        for name in APPLETS.split():
            (self.root / "bin" / name).symlink_to("busybox")
        for name in ("null", "urandom", "zero"):
            self.write(f"dev/{name}", "")
        self.add_command("sleep", WHOLE_SECONDS_SLEEP)
        secret = "" if authorized_key is None else "x"
        if password is not None:
            crypt = [self._programs[0], "mkpasswd", "-m", "md5", password]
            secret = subprocess.run(crypt, capture_output=True, text=True).stdout.strip()
        users = f"root:{secret}:0:0::/root:/bin/ash\nsshd:*:99:99::/run/sshd:/bin/false\n"
        self.write("etc/passwd", users)
        self.write("etc/group", "root:x:0:\n")
        self.write("etc/shells", "/bin/ash\n")
        self.write("etc/sshd_config", SSHD_CONFIG)
        line = "" if authorized_key is None else f"ssh-rsa {authorized_key.get_base64()}\n"
        self.write("root/.ssh/authorized_keys", line, 0o600)


@contextmanager
def serving(kind, folder, **options):
    """A running "dropbear" or "sshd". Root has no password unless `password` (text) or
    `authorized_key` (a paramiko RSA key) is given. Another `number` is another Talon."""
    server = Server(kind, folder, **options)
    try:
        server.start()
        yield server
    finally:
        server.stop()
