"""The data sets of the results page, and the models that are tried on them."""

from collections.abc import Mapping
from typing import NamedTuple

from beamtrack_inference.core.kinds import Options


class DataSet(NamedTuple):
    source: str
    """Simulated, or real and from which radio."""
    train: str
    tests: list[str]
    """Folders under BEAMTRACK_DATA, as `train` is. Their poses are pooled."""
    about: str
    headline: bool = True
    """Whether the README shows it."""
    routers: Mapping[str, tuple[float, float]] = {}
    """Their true places, against which a model's survey is scored."""


class Entrant(NamedTuple):
    options: Options
    only_on: tuple[str, ...] = ()
    """The names of sets; none means all."""


SETS = {
    "office": DataSet(
        "simulated",
        "furnished/office-train",
        ["furnished/office-test"],
        "Random goals in a furnished 13 x 8 m office with three routers and people walking: 30 "
        "minutes to train, 10 to test. Traced in three dimensions by Sionna RT, through the Talon "
        "patterns that Steinmetzer et al. measured (CoNEXT 2017). That all three routers hear one "
        "robot is unverified on hardware.",
        routers={"ap1": (0.4, 0.5), "ap2": (12.5, 7.5), "ap3": (7.4, 0.3)},
    ),
    "office-awkward": DataSet(
        "simulated",
        "furnished/office-train",
        ["furnished/office-awkward"],
        "The models of `office`, while the robot parks, spins and reverses.",
    ),
    "office-changed": DataSet(
        "simulated",
        "furnished/office-train",
        ["furnished/office-changed"],
        "The same after furniture has moved and gains have drifted, with more people.",
        headline=False,
    ),
    "office-bumped": DataSet(
        "simulated",
        "furnished/office-train",
        ["furnished/office-bumped"],
        "The same after ap1 has moved by 0.5 m and turned by 26°, without `adapt`.",
        headline=False,
    ),
    "link": DataSet(
        "simulated",
        "furnished/link-train",
        ["furnished/link-test"],
        "Random goals in a furnished 9 x 7 m meeting room, with one pair of Talons that is read at "
        "both ends: 30 and 10 minutes. Traced as `office` is.",
        routers={"ap1": (0.4, 2.6)},
    ),
    "laps": DataSet(
        "simulated",
        "furnished/laps-train",
        ["furnished/laps-test"],
        "The paper's set-up in that room: laps round the table, read at the router alone. 60 and "
        "10 minutes.",
        routers={"ap1": (0.4, 2.6)},
    ),
    "laps-reversed": DataSet(
        "simulated",
        "furnished/laps-train",
        ["furnished/laps-reversed"],
        "The models of `laps`, driven the other way. What counts is that they do not mislead.",
        headline=False,
    ),
    "loop": DataSet(
        "simulated",
        "rooms/loop-train",
        ["rooms/loop-test"],
        "Laps of a rectangle in an empty 9 x 7 m room, with one router and 1.5 sweeps a second: "
        "115 minutes to train, 40 to test. Ray-traced in the plane through the same patterns. So "
        "plain a room flatters every model.",
        headline=False,
        routers={"ap1": (0.4, 2.6)},
    ),
    "loop-day2": DataSet(
        "simulated",
        "rooms/loop-train",
        ["rooms/loop-day2"],
        "The models of `loop`, after gains, reflectors and the router's aim have drifted.",
        headline=False,
    ),
    "roam": DataSet(
        "simulated",
        "rooms/roam-train",
        ["rooms/roam-test"],
        "Random goals in the room of `loop`, with three routers: 115 and 20 minutes.",
        headline=False,
        routers={"ap1": (0.4, 2.6), "ap2": (8.6, 0.5), "ap3": (5.0, 6.7)},
    ),
    "flat": DataSet(
        "real, Bluetooth",
        "real/flat-train",
        ["real/flat-test"],
        "A robot with LiDAR poses and six Bluetooth anchors, in 8 x 7 m. "
        "M. Kolakowski, Sensors 21(18):6270, 2021; CC BY 4.0.",
    ),
    "corridor": DataSet(
        "real, Wi-Fi",
        "real/corridor-train",
        ["real/corridor-test", "real/corridor-test2"],
        "A robot with AMCL poses, odometry and about 200 Wi-Fi access points, in 53 x 33 m. "
        "Miyagusuku, Yamashita and Asama, RA-L 4(2), 2019; BSD-3.",
    ),
    "floor": DataSet(
        "real, Wi-Fi",
        "real/floor-train",
        ["real/floor-test"],
        "The robot of `corridor` on another floor, with over 500 access points in 49 x 53 m.",
    ),
    "street": DataSet(
        "real, 60 GHz",
        "real/street-train",
        ["real/street-test"],
        "64 beams from a passing car, with GPS positions and no heading. DeepSense 6G scenario 9, "
        "Alkhateeb et al., IEEE Commun. Mag., 2023; CC BY-NC-SA 4.0.",
        headline=False,
    ),
}
MODELS = {
    "DDND as published": Entrant(Options(recipe="paper"), only_on=("laps", "laps-reversed")),
    "`ddnd`": Entrant(Options("ddnd"), only_on=tuple(name for name in SETS if name != "roam")),
    "`tracker`": Entrant(Options("tracker")),
    "`label-free`": Entrant(Options("label-free"), only_on=("office", "loop", "corridor")),
}
