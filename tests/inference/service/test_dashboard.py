import re
import shutil
import threading
import time
from contextlib import contextmanager
from math import dist, inf

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.records import Poses
from beamtrack_collector.stream import RouterHealth
from beamtrack_collector.stream.keys import make_keys, read_token
from beamtrack_collector.stream.replay import Replay
from beamtrack_inference.service.floor import read_floor
from tests.recordings import scrambled
from tests.services import PATIENCE, serving, sweeps_until, wait_for

MAP = "image: room.pgm\nresolution: 0.05\norigin: [-0.5, -0.5, 0.0]\nnegate: 0\nfree_thresh: 0.2\n"
MARKUP = "<img src=x onerror=alert(1)>"
WALLS = (139, 156, 184)
STATIONS = ["robot1", "robot2", "robot3", "robot4"]
COUNT_PIXELS = """([id, wanted]) => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    const alike = wanted.every((value, part) => Math.abs(data[at + part] - value) < 12);
    count += alike && data[at + 3] > 100;
  }
  return count;
}"""


@pytest.fixture
def map_file(tmp_path):
    pixels = np.full((140, 180), 205, np.uint8)
    pixels[8:132, 8:172] = 0
    pixels[10:130, 10:170] = 254
    Image.fromarray(pixels).save(tmp_path / "room.pgm")
    (tmp_path / "room.yaml").write_text(MAP)
    return tmp_path / "room.yaml"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, **options):
    page, faults = browser.new_page(**options), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(browser):
    with opened(browser, viewport={"width": 1366, "height": 650}) as page:
        yield page


@pytest.fixture(autouse=True)
def replays_can_be_held(monkeypatch):
    monkeypatch.setattr("beamtrack_inference.service.clock.REPLAY_TICK_SECONDS", inf)
    monkeypatch.setattr("beamtrack_inference.service.routers.REPORT_SECONDS", inf)


@pytest.fixture(scope="module")
def served(knn_file):
    with serving(knn_file, "replay") as served:
        yield served


def play(served, stations=STATIONS, now=1e9):
    """A new round of a replay, whose clock then stands still."""
    served.publisher.start_again()
    served.publisher.speed = 1e-6
    served.publisher.publish_clock(now)
    wait_for(lambda: not served.service.feed.locator.histories)
    for name in stations:
        served.feed(sweeps_until(now, seconds=2, station=name))


def pixels(page, canvas, colour):
    return page.evaluate(COUNT_PIXELS, [canvas, colour])


def test_a_replay_is_drawn_and_a_restart_brings_its_own_map_and_origin(
    page, knn_file, later_drive, map_file
):
    with serving(knn_file, "replay", lossless=True, map_file=map_file) as served:
        with Recording(later_drive) as recording:
            Replay.of(recording, speed=inf, end=40).play(served.publisher)
            end = recording.stretch()[0] + 39
        served.publisher.speed = 1e-6
        served.publisher.publish_clock(0)
        wait_for(lambda: served.service.feed.locator.histories["robot1"].fixes[-1].newest > end)
        page.goto(served.url)
        expect(page.locator("#last-title")).to_have_text("error")
        expect(page.locator("#origin")).to_have_text("replay")
        expect(page.locator("#routers")).to_contain_text("ap1replayed")
        wait_for(lambda: pixels(page, "floor", WALLS) > 2000)
        wait_for(lambda: pixels(page, "floor", (76, 201, 240)) > 200)  # the trail
        wait_for(lambda: pixels(page, "snr", (248, 124, 92)) > 200)
        walls, port = pixels(page, "floor", WALLS), served.service.listener.getsockname()[1]
    expect(page.locator("#stale")).to_be_visible()

    Image.new("L", (180, 140)).save(map_file.with_name("room.pgm"))  # all wall, in the same place
    with serving(knn_file, port=port, map_file=map_file):
        wait_for(lambda: pixels(page, "floor", WALLS) > 5 * walls)
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("#origin")).to_have_text("waiting")
        expect(page.locator("#routers")).to_contain_text("ap1no report")
        expect(page.locator("#empty")).to_contain_text("No station heard yet")
    with serving(knn_file, port=port):
        wait_for(lambda: pixels(page, "floor", WALLS) < walls / 2)


