import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from beamtrack_inference.core.model import load_model
from beamtrack_inference.running.tracks import track
from beamtrack_inference.service import push
from beamtrack_inference.service.bodies import MAX_SWEEPS
from beamtrack_inference.service.guard import MAX_BODY_BYTES
from tests.recordings import scrambled
from tests.services import PATIENCE, serving, sweeps_until, wait_for

ROBOT = "/v1/stations/robot1"
START = {"x": 1, "y": 2, "yaw": 0}
POSE = {"time": 0, "x": 0, "y": 0, "yaw": 0}
SWEEP = {"time": 1, "snr": {"1": 5}}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def served(knn_file):
    """As a replay, so that its clock follows the test however slow that is."""
    with serving(knn_file, "replay") as served:
        yield served


@pytest.fixture(autouse=True)
def now(served):
    now = float(round(served.service.feed.clock.now()) + 100)
    served.publisher.start_again()
    served.feed(sweeps_until(now))
    return now


def as_json(sweeps):
    return [
        {
            "time": time,
            "snr": {str(s): v for s, v in zip(sweeps.sectors, snr, strict=True) if v == v},
        }
        for time, snr in zip(sweeps.time.tolist(), sweeps.snr.tolist(), strict=True)
    ]


def metric(served, name, **labels):
    families = text_string_to_metric_families(served.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), 0)


def test_a_position_says_what_it_is_and_where_it_comes_from(served, now, knn_file):
    position = served.http.get(f"{ROBOT}/position", params={"at": now + 0.5}).json()
    assert (position["time"], position["age"], position["status"]) == (now + 0.5, 0.5, "tracking")
    assert (position["frame_id"], position["origin"], position["yaw"]) == ("map", "replay", None)
    assert position["model_id"] == load_model(knn_file).id
    assert (np.linalg.eigvalsh(position["covariance"]) > 0).all()
    assert served.http.get(f"{ROBOT}/position").json()["time"] >= now
    assert [station["id"] for station in served.http.get("/v1/stations").json()] == ["robot1"]


def test_a_pose_has_the_shape_of_the_ros_message(served, now):
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_HUMBLE)

    def build(name, fields):
        kinds = {field: kind[1] for field, kind in store.fielddefs[name][1]}
        values = {k: build(kinds[k], v) if isinstance(v, dict) else v for k, v in fields.items()}
        return store.types[name](
            **{k: np.array(v) if isinstance(v, list) else v for k, v in values.items()}
        )

    position, pose = (
        served.http.get(f"{ROBOT}/{route}?at={now + 0.25}").json() for route in ("position", "pose")
    )
    assert (pose.pop("status"), pose.pop("origin")) == ("tracking", "replay")
    name = "geometry_msgs/msg/PoseWithCovarianceStamped"
    message = store.deserialize_cdr(store.serialize_cdr(build(name, pose), name), name)
    assert (message.header.stamp.sec, message.header.stamp.nanosec) == (now, 250_000_000)
    assert message.pose.pose.position.x == position["x"]
    assert message.pose.covariance.reshape(6, 6)[:2, :2].tolist() == position["covariance"]
    assert message.pose.covariance[35] == 1e6


def test_a_trajectory_has_the_past_and_if_asked_the_future(served):
    past, both = (
        served.http.get(f"{ROBOT}/trajectory?{query}").json()
        for query in ("past=2", "past=2&future=1")
    )
    assert len(past["positions"]) in (20, 21)
    assert past["positions"][-1]["time"] <= past["server_time"] + 1e-5
    assert both["positions"][-1]["time"] > both["server_time"] + 0.85


@pytest.mark.parametrize("name", ["50:c7:bf:00:00:01", "hall/robot 2", "größe?#%"])
def test_any_name_can_be_asked_for(served, now, name):
    from beamtrack import Client

    served.feed(sweeps_until(now, station=name))
    with Client(served.url, origin="replay", timeout=PATIENCE) as client:
        assert client.position(name).station == name


