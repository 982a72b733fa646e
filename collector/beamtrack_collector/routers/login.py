"""What a login needs from files: the key or password, and the pinned host key."""

import threading

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.routers.site import Router

_known_hosts_lock = threading.Lock()


class LoginError(BeamtrackError):
    """The login or the host key was refused: trying again will not help."""


def credentials(router: Router) -> tuple[paramiko.PKey | None, str | None]:
    """The router's private key and password, where the site file gives them."""
    try:
        password = router.password()
        if router.key is None:
            return None, password
        require_file(router.key, "a private key")
        passphrase = password.encode() if password else None
        return paramiko.PKey.from_path(router.key, passphrase), None  # type: ignore[arg-type]
    except (BeamtrackError, OSError) as error:
        raise LoginError(str(error)) from error
    except (
        ValueError,
        TypeError,
        UnsupportedAlgorithm,
        paramiko.SSHException,
        paramiko.pkey.UnknownKeyType,
    ) as error:
        raise LoginError(
            f"{router.key}: is not a private key, or its passphrase is wrong; name the file "
            "without .pub, and give a passphrase by password_file or password_env"
        ) from error


def forget_host_key(router: Router) -> None:
    with _known_hosts_lock:
        lines = router.known_hosts.read_bytes().splitlines(keepends=True)
        host = _known_host(router).encode()
        router.known_hosts.write_bytes(b"".join(x for x in lines if x.split()[:1] != [host]))


def _known_host(router: Router) -> str:
    return router.address if router.port == 22 else f"[{router.address}]:{router.port}"


def check_host_key(router: Router, key: paramiko.PKey) -> bool:
    """Pin the key on first use, in OpenSSH's format, and refuse any other from then on.

    Returns whether this is the first use.
    """
    host = _known_host(router)
    entry, path = [host, key.get_name(), key.get_base64()], router.known_hosts
    try:
        with _known_hosts_lock:
            text = path.read_text("utf-8-sig", "replace") if path.exists() else ""
            lines = [line.split()[:3] for line in text.splitlines()]
            if first_use := not any(line[:1] == [host] for line in lines):
                with path.open("a", encoding="utf-8") as file:
                    print(("" if text[-1:] in "\n" else "\n") + " ".join(entry), file=file)
            elif entry not in lines:
                raise LoginError(
                    f"the host key has changed, to {key.fingerprint}; check which router is on "
                    "the cable, and if it was flashed or replaced, "
                    f"delete the line of {host} from {path}"
                )
            return first_use
    except OSError as error:
        raise LoginError(
            f"cannot pin the host key in {path} ({error.strerror}); "
            "set known_hosts to a file that you can write"
        ) from error
