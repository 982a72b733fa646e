"""Reads the things that go wrong in a drive, from text such as `moved:ap1=1.0@120`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NoReturn

from beamtrack_api.errors import BeamtrackError

MAX_SECONDS = 7 * 86400.0
"""The longest drive."""
MAX_FAULTS = 100
UNITS = ("cm", "mm", "deg")
_SECOND = r"\s*(\d+\.?\d*)\s*s?\s*"
_SPAN = re.compile(f"{_SECOND}(?:-{_SECOND})?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_NAME = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True, slots=True)
class Kind:
    strikes: Literal["router", "station"]
    example: str
    value: str = ""
    """What follows the `=`, in words; nothing if there is no value."""
    limits: tuple[float, float] | None = None
    """Of a value that is a number."""
    needs_second: bool = False
    """Whether it is a change that would not show if it came at the start."""
    can_end: bool = True


KINDS = {
    "moved": Kind("router", "ap1=1.0@120", "metres", (0.01, 20)),
    "turned": Kind("router", "ap1=30@120", "degrees", (-360, 360)),
    "replaced": Kind("router", "ap1@120"),
    "silent": Kind("router", "ap1@120-180"),
    "renamed": Kind("router", "ap1=door@120", "a new name of up to 64 letters, digits and . _ -"),
    "swapped": Kind("router", "ap1=ap2@120", "another router"),
    "parked": Kind("station", "robot1@120-360"),
    "carried": Kind("station", "robot1=3@120", "metres", (0.1, 20), True, can_end=False),
    "jump": Kind("station", "robot1=4@120", "metres", (0.01, 1e6), True),
    "restart": Kind("station", "robot1@120", needs_second=True, can_end=False),
    "frozen": Kind("station", "robot1@120-150"),
    "slip": Kind("station", "robot1=1.5@120-150", "a factor on distances", (-100, 100)),
    "unit": Kind("station", "robot1=cm", f"one of {', '.join(UNITS)}"),
}


@dataclass(frozen=True, slots=True)
class Fault:
    text: str
    kind: str
    target: str
    """A station, or a router by the name that it has without faults."""
    value: str
    start: float
    end: float
    """Both are seconds into the drive."""

    def refuse(self, cause: str) -> NoReturn:
        _refuse(self.text, cause)


def read_faults(
    texts: str | Sequence[str], routers: Sequence[str], stations: Sequence[str]
) -> list[Fault]:
    """In the order in which they begin."""
    texts = [texts] if isinstance(texts, str) else texts
    if len(texts) > MAX_FAULTS:
        raise BeamtrackError(f"there are {len(texts)} faults; a drive has at most {MAX_FAULTS}")
    names = set(routers)
    faults = [_read(text, routers, stations) for text in texts]
    for fault in faults:
        if fault.kind == "renamed":
            if fault.value in names:
                fault.refuse(f"{fault.value} is taken; choose a new name, or use swapped")
            names.add(fault.value)
    return sorted(faults, key=lambda fault: fault.start)


def _read(text: str, routers: Sequence[str], stations: Sequence[str]) -> Fault:
    what, timed, when = text.partition("@")
    what, _, value = what.partition("=")
    name, _, target = (part.strip().lower() for part in what.partition(":"))
    if name not in KINDS:
        _refuse(text, f"write KIND:NAME[=VALUE][@FROM[-UNTIL]], with one of {', '.join(KINDS)}")
    kind = KINDS[name]
    example = f"as in {name}:{kind.example}"
    targets = routers if kind.strikes == "router" else stations
    if target not in targets:
        _refuse(text, f"name a {kind.strikes} of this drive ({', '.join(targets)}), {example}")
    value = value.strip() if name == "renamed" else value.strip().lower()
    if not _suits(name, value, [router for router in routers if router != target]):
        limits = " from {:.10g} to {:.10g}".format(*kind.limits) if kind.limits else ""
        _refuse(text, f"{name} takes {kind.value or 'no value'}{limits}, {example}")
    span = _SPAN.fullmatch(when if timed else "0")
    if not span:
        _refuse(text, "after the @, give seconds into the drive, as in @120 or @120-150")
    start, end = float(span[1]), float(span[2] or inf)
    if start > MAX_SECONDS or end <= start:
        _refuse(text, f"it must begin within {MAX_SECONDS:g} s, and end after it begins")
    if kind.needs_second and not start:
        _refuse(text, f"say at which second after the start it happens, {example}")
    if not kind.can_end and span[2]:
        _refuse(text, f"{name} happens once and has no end, {example}")
    return Fault(text, name, target, value, start, end if end <= MAX_SECONDS else inf)


def _suits(name: str, value: str, other_routers: Sequence[str]) -> bool:
    if limits := KINDS[name].limits:
        return bool(_NUMBER.fullmatch(value)) and limits[0] <= float(value) <= limits[1]
    if name == "renamed":
        return bool(_NAME.fullmatch(value))
    choices: dict[str, Sequence[str]] = {"swapped": other_routers, "unit": UNITS}
    return value in choices.get(name, [""])


def _refuse(text: str, cause: str) -> NoReturn:
    raise BeamtrackError(f"the fault {text[:100]!r}: {cause}")
