"""All the shell text that `collect` and `doctor` send to a router.

It is written for busybox 1.25 ash, which has no `timeout` and sleeps only whole seconds. Each
script is a loop that waits for a line on standard input, does one bounded job, and prints an end
mark. So the host sets the pace, and the router falls idle when the host goes away.
"""

import re
from ipaddress import IPv4Address
from typing import Literal

TrafficTool = Literal["ping", "iperf3"]

DUMP = "/sys/kernel/debug/ieee80211/phy*/wil6210/sweep_dump"
FIRMWARE = "/lib/firmware/wil6210.fw"
INTERFACE = "wlan2"
DEVICE = f"/sys/class/net/{INTERFACE}"
SERVICE = "/etc/init.d/beamtrack"
"""What `setup` installs to keep the link up."""
STARTING = "/tmp/beamtrack-starting"
"""Exists while that service starts the radio, which resets the chip more than once."""
IS_UP = f"read -r flags < {DEVICE}/flags && [ $((flags & 1)) = 1 ] && [ ! -e {STARTING} ]"
"""Otherwise no firmware runs, but the driver would print the chip's memory all the same."""
DOWN = f"{INTERFACE} is down"
IPERF_SECONDS = 2
IPERF_LIMIT_SECONDS = 5
"""When the link drops, iperf3 waits for as long as TCP does, which is minutes."""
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


POLL = _loop(f"if {IS_UP}; then cat {DUMP}; else echo {DOWN}; false; fi")
"""Replies with the dump, or with a complaint and status 1."""

_MODULE = "/lib/modules/*/wil6210.ko"
PROBE = _loop(
    f'for dump in {DUMP}; do [ -e "$dump" ] && echo "dump $dump"; done; '
    # The drivers differ in the words that their rows are printed with.
    f"grep -qs qdB {_MODULE} && ! grep -qs cdown {_MODULE} && echo driver v4; "
    "grep -qs '^root::' /etc/shadow /etc/passwd && echo password none; "
    f"{IS_UP} && echo interface up; "
    f'read -r address < {DEVICE}/address && echo "address $address"; '
    f"sha256sum {FIRMWARE} | awk '{{print \"firmware\", $1}}'; "
    f"iw dev {INTERFACE} station dump | awk '/^Station/ {{print \"peer\", $2}}'"
)
"""Replies with a key and a value on each line, for `read_probe`."""

_BURSTS: dict[TrafficTool, str] = {
    "ping": "ping -q -c 1 -W 1 -s 1400 {}",
    "iperf3": (
        f"iperf3 -c {{}} -t {IPERF_SECONDS} -i 0 & client=$!; "
        f"(trap 'kill $!; exit' TERM; sleep {IPERF_LIMIT_SECONDS} & wait; kill -9 $client) "
        ">/dev/null 2>&1 & timer=$!; "
        "wait $client; status=$?; kill $timer; wait $timer; (exit $status)"
    ),
}


def traffic(tool: TrafficTool, station: IPv4Address) -> str:
    """Sends a station a burst for each line. Replies with status 0 if the burst arrived."""
    return _loop(_BURSTS[tool].format(station))


def traffic_target(script: str) -> IPv4Address | None:
    """The station that a script made by `traffic` sends to; None for any other text."""
    octet = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
    if found := re.search(rf" ({octet}(?:\.{octet}){{3}})[; ]", script, re.ASCII):
        station = IPv4Address(found[1])
        if any(script == traffic(tool, station) for tool in _BURSTS):
            return station
    return None
