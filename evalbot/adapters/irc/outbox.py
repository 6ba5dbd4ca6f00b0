"""Flood control: limits the rate of outgoing lines, and shares that rate between channels and users."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from evalbot.adapters.irc.config import IrcConfig

# Libera's server software allows five lines at once, and one is left for a PONG.
BURST = 4
# In place of a user: the line waits until the rest of its queue has been sent.
LAST = "last"

# Builds a line just before it is sent, since its recipient may have changed nick by then, or left (None).
Compose = Callable[[], str | None]


class Outbox:
    """Sends round-robin from its queues (one for each channel), and within a queue round-robin by user.

    It drops no reply. Its size is bounded because a request is run only if there is `room`, and a command is never
    queued twice.
    """

    def __init__(self, config: IrcConfig, send: Callable[[str], None]) -> None:
        self.config = config
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._queues: dict[str, dict[str, deque[Compose]]] = {}  # at both levels, the first key is served next
        self._commands: dict[str, Callable[[], bool]] = {}  # queued line -> whether it is still wanted
        self._refilled_at = 0.0  # when a whole burst will be allowed again
        self._timer: asyncio.TimerHandle | None = None
        self.empty = asyncio.Event()
        self.empty.set()

    def command(self, line: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Queue a line such as JOIN or WHOIS. It is skipped if it is no longer wanted."""
        is_new = line not in self._commands
        self._commands[line] = is_wanted
        if is_new:
            self._put("commands", "", lambda: line if self._commands.pop(line)() else None)

    def reply(self, queue: str, user: str, compose: Compose) -> None:
        self._put(queue, user, compose)

    def room(self) -> float:
        """How many more lines could be sent within `stale_after`."""
        interval, now = self.config.send_interval, self._loop.time()
        if not interval:
            return math.inf
        waiting = sum(len(lines) for users in self._queues.values() for lines in users.values())
        return BURST + (self.config.stale_after - max(0, self._refilled_at - now)) / interval - waiting

    def waiting_for(self, user: str) -> int:
        return sum(len(users.get(user, ())) for users in self._queues.values())

    def close(self) -> None:
        self._queues.clear()
        self._commands.clear()
        self.empty.set()

    def _put(self, queue: str, user: str, pending: Compose) -> None:
        self._queues.setdefault(queue, {}).setdefault(user, deque()).append(pending)
        self.empty.clear()
        if self._timer is None:
            self._send_what_is_due()

    def _send_what_is_due(self) -> None:
        self._timer = None
        interval = self.config.send_interval
        while self._queues:
            now = self._loop.time()
            due = self._refilled_at - (BURST - 1) * interval
            if due > now:
                self._timer = self._loop.call_at(due, self._send_what_is_due)
                return
            if line := self._next()():
                self._refilled_at = max(self._refilled_at, now) + interval
                self._send(line)
        self.empty.set()

    def _next(self) -> Compose:
        queue = next(iter(self._queues))
        users = self._queues.pop(queue)
        user = next((user for user in users if user != LAST), LAST)
        lines = users.pop(user)
        pending = lines.popleft()
        if lines:
            users[user] = lines
        if users:
            self._queues[queue] = users
        return pending
