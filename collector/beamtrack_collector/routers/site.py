"""The site file: which routers to read, how to log in, and which stations to record."""

import os
import re
import tomllib
from contextlib import suppress
from difflib import get_close_matches
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.routers.scripts import TrafficTool

MAX_SITE_BYTES = 1 << 20
MAX_ROUTERS = 256
MAX_STATIONS = 8
"""As many as a Talon lets associate."""
FIRST_LINK_ADDRESS = IPv4Address("192.168.100.1")
"""In the network that lede-ad7200's instructions give the 60 GHz link."""

_SYNONYMS = {
    **dict.fromkeys(["host", "hostname", "ip"], "address"),
    **dict.fromkeys(["username", "login"], "user"),
    **dict.fromkeys(["identity", "identity_file", "key_file", "ssh_key"], "key"),
    **dict.fromkeys(["jump", "jump_host", "proxy_jump", "proxyjump"], "via"),
    **dict.fromkeys(["station", "robot", "on"], "rides_on"),
}


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w .:-]{0,63}", text):
        raise ValueError(f"{text!r} is not a name; use up to 64 letters, digits and . : _ -")
    return text


def _beside_site(path: Path, info: ValidationInfo) -> Path:
    site: Path = (info.context or {}).get("site", Path())
    return site.parent / os.path.expanduser(path)  # noqa: PTH111 (Path's raises on "~nobody")


Name = Annotated[str, AfterValidator(_name)]
File = Annotated[Path, AfterValidator(_beside_site)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @classmethod
    def _known_keys(cls, table: dict[str, Any]) -> dict[str, Any]:
        """The table with its keys spelt as the fields are. An unknown key is refused."""
        known: dict[str, Any] = {}
        for typed, value in table.items():
            key = typed.lower().replace("-", "_")
            if key == "password":
                raise ValueError("`password` would be shared; use password_file or password_env")
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {typed!r}; {cls._advice(key)}")
            if key in known:
                raise ValueError(f"`{key}` is given twice")
            known[key] = value
        return known

    @classmethod
    def _advice(cls, key: str) -> str:
        if key in Site.model_fields:
            return "move it to the top of the file, above the first [table]"
        if close := get_close_matches(_SYNONYMS.get(key, key), cls.model_fields, 1):
            return f"did you mean `{close[0]}`?"
        return f"the keys here are {', '.join(cls.model_fields)}"


class Router(_Table):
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


class Site(_Table):
    map: str = Field(min_length=1, max_length=256)
    """Names the map that poses will refer to: running SLAM again makes another."""
    simulated: bool = False
    poll_rate: float = Field(20.0, ge=5, le=200)
    """Reads a second. Slower reads could not date a sweep well enough to label it."""
    routers: list[Router] = Field(min_length=1, max_length=MAX_ROUTERS)
    stations: dict[str, Name] | None = None
    """Names by lower-case MAC address. With None and no riding router, all are recorded."""

    @property
    def origin(self) -> Literal["live", "simulated"]:
        return "simulated" if self.simulated else "live"

    def chosen(self, names: list[str]) -> list[Router]:
        """The routers to change: those named or, without names, all."""
        if self.simulated:
            raise BeamtrackError("the site's routers are virtual, and cannot be changed")
        routers = {router.name: router for router in self.routers}
        if unknown := [name for name in names if name not in routers]:
            raise BeamtrackError(
                f"the site has no router {unknown[0]!r}; choose from {', '.join(routers)}"
            )
        return [routers[name] for name in dict.fromkeys(names or routers)]

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, table: Any) -> Any:
        table = cls._known_keys(table)
        if isinstance(routers := table.get("routers"), dict):
            table["routers"] = [
                {"name": name, **router} if isinstance(router, dict) else router
                for name, router in routers.items()
            ]
        return table

    @field_validator("routers")
    @classmethod
    def _distinct(cls, routers: list[Router]) -> list[Router]:
        for values in ([r.name for r in routers], [f"{r.address}:{r.port}" for r in routers]):
            if twice := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"two routers are {twice[0]}; list each router once")
        carriers = [router.rides_on for router in routers if router.rides_on]
        if twice := [station for station in carriers if carriers.count(station) > 1]:
            raise ValueError(f"two routers ride on {twice[0]}; give each a station of its own")
        return _joined(_with_link_addresses(routers))

    @field_validator("stations", mode="before")
    @classmethod
    def _by_address(cls, stations: Any) -> Any:
        if not stations or not isinstance(stations, dict):
            raise ValueError('list "MAC ADDRESS" = "name" under [stations], or leave the table out')
        names: dict[str, Any] = {}
        for left, right in stations.items():
            address, name = (_mac(left), right) if _mac(left) else (_mac(str(right)), left)
            if not address:
                raise ValueError(f"{left!r} is not a MAC address such as 02:00:00:00:00:01")
            if address in names or name in names.values():
                raise ValueError(f"{left!r} repeats an address or a name; list each station once")
            names[address] = name
        return names


