"""`collect --labels` as a user runs it, with its page in a browser."""

import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
from playwright.sync_api import expect

from beamtrack_api.errors import BeamtrackError
from beamtrack_api.labels import LabelSender
from beamtrack_collector.lab.live import VirtualLab
from beamtrack_collector.labels import labelled
from beamtrack_collector.recording import Recording
from beamtrack_collector.stream.keys import make_keys, read_token
from tests.collector.test_live_labels import add_to
from tests.inference.service import test_dashboard as dashboard
from tests.ros.robots import ticking
from tests.services import ANY_PORT, process, wait_for

browser, page, map_file = dashboard.browser, dashboard.page, dashboard.map_file
TOO_FEW, ROBOT = (249, 160, 92), (230, 235, 243)


def test_the_page_shows_the_drive_and_the_recording_ends_labelled(page, map_file, tmp_path):
    site, output, keys = (tmp_path / name for name in ("site.toml", "run.beam", "keys"))
    make_keys(keys)
    options = ("--stream", ANY_PORT, "--keys", keys, "--labels", "--port", 0, "--map", map_file)
    with VirtualLab(rate=8, seed=3, always_busy=True) as lab:
        lab.write_site(site, traffic=False)
        with process("collect", site, "-o", output, *options, stderr=subprocess.PIPE) as collector:
            url, shift = collector.stderr.readline().split()[-1], time.monotonic() - time.time()
            page.goto(url)
            page.get_by_label("Token").fill(read_token(keys))
            page.keyboard.press("Enter")
            expect(page.locator("#routers td").nth(1)).to_have_text("ok")
            expect(page.locator("#robots td").nth(1)).to_have_text("no labels")
            sender, sent = (
                LabelSender(url, "robot1", token=read_token(keys), origin="simulated"),
                [],
            )

            def send(now):
                times = np.arange(sent[-1] if sent else lab.drive.start, now, 0.05)
                add_to(sender, times, shift.__add__, lab.drive.robots["robot1"])
                sent.append(times[-1])
                with suppress(BeamtrackError):
                    sender.send("map", "odom")

            with sender, ticking(send, 5):
                expect(page.locator("#robots td").nth(1)).to_have_text("labelling")
                for colour in (TOO_FEW, ROBOT, dashboard.WALLS):
                    wait_for(
                        lambda c=colour: page.evaluate(dashboard.COUNT_PIXELS, ["floor", c]) > 20
                    )
                shown = int(page.locator("#progress").inner_text().split()[0])
                collector.send_signal(signal.SIGINT)
                assert collector.wait() == 0
            expect(page.locator("#stale")).to_contain_text("The collector has not answered")
    with Recording(output) as recording:
        sweeps = recording.sweeps()
        has_pose = labelled(recording.poses(), sweeps.time[sweeps.well_dated])
    assert 0 < shown <= has_pose.sum()
    assert has_pose.mean() > 0.5


def test_options_that_would_do_nothing_are_refused(beamtrack, map_file):
    done = beamtrack("collect", "site.toml", "-o", "run.beam", "--map", map_file, fails=True)
    assert "are for --labels" in done.stderr
