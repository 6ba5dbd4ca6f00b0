"""Flood control: limits the rate of outgoing lines, and shares that rate between channels and users."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from evalbot.adapters.irc.config import IrcConfig

log = logging.getLogger(__name__)

# Libera's server software allows five lines at once, and one is left for a PONG.
BURST = 4

# Builds a line just before it is sent, since its recipient may have changed nick by then, or left (None).
Compose = Callable[[], str | None]


class Pending(NamedTuple):
    compose: Compose
    expires: float


class Outbox:
    """Sends round-robin from its queues (one for each channel), and within a queue round-robin by user.

    Its size is bounded because replies expire and a command is never queued twice.
    """

    def __init__(self, config: IrcConfig, send: Callable[[str], None]) -> None:
        self._config = config
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._queues: dict[str, dict[str, deque[Pending]]] = {}  # at both levels, the first key is served next
        self._commands: dict[str, Callable[[], bool]] = {}  # queued line -> whether it is still wanted
        self._refilled_at = 0.0  # when a whole burst will be allowed again
        self._timer: asyncio.TimerHandle | None = None
        self.empty = asyncio.Event()
        self.empty.set()

    def command(self, line: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Queue a line such as JOIN or WHOIS. It never expires, but is skipped if it is no longer wanted."""
        is_new = line not in self._commands
        self._commands[line] = is_wanted
        if is_new:
            self._put("commands", "", Pending(lambda: line if self._commands.pop(line)() else None, math.inf))

    def reply(self, queue: str, user: str, compose: Compose) -> None:
        self._put(queue, user, Pending(compose, self._loop.time() + self._config.stale_after))

    def close(self) -> None:
        self._queues.clear()
        self._commands.clear()
        self.empty.set()

    def _put(self, queue: str, user: str, pending: Pending) -> None:
        self._queues.setdefault(queue, {}).setdefault(user, deque()).append(pending)
        self.empty.clear()
        if self._timer is None:
            self._send_what_is_due()

    def _send_what_is_due(self) -> None:
        self._timer = None
        interval = self._config.send_interval
        while self._queues:
            now = self._loop.time()
            due = self._refilled_at - (BURST - 1) * interval
            if due > now:
                self._timer = self._loop.call_at(due, self._on_timer)
                return
            if line := self._next().compose():
                self._refilled_at = max(self._refilled_at, now) + interval
                self._send(line)
        self.empty.set()

    def _next(self) -> Pending:
        queue = next(iter(self._queues))
        users = self._queues.pop(queue)
        user = next(iter(users))
        lines = users.pop(user)
        pending = lines.popleft()
        if lines:
            users[user] = lines
        if users:
            self._queues[queue] = users
        return pending

    def _on_timer(self) -> None:
        now = self._loop.time()
        dropped = 0
        for queue, users in list(self._queues.items()):
            for user, lines in list(users.items()):
                while lines and lines[0].expires < now:
                    lines.popleft()
                    dropped += 1
                if not lines:
                    del users[user]
            if not users:
                del self._queues[queue]
        if dropped:
            log.info("%s: dropped %d stale replies", self._config.network, dropped)
        self._send_what_is_due()