def _with_link_addresses(routers: list[Router]) -> list[Router]:
    """Each has the address that the file gives or implies, or else the lowest that is free."""
    given = {r.name: r.link_address for r in routers if r.link_address}
    for router in routers:
        if router.via:
            with suppress(ValueError):
                given.setdefault(router.name, IPv4Address(router.address))
    stations = {address for router in routers for address in router.traffic}
    for router in routers:
        taken = {*given.values(), *(() if router.rides_on else stations)}
        free = (FIRST_LINK_ADDRESS + step for step in count())
        given.setdefault(router.name, next(address for address in free if address not in taken))
    return [router.model_copy(update={"link_address": given[router.name]}) for router in routers]


def _joined(routers: list[Router]) -> list[Router]:
    """Give each riding router its access point, which sends it traffic unless told otherwise."""
    points = {router.name: router for router in routers if not router.rides_on}
    if not points:
        raise ValueError("every router has `rides_on`; list their access point too")
    joins: dict[str, str] = {}
    for rider in (router for router in routers if router.rides_on):
        senders = [name for name, point in points.items() if rider.link_address in point.traffic]
        joins[rider.name] = rider.via or [*senders, *points][0]
        if joins[rider.name] not in points:
            raise ValueError(f"{rider.name}: `via` must name an access point: {', '.join(points)}")
    for name, point in points.items():
        riders = [router.link_address for router in routers if joins.get(router.name) == name]
        if len(riders) > MAX_STATIONS:
            raise ValueError(f"{name} takes {MAX_STATIONS} stations, not {len(riders)}")
        if "traffic" not in point.model_fields_set:
            points[name] = point.model_copy(update={"traffic": riders})
    for router in routers:
        router._access_point = points.get(joins.get(router.name, ""))
    return [points.get(router.name, router) for router in routers]


def _mac(text: str) -> str | None:
    digits = re.sub(r"[:.\s-]", "", text).lower()
    return bytes.fromhex(digits).hex(":") if re.fullmatch(r"[0-9a-f]{12}", digits) else None


def load_site(path: Path) -> Site:
    """Read a site file. Paths in it are relative to it."""
    require_file(path, "a site file")
    if path.stat().st_size > MAX_SITE_BYTES:
        raise BeamtrackError(f"{path}: is over {MAX_SITE_BYTES >> 20} MB, so not a site file")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (UnicodeDecodeError, RecursionError) as error:
        raise BeamtrackError(f"{path}: is not a site file, which is TOML in UTF-8") from error
    except ValueError as error:
        raise BeamtrackError(
            f"{path}: is not valid TOML: {error}; names and addresses need straight quotes"
        ) from error
    try:
        return Site.model_validate(table, context={"site": path})
    except ValidationError as error:
        # Not chained: pydantic's own text repeats the input, which may hold a password.
        raise BeamtrackError(f"{path}: {_explain(error, table)}") from None


def _explain(error: ValidationError, table: dict[str, Any]) -> str:
    first = error.errors()[0]
    place = [str(part) for part in first["loc"]]
    routers = next((value for key, value in table.items() if key.lower() == "routers"), None)
    if place[:1] == ["routers"] and len(place) > 1:
        number = int(place[1])
        place[1] = list(routers)[number] if isinstance(routers, dict) else str(number + 1)
    key = ".".join(part if part.isprintable() else repr(part) for part in place)
    if first["type"] == "missing":
        return f"`{key}` is missing"
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{key}: {cause}" if key else cause
