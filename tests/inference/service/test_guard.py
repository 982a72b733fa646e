import socket
import time

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from beamtrack import BeamtrackError, Client
from beamtrack_collector.stream import Publisher
from beamtrack_collector.stream.keys import make_keys, read_token
from tests.services import ANY_PORT, PATIENCE, serving, sweeps_until

PRIVATE = ["/v1/stations", "/v1/stations/robot1/position", "/metrics", "/dashboard/state"]


@pytest.fixture(scope="module")
def on_loopback(knn_file):
    with serving(knn_file) as served:
        yield served


@pytest.fixture(scope="module")
def with_token(knn_file, tmp_path_factory):
    make_keys(keys := tmp_path_factory.mktemp("keys"))
    with serving(knn_file, keys=keys) as served:
        served.feed(sweeps_until(time.time()))
        yield served, read_token(keys)


def test_the_default_is_loopback(on_loopback):
    assert on_loopback.service.listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:80", "[::1]"])
def test_this_machines_own_names_are_admitted(on_loopback, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert on_loopback.http.get("/v1/stations", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("Host", "site.example"),
        ("Host", "localhost.example:80"),
        ("Host", "127.0.0.1.example"),
        ("Host", "localhost:80@site.example"),
        ("Origin", "http://site.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
    ],
)
def test_a_foreign_host_or_origin_is_refused(on_loopback, header, value):
    for method, path in (("GET", "/v1/stations"), ("GET", "/"), ("POST", "/v1/stations/a/reset")):
        answer = on_loopback.http.request(method, path, headers={header: value})
        assert (answer.status_code, answer.json()["detail"].split(":")[0]) == (403, header)


def test_a_websocket_is_guarded_as_well(on_loopback, with_token):
    for served, origin in ((on_loopback, "http://site.example"), (with_token[0], None)):
        with (
            pytest.raises(InvalidStatus, match="403"),
            connect(f"ws{served.url[4:]}/v1/stream", origin=origin, proxy=None),
        ):
            pass


@pytest.mark.parametrize("path", PRIVATE)
def test_with_keys_all_that_names_a_station_needs_the_token(with_token, path):
    served, token = with_token
    for wrong in ({}, {"Authorization": f"Bearer {token[:-1]}"}, {"Authorization": token}):
        assert served.http.get(path, headers=wrong).status_code == 401
    headers = {"Authorization": f"Bearer {token}", "Host": "positions.example"}
    assert "robot1" in served.http.get(path, headers=headers).text


@pytest.mark.parametrize("path", ["/", "/healthz", "/readyz", "/docs", "/pages/dashboard.js"])
def test_probes_and_empty_pages_need_no_token(with_token, path):
    answer = with_token[0].http.get(path)
    assert answer.status_code == 200
    assert "robot1" not in answer.text


def test_the_client_sends_the_token(with_token):
    served, token = with_token
    with Client(served.url, token=f"{token}\n", timeout=PATIENCE) as client:
        assert next(client.subscribe()).station == "robot1"
    with (
        Client(served.url, timeout=PATIENCE) as client,
        pytest.raises(BeamtrackError, match="token"),
    ):
        next(client.subscribe())


def test_serve_refuses_another_address_without_keys_before_it_reads_anything(beamtrack, tmp_path):
    done = beamtrack("serve", tmp_path / "absent.model", "--host", "0.0.0.0", fails=True)
    assert "beamtrack keys" in done.stderr


def test_a_taken_port_is_refused_in_one_line(beamtrack, knn_file):
    with socket.create_server(("127.0.0.1", 0)) as taken, Publisher(ANY_PORT, "live") as publisher:
        options = ("--port", taken.getsockname()[1], "--stream", publisher.address)
        (line,) = beamtrack("serve", knn_file, *options, fails=True).stderr.splitlines()
    assert "in use" in line
