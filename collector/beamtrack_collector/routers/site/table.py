"""What the tables of a site file share: names, paths, and advice on a mistyped key."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationInfo,
)

TOP_KEYS = ("map", "simulated", "poll_rate", "routers", "stations")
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


class Table(BaseModel):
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
        if key in TOP_KEYS:
            return "move it to the top of the file, above the first [table]"
        if close := get_close_matches(_SYNONYMS.get(key, key), cls.model_fields, 1):
            return f"did you mean `{close[0]}`?"
        return f"the keys here are {', '.join(cls.model_fields)}"
