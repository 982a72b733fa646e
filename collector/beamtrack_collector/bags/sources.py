"""The pose sources that a bag offers, and the choice among them."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from beamtrack_api.errors import BeamtrackError
from beamtrack_collector.bags.messages import ODOMETRY, POSITION, RECORDED, TRANSFORMS
from beamtrack_collector.bags.reading import Bag
from beamtrack_collector.bags.transforms import Hop, compose
from beamtrack_collector.resampling import Motion
from beamtrack_collector.up_axis import Up

BASE_FRAMES = ("base_link", "base_footprint")
COMMAND_WORDS = ("goal", "initialpose", "target", "setpoint")
"""Topics with these words say where a robot should be, or is guessed to be."""
MAX_LISTED = 12
MAX_UNCORRECTED = 10.0
"""Metres. No localiser lets a robot drive this far without correcting it."""

Tree = dict[tuple[str, str], Hop]


@dataclass(frozen=True)
class Source:
    name: str
    """As --source takes it."""
    frame: str
    hops: tuple[Hop, ...]
    robot: str
    """The namespace or frame prefix that sets it apart from other robots; often empty."""
    is_odometry: bool = False
    """Whether it is a topic of Odometry messages."""

    @property
    def in_map(self) -> bool:
        return _leaf(self.frame) == "map"

    @cached_property
    def uncorrected(self) -> Hop | None:
        """An edge that only pins the odometry to the map, as static_transform_publisher does."""
        for place, hop in enumerate(self.hops[:-1]):
            if hop.samples.changes:
                return None
            wheels = self.hops[place + 1]
            if _leaf(hop.name.partition(">")[2]).startswith("odom") and wheels.samples.changes:
                rows = wheels.samples.rows()
                each_second = np.unique(rows[:, RECORDED].round(), return_index=True)[1]
                driven = np.linalg.norm(np.diff(rows[each_second, POSITION], axis=0), axis=1).sum()
                identity = not hop.samples.rows()[0, POSITION.start : -1].any()
                if hop.static or identity or driven > MAX_UNCORRECTED:
                    return hop
        return None


class Sources:
    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._trees = _trees(bag)
        self._chains = [
            chain
            for topic, tree in self._trees.items()
            for base in _robots(tree)
            for frame in _fixed_frames(tree, base)
            if (chain := self._chain(topic, frame, base))
        ]
        self._topics = _topic_sources(bag)

    def motion(self, source: Source, up: Up | None = None) -> Motion:
        return compose(source.hops, source.frame, f"{self._bag.name} ({source.name})", up)

    def named(self, name: str) -> Source:
        """`/topic`, `frame:frame`, or `/namespace/tf:frame:frame` to choose among TF trees."""
        *topic, last = (part.strip().lstrip("/") for part in name.split(":"))
        if topic:
            trees = [each for each in self._trees if len(topic) == 1 or each == f"/{topic[0]}"]
            found = [chain for each in trees if (chain := self._chain(each, topic[-1], last))]
            found = [chain for chain in found if chain.name.count(":") == 1] or found
        else:
            found = [source for source in self._topics if source.name == f"/{last}"]
        if len(found) == 1:
            return found[0]
        if found and not topic:
            frames = " and ".join(sorted({source.frame for source in found}))
            raise BeamtrackError(
                f"{self._bag.name}: {name} mixes several robots or frames ({frames})"
            )
        problem = "is in several TF trees" if found else "gives no poses"
        raise self._refusal(f"{name} {problem}", found)

    def in_map(self) -> list[Source]:
        """Each robot's source in the map frame. TF comes first, since it has no gaps at rest."""
        chains = [chain for chain in self._chains if chain.in_map and not chain.uncorrected]
        robots = {chain.robot for chain in chains}
        topics = [
            source
            for source in self._topics
            if source.in_map and not any(word in source.name for word in COMMAND_WORDS)
        ]
        # With one robot, any topic may be its own, whatever the namespace.
        return chains + [each for each in topics if len(robots) != 1 and each.robot not in robots]

    def choose(self, name: str | None = None, station: str | None = None) -> Source:
        """The named source; else the only one in the map frame, or the one named as `station`."""
        if name:
            return self.named(name)
        candidates = self.in_map()
        if len(candidates) > 1:
            candidates = [each for each in candidates if each.robot == station] or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise self._refusal("has several sources in the map frame", candidates)
        for chain in self._chains:
            if chain.in_map and chain.uncorrected:
                raise BeamtrackError(
                    f"{self._bag.name}: {chain.uncorrected.name} never changes, so {chain.name} is "
                    "only odometry, which drifts; record a localiser's poses, or pass "
                    f"--source {chain.name} if it is exact, as in a simulator"
                )
        if len(others := [*self._chains, *self._topics]) == 1:
            self.motion(others[0])  # if it is unusable, say why rather than offer it
        raise self._refusal("has no poses in the map frame", [])

    def odometry(self, poses: Source) -> Source | None:
        """The wheel odometry of the robot that `poses` follows, if the bag makes it plain."""
        in_odom = [
            source
            for source in (*self._topics, *self._chains)
            if _leaf(source.frame).startswith("odom") and (source.is_odometry or ":" in source.name)
        ]
        if len({source.robot for source in (*self._chains, *self.in_map())}) > 1 or any(
            source.robot == poses.robot for source in in_odom
        ):
            in_odom = [source for source in in_odom if source.robot == poses.robot]
        # In order of preference: the topic /odom, the TF chain from odom, any other.
        for choice in (
            [source for source in in_odom if _leaf(source.name) == "odom"],
            [source for source in in_odom if not source.is_odometry],
            in_odom,
        ):
            if len(choice) == 1:
                return choice[0]
        return None

    def _chain(self, topic: str, frame: str, base: str) -> Source | None:
        hops = _path(self._trees[topic], frame, base)
        if all(hop.static for hop in hops):
            return None
        tree = "" if topic == "/tf" or len(self._trees) == 1 else f"{topic}:"
        return Source(f"{tree}{frame}:{base}", frame, hops, _prefix(topic) or _prefix(base))

    def _refusal(self, problem: str, sources: list[Source]) -> BeamtrackError:
        names = [
            source.name
            if ":" in source.name
            else f"{source.name} (in {source.frame or 'no frame'})"
            for source in sources or (*self._chains, *self._topics)
        ]
        if names:
            return BeamtrackError(
                f"{self._bag.name}: {problem}; pass --source with one of {_listed(names)}"
            )
        return BeamtrackError(
            f"{self._bag.name}: holds no poses, as its topics are "
            f"{_listed(self._bag.topics) or 'none'}; record /tf, /tf_static and /odom"
        )


