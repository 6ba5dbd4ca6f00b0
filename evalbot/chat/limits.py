"""Chat's limits: the `chat` section of the configuration, and the queues and rates that enforce it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from time import monotonic
from typing import Annotated

from msgspec import Meta, Struct

from evalbot.chat.messages import Message
from evalbot.service.rates import RateLimit
from evalbot.service.scheduler import Bounds, Scheduler

# Slots that slow users cannot take, so that any number of repeated endless loops cannot hold up a quick request.
RESERVED_SLOTS = 2

BUSY = "I am too busy just now. Please try again in a moment."
TOO_MANY = "Too many of your requests are waiting. I skip new ones until those are done."
TOO_LATE = "That waited too long for its turn, and I have not run it."
BACKLOG = "Too many replies are waiting to be sent, so I have not run that. I skip new requests until there is room."


class ChatLimits(Struct, frozen=True, kw_only=True):
    # For each user: more than anyone types, and few enough that a channel stays readable.
    requests_per_minute: Annotated[int, Meta(ge=1)] = 20
    # As many as the rate allows at once, so that a pasted burst is answered in full.
    waiting_per_user: Annotated[int, Meta(ge=0)] = 20
    # Quick requests clear a queue this long in well under a second.
    waiting_in_all: Annotated[int, Meta(ge=0)] = 128
    # After this long the channel has moved on, and an answer would only interrupt it.
    wait_seconds: Annotated[float, Meta(gt=0)] = 30


class Refused(Exception):
    """A request that is not run. The message is for its sender."""


class Limiter:
    """A request waits for its user's earlier ones, then for other changes to its scope, and last for a slot."""

    def __init__(self, limits: ChatLimits, max_running: int) -> None:
        self._max_running = max_running
        self._rate = RateLimit(limits.requests_per_minute)
        bounds = Bounds(when_full=partial(Refused, TOO_MANY), when_late=partial(Refused, TOO_LATE))
        self._scheduler = Scheduler(max_running, bounds, reserved=RESERVED_SLOTS)
        self._users = self._scheduler.add_queue(1, bounds)
        self._scopes = self._scheduler.add_queue(1, bounds)
        self.closed = False
        self.set_limits(limits)

    def set_limits(self, limits: ChatLimits) -> None:
        """What is already waiting keeps its place."""
        self._limits, self._max_admitted = limits, self._max_running + limits.waiting_in_all
        self._rate.per_minute = limits.requests_per_minute
        for queue in self._scheduler.queues:
            queue.bounds = queue.bounds._replace(max_seconds=limits.wait_seconds)
        self._users.bounds = self._users.bounds._replace(max_waiting=limits.waiting_per_user)

    @property
    def waiting(self) -> int:
        return self._scheduler.waiting

    @asynccontextmanager
    async def admit(self, message: Message) -> AsyncIterator[float]:
        """Refuse a message, or wait for its user's earlier ones. Gives its time of arrival, for `run`."""
        users = self._users
        users.refuse_if_full(message.user)
        # For a user with nothing waiting, only the number of users counts, or a few floods would lock everyone out.
        if (users.lengths.total() if users.would_wait(message.user) else len(users.lengths)) >= self._max_admitted:
            raise Refused(BUSY)
        if message.platform.rate_limited and self._rate.take(message.user):
            limit = self._limits.requests_per_minute
            raise Refused(f"Slow down, please: the rate limit is {limit} requests a minute, and I skip the rest.")
        arrived = monotonic()
        async with users.slot(message.user):
            yield arrived

    @asynccontextmanager
    async def run(self, message: Message, arrived: float, *, changes: bool) -> AsyncIterator[None]:
        """Hold a slot. Requests that change a scope's definitions go one at a time."""
        async with (
            self._scopes.slot(message.scope, since=arrived) if changes else nullcontext(),
            self._scheduler.run(message.user, since=arrived),
        ):
            if self.closed:
                raise Refused("I am shutting down, and have not run that.")
            yield