@pytest.mark.parametrize("smooth", [False, True])
def test_locate_gives_the_rows_of_predict_and_keeps_no_state(served, knn_file, smooth):
    model, sweeps = load_model(knn_file), sweeps_until(1e9)
    (wanted,) = track(model, model.inputs.observe(sweeps), smooth=smooth)
    body = {"sweeps": as_json(sweeps)[::-1], "smooth": smooth}
    rows = served.http.post("/v1/locate", json=body).json()["positions"]
    np.testing.assert_allclose([(row["x"], row["y"]) for row in rows], wanted.estimates.xy)
    assert len(served.http.get("/v1/stations").json()) == 1


def test_locate_answers_for_a_single_sweep(served):
    answer = served.http.post("/v1/locate", json={"sweeps": as_json(sweeps_until(1e9 + 0.03)[-1:])})
    assert [(p["time"], p["status"]) for p in answer.json()["positions"]] == [
        (1e9 + 0.03, "warming_up")
    ]


def test_odometry_is_taken_and_a_reset_forgets_it(served):
    history = served.service.feed.locator.histories["robot1"]
    stamp = served.http.get("/healthz").json()["server_time"]
    assert served.http.post(f"{ROBOT}/odometry", json=POSE | {"time": stamp - 1}).is_success
    several = [POSE | {"time": stamp}, POSE | {"time": stamp - 0.5}]
    assert served.http.post(f"{ROBOT}/odometry", json=several).is_success
    assert history.odometry.time - stamp == pytest.approx([-1, -0.5, 0], abs=1e-3)
    assert served.http.post(f"{ROBOT}/reset").json()["status"] in ("warming_up", "lost")
    assert len(history.odometry) == 0


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/v1/stations/nobody/position", None, 404, "station"),
        ("/v1/stations/nobody/reset", {}, 404, "station"),
        ("/v1/stations/nobody/odometry", POSE, 404, "station"),
        (f"{ROBOT}/position?at=nan", None, 422, "at"),
        (f"{ROBOT}/position?at=noon", None, 422, "at"),
        (f"{ROBOT}/position?at=", None, 422, "at"),
        (f"{ROBOT}/pose?at=inf", None, 422, "at"),
        ("/v1/stations/nobody/pose?at=1", None, 404, "station"),
        (f"{ROBOT}/position?at=1800000000000", None, 422, "at"),
        (f"{ROBOT}/trajectory?past=61", None, 422, "past"),
        (f"{ROBOT}/trajectory?future=nan", None, 422, "future"),
        (f"{ROBOT}/odometry", POSE, 422, "time"),
        (f"{ROBOT}/odometry", POSE | {"time": 9e9}, 422, "time"),
        (f"{ROBOT}/odometry", POSE | {"x": float("nan")}, 422, "x"),
        (f"{ROBOT}/odometry", [POSE, {"time": 0}], 422, "1.x"),
        (f"{ROBOT}/odometry?origin=live", POSE, 409, "origin"),
        (f"{ROBOT}/reset?origin=live", {}, 409, "origin"),
        (f"{ROBOT}/reset", {"x": 1, "y": 2}, 422, "body"),
        (f"{ROBOT}/reset", {"covariance": np.eye(3).tolist()}, 422, "body"),
        (f"{ROBOT}/reset", START | {"theta": 0}, 422, "theta"),
        (f"{ROBOT}/reset", START | {"yaw": float("nan")}, 422, "yaw"),
        (f"{ROBOT}/reset", START | {"covariance": np.eye(2).tolist()}, 422, "covariance.0"),
        (f"{ROBOT}/reset", START | {"covariance": np.tri(3).tolist()}, 422, "covariance"),
        (f"{ROBOT}/reset", START | {"covariance": (-np.eye(3)).tolist()}, 422, "covariance"),
        ("/v1/locate", {"sweeps": []}, 422, "sweeps"),
        ("/v1/locate", {"sweeps": [SWEEP] * (MAX_SWEEPS + 1)}, 422, "sweeps"),
        ("/v1/locate", {"sweeps": [SWEEP | {"time": 1.8e12}]}, 422, "sweeps.0.time"),
        ("/v1/locate", {"sweeps": [SWEEP, SWEEP | {"time": 9000}]}, 422, "sweeps"),
        ("/v1/locate", {"sweeps": [SWEEP | {"router": "ap9"}]}, 422, "sweeps"),
        ("/v1/locate", {"sweeps": [SWEEP | {"sender": "router"}]}, 422, "sweeps"),
        ("/v1/locate", {"sweeps": [SWEEP | {"sender": "ap1"}]}, 422, "sweeps.0.sender"),
        ("/v1/locate", {"sweeps": [SWEEP | {"snr": {"1": "high"}}]}, 422, "sweeps.0.snr.1"),
        ("/v1/locate", {"sweeps": [SWEEP], "smoth": True}, 422, "smoth"),
        ("/v1/locate", b'{"sweeps": [', 422, "body"),
        ("/v1/locate", b"[" * 100_000, 400, "body"),
        ("/v1/locate", b"\xff\xfe\xfd", 400, "body"),
        ("/v1/locate", b" " * (MAX_BODY_BYTES + 1), 413, "body"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_which_field(served, path, body, status, field):
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    method = "GET" if body is None else "POST"
    answer = served.http.request(method, path, content=content, headers=JSON)
    assert (answer.status_code, answer.json()["detail"].split(": ")[0]) == (status, field)


@pytest.mark.parametrize("route", ["position", "pose"])
def test_the_quick_routes_behave_as_any_other(served, now, route):
    path = f"{ROBOT}/{route}"
    assert served.http.post(path).status_code == 405
    assert served.http.head(path).status_code == 200
    assert served.http.get(f"{path}?other=1&at=noon&%61t={now}").status_code == 200
    spec = served.http.get("/openapi.json").json()["paths"][f"/v1/stations/{{id}}/{route}"]["get"]
    assert [parameter["name"] for parameter in spec["parameters"]] == ["id", "at"]


def test_a_chunked_body_is_limited_too(served):
    chunks = (b" " * (1 << 20) for _ in range(5))
    assert served.http.post("/v1/locate", content=chunks).status_code == 413


def test_a_client_that_sends_all_before_it_reads_gets_its_413(served):
    with closing(HTTPConnection(served.url[7:], timeout=PATIENCE)) as connection:
        connection.request("POST", "/v1/locate", bytes(8 * MAX_BODY_BYTES), {"Connection": "close"})
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"sweeps":\n  [}', "line 2, column 4"),
        ('{"sweeps": [{"time": 1, "snr": {"70": 5, "71": 5}}]}', "70-71; it has 0-30, 59-63"),
    ],
)
def test_a_refusal_names_the_place_or_the_sectors(served, body, cause):
    assert cause in served.http.post("/v1/locate", content=body, headers=JSON).json()["detail"]


