"""The folder of secrets that lets positions leave one machine: a token and two CURVE key pairs."""

import secrets
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import zmq
import zmq.auth
from zmq.utils import z85

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file

Role = Literal["publisher", "subscriber"]
MIN_TOKEN_LENGTH = 16
KEY_LENGTH = 40
"""Characters of a CURVE key, in Z85."""
PUBLIC, SECRET = 0, 1
"""The keys of a certificate, in the order in which pyzmq gives them."""
REMEDY = "make keys with `beamtrack keys FOLDER` and pass --keys FOLDER"


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`. No name is looked up."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def make_keys(folder: Path) -> None:
    """Create `folder`, readable by its owner alone. Existing keys are never replaced."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BeamtrackError(f"{folder}: already exists; name a new or empty folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "token").write_text(secrets.token_urlsafe(32) + "\n")
        for role in ("publisher", "subscriber"):
            zmq.auth.create_certificates(scratch, role)
        for file in list(Path(scratch).iterdir()):
            file.chmod(0o600)
            file.replace(folder / file.name)


def read_token(folder: Path) -> str:
    path = folder / "token"
    require_file(path, "a token")
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise BeamtrackError(f"{path}: is not {MIN_TOKEN_LENGTH} or more characters; {REMEDY}")
    return token


def public_key(folder: Path, role: Role) -> bytes:
    return _read_key(folder / f"{role}.key", PUBLIC)


def use_key_pair(socket: "zmq.Socket[bytes]", folder: Path, role: Role) -> None:
    socket.curve_secretkey = secret = _read_key(folder / f"{role}.key_secret", SECRET)
    socket.curve_publickey = zmq.curve_public(secret)


def _read_key(path: Path, which: int) -> bytes:
    require_file(path, "a CURVE key")
    try:
        key = zmq.auth.load_certificate(path)[which] or b""
    except (ValueError, IndexError):
        key = b""
    if len(key) != KEY_LENGTH or not set(key) <= set(z85.Z85CHARS):
        raise BeamtrackError(f"{path}: is not a CURVE key; {REMEDY}")
    return key
