import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.routers.site import load_site

ROUTER = 'map = "m"\n[routers.ap1]\naddress = "talon.example"\n'
CLEAN = ROUTER + 'port = 2222\ntraffic = ["192.0.2.9"]\n[stations]\n"02:00:00:00:00:0a" = "bot"\n'
RIDER = '[routers.talon]\naddress = "192.0.2.7"\nrides_on = "bot"\n'


def load(folder, text):
    (folder / "lab.toml").write_bytes(text.encode())
    return load_site(folder / "lab.toml")


def test_the_example_loads():
    site = load_site(Path(__file__).parents[3] / "deploy/site.toml")
    assert (site.origin, site.routers[1].rides_on) == ("live", "turtlebot")


def test_defaults_and_paths_beside_the_file(tmp_path):
    site = load(tmp_path, ROUTER + 'key = "keys/id"')
    (router,) = site.routers
    assert (router.user, router.port, site.stations) == ("root", 22, None)
    assert (router.key, router.known_hosts) == (tmp_path / "keys/id", tmp_path / "lab.known_hosts")


@pytest.mark.parametrize(
    ("ap1", "ap2", "talon", "joins", "address", "traffic"),
    [
        ("", "", "", "ap1", "192.168.100.3", [1, 0]),
        ("", "", 'via = "ap2"', "ap2", "192.0.2.7", [0, 1]),
        ("", 'traffic = "192.0.2.8"', 'link_address = "192.0.2.8"', "ap2", "192.0.2.8", [0, 1]),
        ('traffic = "192.168.100.2"', "", "", "ap1", "192.168.100.2", [1, 0]),
        ("traffic = []", "", "", "ap1", "192.168.100.3", [0, 0]),
    ],
)
def test_a_riding_router_gets_an_access_point_an_address_and_traffic(
    tmp_path, ap1, ap2, talon, joins, address, traffic
):
    text = f'{ROUTER}{ap1}\n[routers.ap2]\naddress = "other.example"\n{ap2}\n{RIDER}{talon}'
    *points, rider = load(tmp_path, text).routers
    assert (rider.access_point.name, str(rider.link_address)) == (joins, address)
    assert [point.traffic for point in points] == [[rider.link_address] * n for n in traffic]
    assert len({router.link_address for router in (*points, rider)}) == 3


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n\r\n"),
        ("map", "\ufeffMap"),
        ("[routers.ap1]", '[[Routers]]\nname = "ap1"'),
        ('"talon.example"\nport = 2222', '" ssh://root@Talon.example:2222 "'),
        ("2222", '"2222"'),
        ('["192.0.2.9"]', '"192.0.2.9"\nTraffic-Tool = "AUTO"'),
        ("02:00:00:00:00:0a", "02-00-00-00-00-0A"),
        ('"02:00:00:00:00:0a" = "bot"', 'bot = "0200.0000.000a"'),
    ],
)
def test_other_spellings_give_the_same_site(tmp_path, clean, typed):
    assert load(tmp_path, CLEAN.replace(clean, typed)) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ('map = "m"', "`routers` is missing"),
        (ROUTER.replace('map = "m"', ""), "`map` is missing"),
        (ROUTER.replace("address", "adress"), "routers.ap1: unknown key 'adress'; did you mean"),
        (ROUTER.replace("address", "host"), "did you mean `address`"),
        (ROUTER.replace("routers", "router"), "did you mean `routers`"),
        (ROUTER.replace('"talon.example"', "192.0.2.1"), "line 3"),
        (ROUTER.replace("talon.example", "192.0.2"), "routers.ap1: `address`"),
        (ROUTER.replace("talon.example", "192.0.2.1/24"), "routers.ap1: `address`"),
        (ROUTER.replace("ap1", '"a\\u001b[2J"'), "is not a name"),
        (ROUTER.replace(".ap1", ""), "[routers.NAME]"),
        (ROUTER + "simulated = true", "top of the file"),
        (ROUTER + "port = 70000", "routers.ap1.port: must be less"),
        (ROUTER + 'password = "hunter2"', "password_file or password_env"),
        (ROUTER + 'traffic = ["bot; reboot"]', "routers.ap1.traffic"),
        (ROUTER + "traffic = true", "`traffic` lists"),
        (ROUTER + '[routers.ap2]\naddress = "talon.example"', "two routers are talon.example:22"),
        (ROUTER + 'rides_on = "bot"', "list their access point too"),
        (ROUTER + 'via = "ap1"', "name that robot with `rides_on`"),
        (ROUTER + "link_address = 2", "an IP address in quotes"),
        (ROUTER + RIDER + 'via = "talon"', "`via` must name an access point: ap1"),
        (ROUTER + RIDER + 'jump = "ap1"', "did you mean `via`"),
        (ROUTER + RIDER + RIDER.replace("talon", "b").replace(".7", ".8"), "two routers ride on"),
        (ROUTER + "[stations]", "leave the table out"),
        (ROUTER + '[stations]\n"02:00" = "bot"', "not a MAC address"),
        (CLEAN + '"02:00:00:00:00:0b" = "bot"', "repeats"),
        ("poll_rate = 1\n" + ROUTER, "poll_rate: must be greater"),
        ("a = " + "[" * 5000, "not a site file"),
    ],
)
def test_a_mistake_is_named_on_one_line(tmp_path, text, message):
    with pytest.raises(BeamtrackError, match=r"lab\.toml: .*" + re.escape(message)) as refusal:
        load(tmp_path, text)
    assert str(refusal.value).isprintable()
    assert "hunter2" not in str(refusal.value)


@given(
    st.sampled_from(re.findall(r"= (.*)", CLEAN)),
    st.sampled_from(["1", "nan", "true", "[]", "[[1]]", "{}", "{a = 1}", '""', "1979-05-27"]),
)
def test_a_value_of_any_type_loads_or_is_refused(tmp_path_factory, old, new):
    with suppress(BeamtrackError):
        assert load(tmp_path_factory.mktemp("site"), CLEAN.replace(old, new)).routers[0].address
