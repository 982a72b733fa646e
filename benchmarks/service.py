"""The service runs a `ddnd` model of the default size. In the first table, wrk asks for each of 100
stations in turn, on 32 connections, while each sweeps 10 times a second. So 1,000 windows a second
wait to be solved. The empty FastAPI route is timed in between, while no station sweeps.

In the second table, a delay runs from before a window is packed until a WebSocket reader has parsed
its position. A single request is the median of seven, the client's work included.
"""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
from websockets.sync.client import connect

from beamtrack_api.answers import Origin
from beamtrack_collector.lab.offline import write_recording
from beamtrack_collector.lab.simulation import simulate
from beamtrack_collector.records import Sweeps
from beamtrack_collector.stream import Publisher
from benchmarks.pages import table

STATIONS, RATE = 100, 10
ROUTES = ("/position", "/position?at={at}", "/pose", "/pose?at={at}")
ROUNDS = 3
WRK_SECONDS = 2
DELAY_SECONDS = 6
HTTP = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(keepalive_expiry=1))
JSON = {"Content-Type": "application/json"}
POOL = simulate(60, seed=3, rate=20).sweeps
EMPTY_ROUTE = """
import socket, sys, fastapi, uvicorn
app = fastapi.FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
@app.get("/")
async def empty():
    return {}
lean = dict(log_level="warning", proxy_headers=False, server_header=False, access_log=False)
config = uvicorn.Config(app, **lean)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""
EVERY_STATION = f"""
local requests, turn = {{}}, 0
function init(args) for n = 0, {STATIONS - 1} do
  requests[n] = wrk.format(nil, "/v1/stations/robot" .. n .. args[1]) end end
