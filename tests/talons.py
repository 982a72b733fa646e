"""Freshly flashed Talons: dropbear and busybox, with stand-ins for the radio and its programs."""

import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from beamtrack_collector.lab.ring import Frame, Ring
from tests.collector.firmware.images import image_bytes
from tests.ssh_servers import DOWN, DUMP, FIRMWARE, FLAGS, UP, serving

STOCK = image_bytes()
AIR = threading.Lock()
HOSTAPD_CONF = "interface=wlan2\nssid=TALON_AD7200\ncountry_code=DE\n#ignore_broadcast_ssid=0\n"
LINGER = "trap 'rm -f {0}; exit' TERM; while :; do /bin/busybox usleep 50000; done"
DAEMON = f"""
ifconfig wlan2 up
grep -ho 'TALON[0-9_.AD]*' $(echo "$*" | grep -o '/[^ ]*conf') > /tmp/ssid
({LINGER.format("/tmp/ssid")}) </dev/null >/dev/null 2>&1 &
"""
COMMANDS = {
    # A fifth of the time.
    "sleep": "exec /bin/busybox usleep $(($1 * 200000))",
    "ifconfig": f"""
        echo "$*" >> /tmp/ifconfig
        case $* in
            *down) rm -f /tmp/loaded; echo {DOWN.strip()} > /tmp/flags;;
            *) [ -f /tmp/loaded ] || {{ cp /{FIRMWARE} /tmp/next; mv /tmp/next /tmp/loaded; }}
                echo {UP.strip()} > /tmp/flags;;
        esac
        mv /tmp/flags /{FLAGS}
    """,
    "hostapd": DAEMON,
    "wpa_supplicant": DAEMON,
    "iw": "case $3 in info) sed 's/^/ssid /' /tmp/ssid;; *) cat /tmp/peers;; esac",
    "iperf3": f"""
        [ $1 = -s ] && {{ echo $$ > /tmp/serving; {LINGER.format("/tmp/serving")}; }}
        [ -s /tmp/peer-serves ] && touch /tmp/traffic && sleep 2
    """,
    "ping": "[ -s /tmp/peers ]",
}


def flash(server):
    for name, script in COMMANDS.items():
        server.add_command(name, script)
    server.write("etc/hostapd.conf", HOSTAPD_CONF)
    server.write(FIRMWARE, STOCK)
    server.firmware = None
    server.write(FLAGS, DOWN)
    server.write_dump(Ring(defect="unpatched").dump())
    for folder in ("etc/init.d", "etc/rc.d"):
        (server.root / folder).mkdir()


def reboot(server):
    """LEDE empties /tmp, leaves wlan2 down, and runs /etc/rc.d/S* with `boot`."""
    server.stop()
    with AIR:
        shutil.rmtree(server.root / "tmp")
        (server.root / "tmp").mkdir()
        server.write(FLAGS, DOWN)
        server.write_dump(Ring().dump())
        server.firmware = None
    server.start(boot='for script in /etc/rc.d/S*; do "$script" boot; done')


def content(server, path):
    try:
        return (server.root / path).read_bytes()
    except FileNotFoundError:
        return b""


def _play_air(ap, rider, stop):
    rng = random.Random(0)
    while not stop.wait(0.05):
        with AIR:
            _exchange(ap, rider, rng)


def _exchange(ap, rider, rng):
    """A link exists while both use one network name. Only iperf3 makes it sweep."""
    linked = ap.in_sight and content(ap, "tmp/ssid") == content(rider, "tmp/ssid") != b""
    ap.write("tmp/peer-serves", content(rider, "tmp/serving") if linked else b"")
    if (traffic := ap.root / "tmp/traffic").exists():
        traffic.unlink()
        ap.busy_until = time.monotonic() + 1
    for server, peer in ((ap, rider), (rider, ap)):
        server.write("tmp/peers", f"Station {peer.address} (on wlan2)\n" * linked)
        server.write("sys/class/net/wlan2/carrier", f"{linked:d}\n")
        if (loaded := content(server, "tmp/loaded")) != server.firmware:
            server.firmware = loaded
            server.ring = Ring(defect="unpatched" if loaded == STOCK else None)
        for sector in range(8 if linked and time.monotonic() < ap.busy_until else 0):
            snr = rng.randrange(400) / 16
            server.ring.append(Frame(0, peer.address, sector, 7 - sector, int(server is ap), snr))
        server.write(DUMP, server.ring.dump())


@contextmanager
def talon_pair(folder):
    """The access point and the robot's Talon, with site.toml in `folder`."""
    with (
        serving("dropbear", folder / "ap") as ap,
        serving("dropbear", folder / "rider", number=1) as rider,
        ThreadPoolExecutor(1) as pool,
    ):
        flash(ap), flash(rider)
        ap.in_sight, ap.busy_until = True, 0
        (folder / "site.toml").write_text(f"""
            map = "m"
            [routers.ap1]
            address = "127.0.0.1:{ap.port}"
            link_address = "198.51.100.1"
            [routers.talon]
            address = "127.0.0.1:{rider.port}"
            link_address = "198.51.100.2"
            via = "ap1"
            rides_on = "bot"
        """)
        stop = threading.Event()
        air = pool.submit(_play_air, ap, rider, stop)
        try:
            yield ap, rider
        finally:
            stop.set()
        air.result()