@pytest.mark.parametrize("smooth", [False, True])
def test_locate_stops_when_its_client_leaves(served, monkeypatch, smooth):
    steps, working = [], threading.Event()

    def watched(*args, advance, **options):
        def step(count):
            steps.append(count)
            working.set()
            wait_for(lambda: advance(0))  # never true: only the request's end gets it out

        return track(*args, advance=step, **options)

    monkeypatch.setattr("beamtrack_inference.service.locate.track", watched)
    sweeps = as_json(sweeps_until(1e9, seconds=100))
    before = metric(served, "beamtrack_http_responses_total", code="499")
    with closing(HTTPConnection(served.url[7:])) as connection:
        body = json.dumps({"sweeps": sweeps, "smooth": smooth})
        connection.request("POST", "/v1/locate", body, JSON)
        assert working.wait(PATIENCE)
    wait_for(lambda: metric(served, "beamtrack_http_responses_total", code="499") > before)
    assert 0 < sum(steps) < 0.6 * len(sweeps)


def test_a_router_at_fault_is_named_by_its_route_the_metrics_and_the_log(served, now, caplog):
    def faults():
        routers = served.http.get("/v1/routers").json()
        return {router["id"]: (router["known"], router["faults"]) for router in routers}

    assert faults() == {"ap1": (True, {})}
    sweeps = scrambled(sweeps_until(now + 30, seconds=29))
    served.publisher.publish(replace(sweeps[:1], router=np.array(["ap9"], object)))
    served.feed(sweeps[1:])
    assert faults() == {
        "ap1": (True, {"robot1": "misfit"}),
        "ap9": (False, {"robot1": "unknown"}),
    }
    assert metric(served, "beamtrack_router_faults", router="ap1", fault="misfit") == 1
    assert metric(served, "beamtrack_router_faults", router="ap1", fault="silent") == 0
    wait_for(lambda: "The router 'ap1' no longer fits the model" in caplog.text)


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(served, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.id" = "robot1"\n')
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/openapi.json"]
    options = [
        "--checks",
        checks,
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "20",
        "--seed",
        "1",
    ]
    options += ["--suppress-health-check", "all", "--request-timeout", str(PATIENCE)]
    done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert metric(served, "beamtrack_http_responses_total", code="500") == 0


def test_probes_and_metrics_tell_the_state(served, monkeypatch):
    assert served.http.get("/readyz").json()["origin"] == "replay"
    assert metric(served, "beamtrack_windows_total", outcome="solved") > 0
    assert metric(served, "beamtrack_http_responses_total", code="200") > 0
    assert metric(served, "beamtrack_stream_connected", address=served.publisher.address) == 1
    monkeypatch.setattr("beamtrack_inference.service.feed.STUCK_SECONDS", 0)
    assert [served.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]


def listen(served, query="", **options):
    return connect(
        f"ws{served.url[4:]}/v1/stream{query}", proxy=None, open_timeout=PATIENCE, **options
    )


def test_the_chosen_station_is_pushed_at_a_sweep_and_when_it_is_lost(served, now):
    with listen(served, "?station=other") as reader:
        served.feed(sweeps_until(now, station="other"))
        assert json.loads(reader.recv(PATIENCE))["station"] == "other"
        served.publisher.publish_clock(now + 20)
        wait_for(lambda: json.loads(reader.recv(PATIENCE))["status"] == "lost")


def test_readers_are_limited(served, monkeypatch):
    from websockets.exceptions import ConnectionClosedError

    monkeypatch.setattr(push, "MAX_READERS", 0)
    with listen(served) as reader, pytest.raises(ConnectionClosedError, match="at most 0 readers"):
        reader.recv(PATIENCE)


def test_a_reader_that_reads_nothing_holds_nobody_up(served, now, monkeypatch):
    monkeypatch.setattr(push, "POSE_RATE", 500)
    for number in range(30):
        served.feed(sweeps_until(now, 2, f"{number:0200}"))
    stalled = socket.socket()
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    stalled.connect(served.service.listener.getsockname())

    def backlog():
        transports = [c.transport for c in list(served.service.server.server_state.connections)]
        return max(transport.get_write_buffer_size() for transport in transports)

    with (
        listen(served, sock=stalled, max_queue=1, close_timeout=0),
        listen(served, "?station=late") as quick,
    ):
        wait_for(lambda: backlog() > 60_000)
        served.feed(sweeps_until(now, station="late"))
        assert [json.loads(quick.recv(PATIENCE))["station"] for _ in range(100)] == ["late"] * 100
        assert backlog() < 100_000


def test_a_model_is_swapped_under_load_and_a_broken_one_is_not(knn_file, tmp_path):
    old, path = load_model(knn_file), tmp_path / "served.model"
    new = replace(old, card=old.card.model_copy(update={"speed": 9.0}))
    elsewhere = replace(old, card=old.card.model_copy(update={"map": "another floor"}))
    old.save(path)
    answers, done = [], threading.Event()
    with serving(path, "replay") as served:
        served.feed(sweeps_until(1e9))

        def ask():
            while not done.is_set():
                answers.append(served.http.get(f"{ROBOT}/position"))
                time.sleep(0.005)

        asking = threading.Thread(target=ask)
        asking.start()
        try:
            path.write_bytes(knn_file.read_bytes()[:-100])
            wait_for(lambda: metric(served, "beamtrack_model_swaps_total", outcome="refused") == 1)
            elsewhere.save(path, overwrite=True)
            wait_for(lambda: metric(served, "beamtrack_model_swaps_total", outcome="refused") == 2)
            assert served.http.get("/readyz").json()["model_id"] == old.id
            new.save(path, overwrite=True)
            wait_for(lambda: served.http.get("/readyz").json()["model_id"] == new.id)
            served.feed(sweeps_until(1e9 + 0.1)[-1:])
            wait_for(lambda: answers[-1].json()["model_id"] == new.id)
        finally:
            done.set()
            asking.join()
        after = served.http.get(f"{ROBOT}/position", params={"at": 1e9 + 0.1}).json()
    assert after["status"] == "tracking"
    assert {answer.status_code for answer in answers} == {200}
    assert {answer.json()["model_id"] for answer in answers} == {old.id, new.id}
