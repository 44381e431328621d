"""What /metrics reports, in Prometheus's text format. No label holds an id."""

import os
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from daskrec.ranking.layout import Entries
from daskrec.serving.live import LiveModel

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where several workers keep their counts, so that any can report all
BUCKETS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5
SOURCES = "model", "mixed", "popular", "empty"


class Metrics:
    def __init__(self, live: LiveModel) -> None:
        self._live = live
        own = CollectorRegistry()
        requests = Counter("daskrec_requests", "Requests answered.", ["route", "status"], registry=own)
        seconds = Histogram(
            "daskrec_request_seconds",
            "From a request's arrival to its answer.",
            ["route"],
            buckets=BUCKETS,
            registry=own,
        )
        lists = Counter("daskrec_lists", "Lists of /recommend, by what filled them.", ["source"], registry=own)
        self._requests = cache(requests.labels)
        self._seconds = cache(seconds.labels)
        self._lists = {source: lists.labels(source) for source in SOURCES}
        self._counts = MultiProcessCollector(None) if SHARED_FOLDER in os.environ else own

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def count_list(self, entries: Entries) -> None:
        """Popular items come after the model's, so the first and the last entry show the list's sources."""
        if not entries:
            source = "empty"
        elif entries[0]["source"] == entries[-1]["source"]:
            source = entries[0]["source"]
        else:
            source = "mixed"
        self._lists[source].inc()

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        families = [family for family in self._counts.collect() if family.name.startswith("daskrec_")]
        yield from families
        samples = (sample for family in families for sample in family.samples)
        lists = {sample.labels["source"]: sample.value for sample in samples if sample.name == "daskrec_lists_total"}
        share = (lists["popular"] + lists["mixed"]) / max(sum(lists.values()), 1)
        yield GaugeMetricFamily("daskrec_fallback_share", "Of all lists, those that needed popular items.", share)
        snapshot = self._live.current
        yield GaugeMetricFamily("daskrec_model_age_seconds", "Since the model was saved.", snapshot.age)
        stale = self._live.error is not None
        yield GaugeMetricFamily("daskrec_model_stale", "1 if a newer model or file could not be loaded.", stale)
        info = GaugeMetricFamily("daskrec_model_info", "The model that is served.", labels=["model", "version"])
        info.add_metric([snapshot.model.name, snapshot.version], 1)
        yield info
