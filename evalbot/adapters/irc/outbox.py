"""Paces what the bot says, and shares the pace fairly."""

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

# Called when the line's turn comes, as its recipient may have been renamed by then, or have left (None).
Compose = Callable[[], str | None]


class Waiting(NamedTuple):
    compose: Compose
    expires: float


class Outbox:
    """Lanes take turns, and so do the users within a lane: neither a channel nor a person can crowd out another.

    The queue is bounded because replies expire, and a command waits in it only once, and only while it is wanted.
    """

    def __init__(self, config: IrcConfig, send: Callable[[str], None]) -> None:
        self._config = config
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[str, dict[str, deque[Waiting]]] = {}  # both levels are in order of turn
        self._commands: dict[str, Callable[[], bool]] = {}  # those that wait, and whether each is still wanted
        self._rested_at = 0.0  # when a whole burst will be allowed again
        self._timer: asyncio.TimerHandle | None = None
        self.empty = asyncio.Event()
        self.empty.set()

    def command(self, line: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Queue a line of the bot's own business. It never goes stale, and takes no turn if it is no longer wanted."""
        is_new = line not in self._commands
        self._commands[line] = is_wanted
        if is_new:
            self._put("commands", "", Waiting(lambda: line if self._commands.pop(line)() else None, math.inf))

    def reply(self, lane: str, user: str, compose: Compose) -> None:
        self._put(lane, user, Waiting(compose, self._loop.time() + self._config.stale_after))

    def close(self) -> None:
        self._lanes.clear()
        self._commands.clear()
        self.empty.set()

    def _put(self, lane: str, user: str, waiting: Waiting) -> None:
        self._lanes.setdefault(lane, {}).setdefault(user, deque()).append(waiting)
        self.empty.clear()
        if self._timer is None:
            self._send_what_is_due()

    def _send_what_is_due(self) -> None:
        self._timer = None
        interval = self._config.send_interval
        while self._lanes:
            now = self._loop.time()
            due = self._rested_at - (BURST - 1) * interval
            if due > now:
                self._timer = self._loop.call_at(due, self._wake)
                return
            if line := self._next().compose():
                self._rested_at = max(self._rested_at, now) + interval
                self._send(line)
        self.empty.set()

    def _next(self) -> Waiting:
        lane = next(iter(self._lanes))
        users = self._lanes.pop(lane)
        user = next(iter(users))
        queue = users.pop(user)
        waiting = queue.popleft()
        if queue:
            users[user] = queue
        if users:
            self._lanes[lane] = users
        return waiting

    def _wake(self) -> None:
        now = self._loop.time()
        dropped = 0
        for lane, users in list(self._lanes.items()):
            for user, queue in list(users.items()):
                while queue and queue[0].expires < now:
                    queue.popleft()
                    dropped += 1
                if not queue:
                    del users[user]
            if not users:
                del self._lanes[lane]
        if dropped:
            log.info("%s: dropped %d stale replies", self._config.network, dropped)
        self._send_what_is_due()
