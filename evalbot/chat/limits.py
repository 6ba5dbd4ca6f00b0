"""Chat's limits: the `chat` section of the configuration, and the queues and rates that enforce it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from time import monotonic
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from evalbot import Stop
from evalbot.chat.messages import Message
from evalbot.service.rates import RateLimit
from evalbot.service.scheduler import Bounds, KeyedQueue, Scheduler

T = TypeVar("T")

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
    """A request waits for its user's earlier ones, for its scope to load or be free to change, and last for a slot."""

    def __init__(self, limits: ChatLimits, max_running: int) -> None:
        self._max_running = max_running
        self._rate = RateLimit(limits.requests_per_minute)
        bounds = Bounds(when_full=partial(Refused, TOO_MANY), when_late=partial(Refused, TOO_LATE))
        self._scheduler = Scheduler(max_running, bounds, reserved=RESERVED_SLOTS)
        self._users = self._scheduler.add_queue(1, bounds)
        self._scopes = self._scheduler.add_queue(1, bounds)
        self._loads = KeyedQueue()  # no bound on the wait, since loading has its own
        self.closed = False
        self.set_limits(limits)

    def set_limits(self, limits: ChatLimits) -> None:
        """What is already waiting keeps its place."""
        self._limits, self._max_admitted = limits, self._max_running + limits.waiting_in_all
        self._rate.per_minute = limits.requests_per_minute
        self._scheduler.bounds = self._scheduler.bounds._replace(max_seconds=limits.wait_seconds)
        for queue in self._users, self._scopes:
            queue.bounds = queue.bounds._replace(max_seconds=limits.wait_seconds)
        self._users.bounds = self._users.bounds._replace(max_waiting=limits.waiting_per_user)

    @property
    def waiting(self) -> int:
        return self._scheduler.waiting + self._loads.waiting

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

    def loading(self, scope: Hashable) -> AbstractAsyncContextManager[None]:
        """One request loads a scope, and the others wait here, where they hold no slot."""
        return self._loads.slot(scope)

    def changing(self, message: Message, arrived: float) -> AbstractAsyncContextManager[None]:
        """New definitions in a scope go one at a time, as each has to run on top of the last."""
        return self._scopes.slot(message.scope, since=arrived)

    async def run(
        self,
        user: Hashable,
        work: Callable[[Stop], Awaitable[T]],
        stands: Callable[[T], bool],
        arrived: float,
        stop: Stop,
        slots: int = 1,
    ) -> T:
        """Do the work in a slot. If it is preempted it starts again later, unless its result `stands` all the same."""
        while True:
            attempt = Stop()
            async with self._scheduler.run(user, since=arrived, slots=slots, preempt=attempt.set) as turn:
                if self.closed:
                    raise Refused("I am shutting down, and have not run that.")
                stop.watch(attempt.set)  # for good: if this task is cancelled, `stop` is set after it has left
                result = await work(attempt)
            if not turn.preempted or stop.is_set() or stands(result):
                return result
