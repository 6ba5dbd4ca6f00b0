"""Counters and gauges, in Prometheus's text format."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from evalbot import AsyncSandbox, Result

CONTENT_TYPE = CONTENT_TYPE_LATEST
STATUSES = ("ok", "error", "rejected", "timeout", "memory", "output_limit", "crashed", "incomplete")
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, box: AsyncSandbox, waiting: Callable[[], int], sessions: Callable[[], int]) -> None:
        registry = self._registry = CollectorRegistry()
        evaluations = Counter("evalbot_evaluations", "Evaluations over HTTP", ["status"], registry=registry)
        self._evaluations = {status: evaluations.labels(status) for status in STATUSES}
        self._latency = Histogram(
            "evalbot_evaluation_seconds", "Time waiting for a turn and running", buckets=BUCKETS, registry=registry
        )
        self.refusals = Counter("evalbot_refusals", "Requests refused, by HTTP status", ["code"], registry=registry)
        gauges: list[tuple[str, str, Callable[[], float]]] = [
            ("evalbot_queue_depth", "Evaluations waiting for a turn", lambda: waiting() + box.stats().waiting),
            ("evalbot_running", "Evaluations running", lambda: box.stats().running),
            ("evalbot_live_states", "Parked processes of sessions", lambda: box.stats().states),
            ("evalbot_state_bytes", "Memory counted against state_memory_mb", lambda: box.stats().state_bytes),
            ("evalbot_sessions", "Open web sessions", sessions),
        ]
        for name, meaning, read in gauges:
            Gauge(name, meaning, registry=registry).set_function(read)

    def count(self, result: Result, waited: float) -> None:
        self._evaluations[result.status].inc()
        self._latency.observe(waited + result.seconds)

    def report(self) -> bytes:
        return generate_latest(self._registry)
