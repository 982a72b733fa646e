"""The service that keeps a router's 60 GHz link up, and the shell text that installs it.

All of it is for busybox 1.25 ash. The service adds two files and edits none. It leaves LEDE's own
network configuration alone, in which the 60 GHz radio is disabled.
"""

from ipaddress import IPv4Network

from beamtrack_collector.routers.scripts import DEVICE, INTERFACE, IS_UP, SERVICE, STARTING
from beamtrack_collector.routers.site import Router

AT_BOOT = "/etc/rc.d/S99beamtrack"
"""LEDE runs each of these with the argument `boot`, long after it has loaded the driver."""
HOSTAPD_TEMPLATE = "/etc/hostapd.conf"
"""The image's own, which sets the channel, the country and the beacon interval."""
CONFIG = f"/tmp/beamtrack-{INTERFACE}.conf"
LOG = "/tmp/beamtrack.log"
PID = "/tmp/beamtrack.pid"
NAME_MARK = "# Router: "
START_SECONDS = 30


def link_network(router: Router) -> IPv4Network:
    return IPv4Network(f"{router.link_address}/24", strict=False)


def network_name(router: Router) -> str:
    """Each access point has its own, so that a station never joins the wrong one."""
    return f"TALON_{(router.access_point or router).link_address}"


def programs(router: Router) -> list[str]:
    return ["wpa_supplicant", "iperf3"] if router.rides_on else ["hostapd"]


def _access_point(name: str) -> str:
    return f"""
start_daemon() {{
    sed 's/^ssid=.*/ssid={name}/' {HOSTAPD_TEMPLATE} > {CONFIG} && hostapd -B {CONFIG} || return
    # hostapd may first wait 5 s for the country's channels. The beacon's start resets the chip.
    for second in 1 2 3 4 5 6 7 8; do
        iw dev {INTERFACE} info | grep -q ssid && break
        sleep 1
    done
}}
serve() {{ :; }}
"""


def _station(name: str, address: str) -> str:
    return f"""
start_daemon() {{
    printf 'network={{\\nssid="{name}"\\nkey_mgmt=NONE\\n}}\\n' > {CONFIG} &&
    wpa_supplicant -Dnl80211 -i{INTERFACE} -c{CONFIG} -B
}}
serve() {{
    # iperf3 serves one client, and would wait for ever for one that was lost with the link.
    was=$linked
    read -r linked < {DEVICE}/carrier
    [ "$was" = 1 ] && [ "$linked" != 1 ] && end $server
    alive $server || {{ iperf3 -s -B {address} & server=$!; }}
}}
"""


def service(router: Router) -> str:
    name, address = network_name(router), str(router.link_address)
    return f"""#!/bin/sh
# Keeps the 60 GHz link up. `beamtrack setup` wrote this, and `--undo` removes it.
{NAME_MARK}{router.name}
PATH=/usr/sbin:/usr/bin:/sbin:/bin
{_station(name, address) if router.rides_on else _access_point(name)}
alive() {{ [ $# -gt 0 ] && kill -0 "$@" 2>/dev/null; }}
matching() {{
    pattern=$1
    shift
    for pid; do tr '\\0' ' ' < /proc/$pid/cmdline | grep -qE "$pattern" && echo $pid; done
}} 2>/dev/null
# Also those started by hand, but never those of the other radios.
daemons() {{ matching '{INTERFACE}|{HOSTAPD_TEMPLATE}' $(pidof hostapd wpa_supplicant); }}
keeper() {{ matching 'beamtrack keep' $(cat {PID} 2>/dev/null); }}
is_up() {{ {IS_UP}; }}
end() {{
    kill "$@" 2>/dev/null
    for pid; do
        for second in 1 2 3 4 5; do alive $pid || break; sleep 1; done
        alive $pid && kill -9 $pid
    done
}}

bring_up() {{
    touch {STARTING}
    end $(daemons)
    # Going down and up again is what loads the firmware file.
    ifconfig {INTERFACE} down
    start_daemon && ifconfig {INTERFACE} {address} netmask {link_network(router).netmask} up
    failed=$?
    daemon=$(daemons)
    [ $failed = 0 ] || ifconfig {INTERFACE} down
    rm -f {STARTING}
    return $failed
}}
keep() {{
    while :; do
        {{ alive $daemon && is_up; }} || bring_up > {LOG} 2>&1 || sleep 5
        serve
        sleep 1
    done
}}
start() {{
    [ -n "$(keeper)" ] && return
    touch {STARTING}
    {SERVICE} keep </dev/null >/dev/null 2>&1 &
    echo $! > {PID}
}}
stop() {{
    end $(keeper) $(daemons) $(matching ' -s -B ' $(pidof iperf3))
    ifconfig {INTERFACE} down
    rm -f {PID} {STARTING} {CONFIG}
}}

case $1 in
    boot | start) start ;;
    stop) stop ;;
    restart) stop; start ;;
    status) [ -n "$(keeper)" ] && [ -n "$(daemons)" ] && is_up ;;
    keep) keep ;;
    *) echo "usage: $0 start | stop | restart | status"; exit 1 ;;
esac
"""


def state(router: Router) -> str:
    """Prints a key and a value on each line."""
    return f"""
set -- $SSH_CONNECTION
echo "client $1"
echo "server $3"
ip route get "${{1%\\%*}}" |
    awk '{{for (i = 1; i < NF; i++) if ($i == "dev") print "device", $(i + 1)}}'
[ -e {DEVICE}/brport ] && echo bridged yes
for program in {" ".join(programs(router))}; do
    type $program >/dev/null || echo "missing $program"
done
[ -f {HOSTAPD_TEMPLATE} ] || echo "missing {HOSTAPD_TEMPLATE}"
[ -f {SERVICE} ] || exit 0
sha256sum {SERVICE} | awk '{{print "service", $1}}'
sed -n 's/^{NAME_MARK}/name /p' {SERVICE}
[ -e {AT_BOOT} ] && {SERVICE} status && echo running yes
exit 0
"""


def install(sha256: str) -> str:
    """Reads the service from standard input, starts it, and waits for the radio."""
    part = f"{SERVICE}.part"
    return f"""
trap '' HUP PIPE
cat > {part} && [ "$(sha256sum {part} | awk '{{print $1}}')" = {sha256} ] && chmod 755 {part} || {{
    rm -f {part}
    echo "cannot write {SERVICE}, so nothing was changed; free some flash"
    exit 1
}}
mv {part} {SERVICE} && ln -sf {SERVICE} {AT_BOOT} && sync && {SERVICE} restart || exit
left={START_SECONDS}
while [ -e {STARTING} ] && [ $left -gt 0 ]; do sleep 1; left=$((left - 1)); done
{SERVICE} status && exit
echo "{INTERFACE} did not come up ($(tail -n 1 {LOG})); the router keeps trying, and logs to {LOG}"
exit 1
"""


UNDO = f"""
trap '' HUP PIPE
{SERVICE} stop
ifconfig {INTERFACE} 0.0.0.0 down
rm -f {AT_BOOT} {SERVICE} {LOG} && sync
"""