def test_a_service_that_hangs_is_marked_stale_before_its_request_fails(page, served, monkeypatch):
    play(served, ["robot1"])
    page.clock.install()
    page.goto(served.url)
    expect(page.locator("#name")).to_have_text("robot1")
    expect(page.locator("#stale")).to_be_hidden()
    hanging, resumed = threading.Event(), threading.Event()

    def hang():
        hanging.set()
        resumed.wait(PATIENCE)
        return []

    monkeypatch.setattr(served.service.feed, "notices", hang)
    try:
        assert hanging.wait(PATIENCE)
        page.clock.run_for(2000)
        assert page.locator("#stale").is_visible()
    finally:
        resumed.set()
    expect(page.locator("#stale")).to_be_hidden()


def test_four_stations_are_in_sight_and_the_chosen_one_stays_chosen(page, served):
    play(served)
    page.goto(served.url)
    for row in ("#stations tr:nth-child(4)", "#routers tr"):
        expect(page.locator(row)).to_be_in_viewport(ratio=0.95)
    page.locator("#stations tr", has_text="robot2").click()
    expect(page.locator("#name")).to_have_text("robot2")
    play(served, ["robot3"])
    expect(page.locator("#status")).to_have_text("not heard")
    expect(page.locator("#x")).to_have_text("\N{EN DASH}")
    play(served, ["robot1", "robot2"])
    expect(page.locator("[aria-selected=true]")).to_contain_text("robot2")
    page.reload()
    expect(page.locator("[aria-selected=true]")).to_contain_text("robot2")


def test_the_figures_are_those_of_the_position_shown_with_its_reason_and_faults(page, served):
    play(served, [])
    served.feed(scrambled(sweeps_until(1e9, seconds=29)))
    at_two_metres_a_second = Poses.from_rows([[1e9 - 0.3, 0.4, 1, 0], [1e9 - 0.2, 0.6, 1, 0]])
    served.publisher.publish_poses("robot1", "poses", at_two_metres_a_second)
    served.publisher.publish_health([RouterHealth("ap1", "ok", 3.0, 0.1, 30.0, 0)])
    page.goto(served.url)
    position = served.service.feed.locator.position("robot1")
    expect(page.locator("#routers")).to_contain_text("ap1misfit")
    expect(page.locator("#x")).to_have_text(f"{position.x:.2f}")
    expect(page.locator("#last")).to_have_text(f"{dist((position.x, position.y), (1, 1)):.2f}")
    expect(page.locator("#speed")).to_have_text("\N{EN DASH}")
    expect(page.locator("#reason")).to_have_text(position.reason)
    expect(page.locator("#notices")).to_contain_text("'ap1' no longer fits")


def test_on_a_phone_the_floor_is_pinched_and_a_scroll_chooses_nothing(browser, served):
    play(served, ["robot1", "robot2"])
    phone = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
    with opened(browser, **phone) as page:
        page.goto(served.url)
        expect(page.locator("#name")).to_have_text("robot1")
        screen = page.context.new_cdp_session(page)

        def touch(*steps):
            for number, fingers in enumerate([*steps, []]):
                kind = "touchEnd" if not fingers else "touchMove" if number else "touchStart"
                points = [{"x": x, "y": y} for x, y in fingers]
                screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        def scale():
            return page.evaluate(
                "async () => (await import('./pages/dashboard.js')).floor.shown.scale"
            )

        def pinch_and_tap():
            before = scale()
            touch(*([(195 - half, 300), (195 + half, 300)] for half in (40, 60, 80)))
            wait_for(lambda: scale() == pytest.approx(2 * before))
            page.get_by_label("Zoom out").tap()
            wait_for(lambda: scale() == pytest.approx(2 * before / 1.5))

        # Only some pinches are quick enough to pass for a fling.
        for _ in range(8):
            pinch_and_tap()

        row = page.locator("#stations tr", has_text="robot2")
        row.scroll_into_view_if_needed()
        top, before = row.bounding_box()["y"], page.evaluate("scrollY")
        touch(*([(100, top + 10 + down)] for down in (0, 30, 60, 90)))
        wait_for(lambda: page.evaluate("scrollY") < before)
        assert "robot2" not in page.url
        expect(page.locator("#name")).to_have_text("robot1")
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def give_token(page, token):
    page.get_by_label("Token").press_sequentially(token)
    page.keyboard.press("Enter")


