"""All the shell text that `collect` and `doctor` send to a router.

It is written for busybox 1.25 ash: no `sleep`, `date`, `timeout` or `nohup`. Each script is a
loop that waits for a line on standard input, does one bounded job, and prints an end mark. So the
host sets the pace, and the router falls idle when the host goes away.
"""

import re
from ipaddress import IPv4Address
from typing import Literal

TrafficTool = Literal["ping", "iperf3"]

DUMP = "/sys/kernel/debug/ieee80211/phy*/wil6210/sweep_dump"
FIRMWARE = "/lib/firmware/wil6210.fw"
INTERFACE = "wlan2"
END_MARK = re.compile(rb"@end (\d{1,3}) ([\w-]{0,64})\n\Z")
"""Closes each reply with the job's exit status and the kernel's boot id."""
MAX_END_MARK_BYTES = 80


def end_mark(status: int, boot: str) -> bytes:
    return f"@end {status} {boot}\n".encode()


def _loop(job: str) -> str:
    return (
        "read -r boot < /proc/sys/kernel/random/boot_id; "
        f'while read -r line; do {{ {job}; }} </dev/null 2>&1; echo "@end $? $boot"; done'
    )


POLL = _loop(f"cat {DUMP}")
"""Replies with the dump, or with cat's complaint and status 1."""

PROBE = _loop(
    f'for dump in {DUMP}; do [ -e "$dump" ] && echo "dump $dump"; done; '
    f"sha256sum {FIRMWARE} | awk '{{print \"firmware\", $1}}'; "
    f"iw dev {INTERFACE} station dump | awk '/^Station/ {{print \"station\", $2}}'"
)
"""Replies with the lines `dump PATH`, `firmware SHA256` and `station ADDRESS`, where they apply."""

_BURSTS: dict[TrafficTool, str] = {
    "ping": "ping -q -c 1 -W 1 -s 1400 {}",
    "iperf3": "iperf3 -t 5 -i 0 -c {}",
}


def traffic(tool: TrafficTool, station: IPv4Address) -> str:
    """Sends a station a burst for each line. Replies with status 0 if the burst arrived."""
    return _loop(_BURSTS[tool].format(station))


def traffic_target(script: str) -> IPv4Address | None:
    """The station that a script made by `traffic` sends to; None for any other text."""
    octet = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
    if found := re.search(rf" ({octet}(?:\.{octet}){{3}});", script, re.ASCII):
        station = IPv4Address(found[1])
        if any(script == traffic(tool, station) for tool in _BURSTS):
            return station
    return None