function request() turn = (turn + 1) % {STATIONS} return requests[turn] end
"""


def sweeps(times: np.ndarray, stations: np.ndarray) -> Sweeps:
    rows = (times * 20 + 11 * stations).astype(np.int64) % len(POOL)
    names = np.array([f"robot{number}" for number in stations], dtype=object)
    return replace(POOL[rows], time=times, arrival=times, station=names)


def fill_windows(url: str, publisher: Publisher, stations: int, rate: int) -> None:
    """Every later message then carries a full 30 s."""
    for station in range(stations):
        times = time.time() - np.arange(30 * rate)[::-1] / rate
        publisher.publish(sweeps(times, np.full(len(times), station)))
        while not HTTP.get(f"{url}/v1/stations/robot{station}/position").is_success:
            time.sleep(0.002)


@contextmanager
def child(*command: object, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([sys.executable, *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def service(model: Path, origin: Origin) -> Iterator[tuple[str, Publisher, psutil.Process]]:
    on_wait = (lambda: None) if origin == "replay" else None
    with Publisher("127.0.0.1:*", origin, on_wait=on_wait) as publisher:
        options = ("--port", 0, "--stream", publisher.address, "--allow-simulated")
        with child("-m", "beamtrack", "serve", model, *options, stderr=subprocess.PIPE) as process:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            HTTP.get(f"{url}/readyz").raise_for_status()
            publisher.wait_for_subscriber(60)
            yield url, publisher, psutil.Process(process.pid)


def counted(url: str, outcome: str) -> float:
    text = HTTP.get(f"{url}/metrics").text
    return float(re.search(rf'"{outcome}"}} (\S+)', text)[1])


@contextmanager
def stations_sweeping(publisher: Publisher, rate: int) -> Iterator[None]:
    """As a collector that reads its routers 20 times a second publishes them."""
    stop, phases = threading.Event(), np.arange(STATIONS) / STATIONS

    def run() -> None:
        before = time.time()
        while not stop.wait(0.05 - time.time() % 0.05):
            now = time.time()
            due = np.flatnonzero((now * rate + phases) // 1 > (before * rate + phases) // 1)
            publisher.publish(sweeps(np.full(len(due), now), due))
            before = now

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wrk(*arguments: object) -> float:
    """Requests a second."""
    command = ["wrk", "-t1", "-c32", f"-d{WRK_SECONDS}s", *map(str, arguments)]
    report = subprocess.check_output(command, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def throughput(model: Path, script: Path) -> Iterator[list[str]]:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        child("-c", EMPTY_ROUTE, listener.fileno(), pass_fds=[listener.fileno()]),
        service(model, "live") as (url, publisher, _),
    ):
        empty_url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        HTTP.get(empty_url).raise_for_status()
        fill_windows(url, publisher, STATIONS, RATE)
        for route in ROUTES:
            rounds = []
            for _ in range(ROUNDS):
                empty, before, began = wrk(empty_url), counted(url, "solved"), time.time()
                with stations_sweeping(publisher, RATE):
                    ours = wrk("-s", script, url, route.format(at=began))
                    seconds = time.time() - began
                rounds.append(
                    (ours, empty, ours / empty, (counted(url, "solved") - before) / seconds)
                )
            ours, empty, share, solved = np.median(rounds, axis=0)
            title = f"`{route.format(at='')}`"
            yield [title, f"{ours:,.0f}", f"{empty:,.0f}", f"{share:.0%}", f"{solved:,.0f}"]


def delays(model: Path) -> Iterator[str]:
    with (
        service(model, "live") as (url, publisher, _),
        connect(f"ws{url[4:]}/v1/stream", proxy=None, max_queue=None) as reader,
    ):
        fill_windows(url, publisher, 8, 10)
        for together, title in ((1, "one after another"), (8, "all at the same moment")):
            seconds, period = [], together / 80
            for turn in range(round(DELAY_SECONDS / period)):
                time.sleep(period - time.time() % period)
                sent = time.time()
                fresh = sweeps(np.full(together, sent), (np.arange(together) + turn) % 8)
                waiting = set(fresh.station)
                publisher.publish(fresh)
                while waiting:
                    position = json.loads(reader.recv(60))
                    swept = position["time"] - position["age"]
                    if position["station"] in waiting and abs(swept - sent) < 1e-5:
                        waiting.remove(position["station"])
                        seconds.append(time.time() - sent)
            median, high = 1000 * np.percentile(seconds, [50, 99])
            yield (
                f"| Window sent to position pushed, 8 stations at 10 Hz, {title} | "
                f"median {median:.1f} ms, 99% within {high:.1f} ms |"
            )


def memory(model: Path, rate: int = 3, marks: tuple[int, ...] = (75, 120)) -> str:
    """As a lossless replay, which fills the 60 s of history in a few seconds."""
    sizes, step = [], 0
    with service(model, "replay") as (url, publisher, process):
        for mark in marks:
            while step < mark * rate:
                publisher.publish(sweeps(np.full(STATIONS, step / rate), np.arange(STATIONS)))
                step += 1
            while counted(url, "solved") < step * STATIONS:
                time.sleep(0.2)
            sizes.append(f"{process.memory_info().rss / 1e6:.0f} MB after {mark} s")
    return f"| Memory, {STATIONS} stations at {rate} Hz | {', '.join(sizes)} of sweeps |"


def routes(model: Path) -> Iterator[str]:
    def sweeps_body(count: int) -> dict[str, object]:
        heard = [
            {s: v for s, v in zip(POOL.sectors.tolist(), row, strict=True) if not np.isnan(v)}
            for row in POOL.snr.tolist()
        ]
        rows = [{"time": n / 3, "router": "ap1", "snr": heard[n % len(POOL)]} for n in range(count)]
        return {"content": json.dumps({"sweeps": rows}), "headers": JSON}

    requests = {
        "`GET .../position`": ("GET", "/v1/stations/robot0/position", {}),
        "`GET .../trajectory`, 5 s ahead": ("GET", "/v1/stations/robot0/trajectory?future=5", {}),
        "`GET /v1/stations`": ("GET", "/v1/stations", {}),
        "`GET /metrics`": ("GET", "/metrics", {}),
        "`POST /v1/locate`, 30 sweeps": ("POST", "/v1/locate", sweeps_body(30)),
        "`POST /v1/locate`, 5,000 sweeps": ("POST", "/v1/locate", sweeps_body(5000)),
    }
    with service(model, "live") as (url, publisher, _):
        fill_windows(url, publisher, STATIONS, 3)
        for title, (method, path, body) in requests.items():
            answers = [
                HTTP.request(method, url + path, **body).raise_for_status() for _ in range(7)
            ]
            median = np.median([answer.elapsed.total_seconds() for answer in answers])
            yield f"| {title}, with {STATIONS} stations | {1000 * median:.1f} ms |"


def main() -> None:
    from beamtrack_inference.core.kinds import Options
    from beamtrack_inference.training.fitting import train

    with TemporaryDirectory() as scratch:
        drive, model, script = (Path(scratch, name) for name in ("drive.beam", "model", "wrk.lua"))
        write_recording(drive, 120, seed=1, rate=10)
        train([drive], Options("ddnd", effort=0.002))[0].save(model)
        script.write_text(EVERY_STATION)
        header = ["Route", "Requests a second", "Empty route", "Share", "Windows solved a second"]
        print(table(header, throughput(model, script)))
        print("\n| Work | Result |\n|---|---|")
        print(*delays(model), memory(model), *routes(model), sep="\n")


if __name__ == "__main__":
    main()
