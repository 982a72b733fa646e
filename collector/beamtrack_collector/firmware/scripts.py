"""The shell text that changes a router's firmware file, for busybox 1.25 ash.

The file is only ever replaced by a rename, so it is whole at every moment. A new image is on trial
while its token is in TRIAL. The host removes the token to keep the image, and the timer on the
router removes it to roll back: only one of them can succeed.
"""

from beamtrack_collector.routers.scripts import FIRMWARE, INTERFACE, SERVICE

ORIGINAL = f"{FIRMWARE}.original"
PREVIOUS = f"{FIRMWARE}.previous"
PART = f"{FIRMWARE}.part"
TRIAL = "/tmp/beamtrack-trial"
"""A folder in RAM, so a reboot clears it. Making it takes the lock on the firmware file."""
AT_BOOT = "/etc/uci-defaults/beamtrack-roll-back"
"""LEDE runs this once, before the network starts. It ends a trial that a reboot cut short."""

_COMMON = f"""
trap '' HUP PIPE
fail() {{ echo "$1"; exit 1; }}
digest() {{ sha256sum "$1" | awk '{{print $1}}'; }}
copy() {{ cp "$1" {PART} && [ "$(digest {PART})" = "$(digest "$1")" ] && sync; }}
restart() {{
    # The service also starts hostapd anew, which may overlook a short outage and not resume.
    # The pause lets a reply get out, in case this login runs over the link.
    if [ -x {SERVICE} ]; then sleep 1; {SERVICE} restart; return; fi
    ifconfig {INTERFACE} down
    ifconfig {INTERFACE} up
}}
lock() {{
    mkdir {TRIAL} 2>/dev/null || fail "another image is on trial; try again once that has ended"
}}
no_room() {{
    rm -rf {PART} {PREVIOUS} {AT_BOOT} {TRIAL}
    fail "cannot write beside {FIRMWARE}, so nothing was changed; free 2 MB of flash"
}}
"""

STATE = f"""{_COMMON}
[ -d {TRIAL} ] && echo trial
[ -e {TRIAL}/restarted ] && echo restarted
[ -f {PREVIOUS} ] && echo unproven
digest {FIRMWARE}
"""
"""Prints those of `trial`, `restarted` and `unproven` that apply, and the sha256."""

RESTORE = f"""{_COMMON}
[ -f {ORIGINAL} ] || fail "there is no {ORIGINAL}: beamtrack has installed nothing here"
lock
copy {ORIGINAL} 2>/dev/null && mv {PART} {FIRMWARE} || no_room
rm -f {PREVIOUS} {AT_BOOT}
sync
restart >/dev/null 2>&1
status=$?
rmdir {TRIAL}
[ $status = 0 ] || fail "the original is back, but {INTERFACE} did not come up; reboot the router"
"""


def install(sha256: str, token: str, seconds: int) -> str:
    """Reads an image from standard input, and starts its trial. The trial outlives the login."""
    upload = f"/tmp/beamtrack-{token}.fw"
    return f"""{_COMMON}
trap 'rm -f {upload}' EXIT
cat > {upload}
[ "$(digest {upload})" = {sha256} ] || fail "the copy did not arrive whole, so nothing was changed"
lock
{{
    {{ [ -f {ORIGINAL} ] || {{ copy {FIRMWARE} && mv {PART} {ORIGINAL}; }}; }} &&
    {{ [ -f {PREVIOUS} ] || {{ copy {FIRMWARE} && mv {PART} {PREVIOUS}; }}; }} &&
    mkdir -p {AT_BOOT.rpartition("/")[0]} &&
    echo 'mv {PREVIOUS} {FIRMWARE}; exit 0' > {AT_BOOT} &&
    copy {upload} && touch {TRIAL}/{token}
}} 2>/dev/null || no_room
(
    mv {PART} {FIRMWARE}
    sync
    {{ restart; touch {TRIAL}/restarted; }} &
    left={seconds}
    while [ $left -gt 0 ] && [ -e {TRIAL}/{token} ]; do sleep 1; left=$((left - 1)); done
    if rm {TRIAL}/{token}; then mv {PREVIOUS} {FIRMWARE}; sync; restart; fi
    rm -f {PREVIOUS} {AT_BOOT}
    sync
    rm -r {TRIAL}
) </dev/null >/dev/null 2>&1 &
"""


def keep(token: str) -> str:
    return f"rm {TRIAL}/{token}"