def _trees(bag: Bag) -> dict[str, Tree]:
    """A tree for each TF topic, with the edges of the `_static` topic that goes with it."""
    trees: dict[str, Tree] = defaultdict(dict)
    for (topic, frame, child), samples in bag.series.items():
        if topic.type == TRANSFORMS:
            tree = trees[topic.name.removesuffix("_static")]
            static = topic.name.endswith("_static") or not (samples.stamped or samples.changes)
            if not static or (frame, child) not in tree:
                tree[frame, child] = Hop(f"{frame}>{child}", samples, static)
    shared = {pair: hop for pair, hop in trees.get("/tf", {}).items() if hop.static}
    return {name: shared | trees[name] for name in sorted(trees)}


def _topic_sources(bag: Bag) -> list[Source]:
    return [
        Source(
            topic.name,
            frame,
            (Hop(topic.name, samples, static=False),),
            _prefix(child) or _prefix(topic.name).partition("/")[0],
            is_odometry=topic.type == ODOMETRY,
        )
        for (topic, frame, child), samples in sorted(
            bag.series.items(), key=lambda item: item[0][0].name
        )
        if topic.type != TRANSFORMS
    ]


def _robots(tree: Tree) -> list[str]:
    """One base frame for each prefix or, in a tree without any, every frame that moves."""
    frames = sorted({frame for pair in tree for frame in pair})
    bases = {
        _prefix(frame): frame
        for base in BASE_FRAMES[::-1]
        for frame in frames
        if _leaf(frame) == base
    }
    return list(bases.values()) or sorted(
        child for (_, child), hop in tree.items() if not hop.static
    )


def _fixed_frames(tree: Tree, base: str) -> list[str]:
    """The root of a base frame's tree, and the base's ancestors that are called map or odom."""
    parents = {child: parent for parent, child in tree}
    above = [base]
    while above[-1] in parents:
        above.append(parents.pop(above[-1]))
    return [each for each in above[::-1] if each == above[-1] or _leaf(each) in ("map", "odom")]


def _path(tree: Tree, start: str, end: str) -> tuple[Hop, ...]:
    """The hops between two frames, up or down the tree; none if they are not connected."""
    neighbours = defaultdict(list)
    for (parent, child), hop in tree.items():
        neighbours[parent].append((child, hop))
        neighbours[child].append((parent, replace(hop, reversed=True)))
    paths: dict[str, tuple[Hop, ...]] = {start: ()}
    queue = deque([start])
    while queue and end not in paths:
        frame = queue.popleft()
        for neighbour, hop in neighbours[frame]:
            if neighbour not in paths:
                paths[neighbour] = (*paths[frame], hop)
                queue.append(neighbour)
    return paths.get(end, ())


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]


def _prefix(name: str) -> str:
    return name.rpartition("/")[0].lstrip("/")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more
