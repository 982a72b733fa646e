"""Prometheus metrics. Most are read from plain counters, and cost nothing until asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from beamtrack_inference.scoring.faults import ROUTER_FAULTS
from beamtrack_inference.service.feed import Feed
from beamtrack_inference.service.push import Hub

SOLVE_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0)


class Metrics(Collector):
    def __init__(self, feed: Feed, hub: Hub, swaps: Mapping[str, int]) -> None:
        self._feed, self._hub, self._swaps = feed, hub, swaps
        self.responses: Counter[int] = Counter()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.solve_seconds = Histogram(
            "beamtrack_solve_seconds",
            "The model's time for one batch of windows",
            buckets=SOLVE_BUCKETS,
            registry=self._registry,
        )

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        feed, locator = self._feed, self._feed.locator
        stations, routers = locator.stations(), feed.routers()
        statuses = Counter(warming_up=0, tracking=0, coasting=0, lost=0)
        statuses.update(station.status for station in stations)
        messages = Counter(feed.subscriber.counts)
        messages.update(feed.ignored)
        responses = {str(code): count for code, count in self.responses.items()}
        connected = {name: state == "connected" for name, state in feed.subscriber.states.items()}
        counters: list[tuple[str, str, str, Mapping[str, float]]] = [
            ("stream_messages", "Stream messages", "outcome", messages),
            ("windows", "Windows given to the model, or turned away", "outcome", locator.counts),
            ("model_swaps", "Changes of the model file", "outcome", self._swaps),
            ("http_responses", "HTTP responses", "code", responses),
        ]
        gauges: list[tuple[str, str, str, Mapping[str, float]]] = [
            ("model", "The model being served", "id", {locator.model.id: 1}),
            ("stream_connected", "Whether a publisher is there", "address", connected),
            ("stations", "Stations", "status", statuses),
            ("sweep_age_seconds", "Since the last", "station", {s.id: s.age for s in stations}),
            ("router_sweep_rate", "A second", "router", {r.id: r.rate or 0 for r in routers}),
        ]
        for kind, families in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            for name, meaning, label, values in families:
                family = kind(f"beamtrack_{name}", meaning, labels=[label])
                for key, value in values.items():
                    family.add_metric([key], value)
                yield family
        faults = GaugeMetricFamily(
            "beamtrack_router_faults", "Stations that find it so", labels=["router", "fault"]
        )
        for router, fault in product(routers, ROUTER_FAULTS):
            faults.add_metric([router.id, fault], list(router.faults.values()).count(fault))
        yield faults
        yield GaugeMetricFamily("beamtrack_websockets", "Open now", len(self._hub.readers))
