import shutil
from math import inf

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.recording import Recording
from beamtrack_collector.stream import RouterHealth
from beamtrack_collector.stream.keys import make_keys, read_token
from beamtrack_collector.stream.replay import Replay
from beamtrack_inference.service.floor import read_floor
from tests.services import PATIENCE, serving, sweeps_until, wait_for

MAP = "image: room.pgm\nresolution: 0.05\norigin: [-0.5, -0.5, 0.0]\nnegate: 0\nfree_thresh: 0.2\n"
MARKUP = "<img src=x onerror=alert(1)>"
COUNT_PIXELS = """([id, wanted, least]) => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    const alike = wanted.every((value, part) => Math.abs(data[at + part] - value) < 12);
    count += alike && data[at + 3] > 100;
  }
  return count >= least;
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


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def hold(served, now):
    served.publisher.speed = 1e-6
    served.publisher.publish_clock(now)


def test_a_replay_is_drawn_with_its_map_truth_and_snrs(
    page, knn_file, later_drive, map_file, monkeypatch
):
    monkeypatch.setattr("beamtrack_inference.service.clock.REPLAY_TICK_SECONDS", inf)
    with serving(knn_file, "replay", lossless=True, map_file=map_file) as served:
        page.goto(served.url)
        expect(page.locator("#empty")).to_contain_text("No station heard yet")
        page.goto("about:blank")
        with Recording(later_drive) as recording:
            Replay.of(recording, speed=inf, end=40).play(served.publisher)
        hold(served, 0)
        wait_for(lambda: served.service.feed.locator.position("robot1").age < 2)
        page.goto(served.url)
        expect(page.locator("#last-title")).to_have_text("error")
        expect(page.locator("#x")).to_have_text(
            f"{served.service.feed.locator.position('robot1').x:.2f}"
        )
        expect(page.locator("#origin")).to_have_text("replay")
        expect(page.locator("#routers")).to_contain_text("ap1")
        walls, trail, strong = (139, 156, 184), (76, 201, 240), (248, 124, 92)
        for drawn in (["floor", walls, 2000], ["floor", trail, 300], ["snr", strong, 300]):
            wait_for(lambda drawn=drawn: page.evaluate(COUNT_PIXELS, drawn))
    expect(page.locator("#link")).to_contain_text("does not answer")


def test_the_token_is_asked_for_and_names_stay_text(page, knn_file, tmp_path):
    make_keys(tmp_path)
    with serving(knn_file, "replay", keys=tmp_path) as served:
        for name in ("!first", MARKUP):
            served.feed(sweeps_until(1e9, station=name))
        served.publisher.publish_health([RouterHealth(MARKUP, "silent", 0.0, None, 0.0, 7)])
        page.goto(served.url)
        page.fill("#token", read_token(tmp_path))
        page.keyboard.press("Enter")
        expect(page.locator("#name")).to_have_text("!first")
        page.locator("#stations tr").last.click()
        expect(page.locator("#name")).to_have_text(MARKUP)
        expect(page.locator("#routers")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0

        page.goto(f"{served.url}/docs")
        route = page.locator("section", has_text="/v1/stations/{id}/position")
        route.get_by_label("id").fill("!first")
        route.get_by_text("Send").click()
        expect(route.locator("pre")).to_contain_text('"station": "!first"')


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
