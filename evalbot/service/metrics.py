"""Health, and counters and gauges in Prometheus's text format."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from evalbot import AsyncSandbox, Result
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message
from evalbot.chat.network import Network

CONTENT_TYPE = CONTENT_TYPE_LATEST
STATUSES = ("ok", "error", "rejected", "timeout", "memory", "output_limit", "crashed", "incomplete")
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, box: AsyncSandbox, waiting: Callable[[], int], sessions: Callable[[], int]) -> None:
        self.chat: ChatMonitor | None = None  # if this daemon serves chat too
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
        return generate_latest(self._registry) + (self.chat.report() if self.chat else b"")


class ChatMonitor:
    def __init__(self, bot: Bot, box: AsyncSandbox, networks: Sequence[Network[Any]]) -> None:
        self._networks = networks
        registry = self._registry = CollectorRegistry()
        labels = ["network", "status"]
        self._requests = Counter("evalbot_chat_requests", "Requests in chat", labels, registry=registry)
        self._latency = Histogram(
            "evalbot_chat_request_seconds", "Time waiting for a turn and running", buckets=BUCKETS, registry=registry
        )
        connected = Gauge("evalbot_chat_connected", "1 while a network is up", ["network"], registry=registry)
        for network in networks:
            connected.labels(network.name).set_function(partial(getattr, network, "connected"))
            self._requests.labels(network.name, "ok")
        gauges: list[tuple[str, str, Callable[[], float]]] = [
            ("queue_depth", "Requests waiting for a turn", lambda: bot.limiter.waiting),
            ("running", "Evaluations running", lambda: box.stats().running),
            ("live_states", "Parked processes of definitions", lambda: box.stats().states),
            ("state_bytes", "Memory counted against state_memory_mb", lambda: box.stats().state_bytes),
        ]
        for name, meaning, read in gauges:
            Gauge(f"evalbot_chat_{name}", meaning, registry=registry).set_function(read)
        bot.on_request = self._count

    def _count(self, message: Message, status: str, seconds: float) -> None:
        self._requests.labels(message.network.name if message.network else "console", status).inc()
        if status != "refused":
            self._latency.observe(seconds)

    def problem(self) -> str | None:
        """Names no network, since a health check needs no token."""
        down = sum(not network.connected for network in self._networks)
        return f"{down} of {len(self._networks)} chat networks down" if down else None

    def report(self) -> bytes:
        return generate_latest(self._registry)