def test_the_token_is_asked_for_until_it_is_right_and_names_stay_text(page, knn_file, tmp_path):
    make_keys(tmp_path)
    with serving(knn_file, "replay", keys=tmp_path) as served:
        play(served, ["!first", MARKUP])
        served.publisher.publish_health([RouterHealth(MARKUP, "silent", 0.0, None, 0.0, 7)])
        page.goto(served.url)
        give_token(page, "wrong")
        expect(page.locator("dialog")).to_contain_text("was refused")
        give_token(page, read_token(tmp_path))
        expect(page.locator("#name")).to_have_text("!first")
        page.locator("#stations tr").last.click()
        expect(page.locator("#name")).to_have_text(MARKUP)
        expect(page.locator("#routers")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0

        page.goto(f"{served.url}/docs")
        page.evaluate("sessionStorage.clear()")
        route = page.locator("section", has_text="/v1/stations/{id}/position")
        route.get_by_label("id").fill("!first")
        route.get_by_text("Send").click()
        give_token(page, "\N{LEFT DOUBLE QUOTATION MARK}a\N{RIGHT DOUBLE QUOTATION MARK}")
        expect(page.locator("dialog")).to_contain_text("was refused")
        give_token(page, read_token(tmp_path))
        expect(route.locator("pre")).to_contain_text('"station": "!first"')


def test_the_examples_of_docs_work_and_no_old_answer_stands(page, knn_file):
    with serving(knn_file, "live") as served:
        served.feed(sweeps_until(time.time(), seconds=2))
        page.goto(f"{served.url}/docs")
        for path in ("{id}/odometry", "{id}/reset", "/v1/locate"):
            route = page.locator("section", has=page.locator("h2", has_text=path))
            route.get_by_text("Fill in an example").click()
            expect(route.get_by_label("body")).not_to_be_empty()
            route.get_by_text("Send").click()
            expect(route.locator("pre")).to_have_text(re.compile(r"^\d"))
            assert route.locator("pre").inner_text().startswith("200")
    fields = page.locator("section", has_text="One station's sweeps").locator("td:first-child")
    expect(fields).to_have_text(["sweeps required", "odometry", "smooth"])
    route.get_by_text("Send").click()
    expect(route.locator("pre")).to_contain_text("No answer from the service")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_map_lies_where_its_file_says(map_file, encoding):
    map_file.write_text(MAP, encoding, newline="\r\n")
    floor = read_floor(map_file)
    assert (floor.origin, floor.size) == ((-0.5, -0.5, 0), (9, 7))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("P5 \x00\x01", "is not a ROS map"),
        ("[" * 5000, "is not a ROS map"),
        (MAP.replace("0.05", "-1"), "resolution"),
        (MAP.replace("room.pgm", "gone.pgm"), "gone.pgm: no such file"),
        (MAP.replace("room.pgm", "room.yaml"), "is not an image"),
    ],
    ids=range(5),
)
def test_a_bad_map_is_refused(map_file, text, cause):
    map_file.write_text(text)
    with pytest.raises(BeamtrackError, match=cause):
        read_floor(map_file)
