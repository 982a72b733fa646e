"""One [routers.NAME] table."""

import os
import re
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.routers.scripts import TrafficTool
from beamtrack_collector.routers.site.table import File, Name, Table

MAX_STATIONS = 8
"""As many as a Talon lets associate."""


class Router(Table):
    """One router. With neither a key nor a password, it logs in as on a fresh Talon."""

    name: Name
    address: str
    port: int = Field(22, ge=1, le=65535)
    user: str = Field("root", min_length=1)
    key: File | None = None
    password_file: File | None = None
    password_env: str | None = None
    traffic: list[IPv4Address] = Field([], max_length=MAX_STATIONS)
    traffic_tool: Annotated[
        TrafficTool | Literal["auto"], BeforeValidator(lambda tool: str(tool).lower())
    ] = "auto"
    rides_on: Name | None = None
    """The station that carries this router. Without it, the router is an access point."""
    via: Name | None = None
    """The access point through which a riding router is reached."""
    link_address: IPv4Address | None = None
    """Of the 60 GHz interface. `Site` fills it in."""
    known_hosts: File
    timeout: float = Field(3.0, ge=0.1, le=600)
    """Seconds without a reply that make a stall."""
    _access_point: "Router | None" = PrivateAttr(None)
    _cabled_at: tuple[str, int] | None = PrivateAttr(None)

    @property
    def access_point(self) -> "Router | None":
        """The router that a riding one joins."""
        return self._access_point

    @property
    def jump_host(self) -> "Router | None":
        return self._access_point if self.via and not self._cabled_at else None

    @property
    def endpoint(self) -> tuple[str, int]:
        """Where to log in. The host key is pinned under `address` wherever that is."""
        return self._cabled_at or (self.address, self.port)

    def cabled_at(self, address: str) -> Self:
        """The same router, while it is on a cable at another address."""
        parts, copy = _split_address({"address": address, "user": self.user}), self.model_copy()
        copy._cabled_at = (parts["address"], int(parts.get("port", 22)))
        return copy

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            raise ValueError('must be a table: [routers.NAME], then address = "..."')
        table = cls._known_keys(table)
        if site := (info.context or {}).get("site"):
            table.setdefault("known_hosts", f"{site.stem}.known_hosts")
        if isinstance(table.get("traffic"), str):
            table["traffic"] = table["traffic"].replace(",", " ").split()
        if not all(isinstance(to, str | IPv4Address) for to in _as_list(table.get("traffic", []))):
            raise ValueError("`traffic` lists the stations' IP addresses, each in quotes")
        if not isinstance(table.get("link_address", ""), str | IPv4Address):
            raise ValueError("`link_address` is an IP address in quotes")
        return table | _split_address(table) if "address" in table else table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.via and not self.rides_on:
            raise ValueError("`via` is for the router on a robot; name that robot with `rides_on`")
        if self.password_file and self.password_env:
            raise ValueError("give password_file or password_env, not both")
        return self

    def password(self) -> str | None:
        """The login's password or, with `key`, its passphrase. It is never kept."""
        if self.password_file:
            require_file(self.password_file, "a password file")
            return self.password_file.read_text("utf-8-sig", "replace").rstrip("\n")
        if self.password_env and self.password_env not in os.environ:
            raise BeamtrackError("the variable that password_env names is not set; export it")
        return os.environ[self.password_env] if self.password_env else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _split_address(table: dict[str, Any]) -> dict[str, Any]:
    """An address as ssh takes it, `root@host:22`, under the keys address, user and port."""
    form = (
        r"(?:ssh://)?(?:(?P<user>[\w.-]+)@)?"
        r"(?:(?P<host>[\w.-]+)|\[(?P<ipv6>[\w:.%]+)\])(?::(?P<port>\d{1,5}))?/?"
    )
    found = re.fullmatch(form, str(table["address"]).strip(), re.ASCII | re.IGNORECASE)
    if not found:
        raise ValueError("`address` must be a host name, an IPv4 address or an [IPv6] address")
    # The resolver would read "192.168.1" as 192.168.0.1, and 010 as 8.
    if re.fullmatch(r"[\d.]+", found["host"] or ""):
        try:
            IPv4Address(found["host"])
        except ValueError as error:
            raise ValueError(f"`address` is not an IPv4 address: {error}") from error
    parts = {"user": found["user"], "port": found["port"]}
    for key, value in parts.items():
        if value and str(table.get(key, value)) != value:
            raise ValueError(f"`address` and `{key}` disagree; give the {key} once")
    address = (found["host"] or found["ipv6"]).lower()
    return {"address": address} | {key: value for key, value in parts.items() if value}
