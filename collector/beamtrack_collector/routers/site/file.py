"""The whole site file, and its mistakes in plain words."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.files import require_file
from beamtrack_collector.routers.site.links import joined, with_link_addresses
from beamtrack_collector.routers.site.router import Router
from beamtrack_collector.routers.site.table import Name, Table

MAX_SITE_BYTES = 1 << 20
MAX_ROUTERS = 256


class Site(Table):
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
        return joined(with_link_addresses(routers))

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
