import asyncio
import random
from time import monotonic

import pytest

from evalbot.service import scheduler
from evalbot.service.scheduler import Bounds, KeyedQueue, Scheduler


async def test_queues_lose_no_slot_to_cancellation_or_refusal():
    chance, queues = random.Random(1), KeyedQueue(2, Bounds(5, 0.002))
    inside, outcomes = [], set()

    async def request(key):
        async with queues.slot(key):
            inside.append(key)
            try:
                assert inside.count(key) <= 2
                await asyncio.sleep(chance.random() / 500)
            finally:
                inside.remove(key)

    for _ in range(30):
        tasks = [asyncio.create_task(request(chance.choice("ab"))) for _ in range(20)]
        for task in chance.sample(tasks, 5):
            await asyncio.sleep(0)
            task.cancel()
        outcomes |= set(map(type, await asyncio.gather(*tasks, return_exceptions=True)))
    assert outcomes == {type(None), asyncio.QueueFull, TimeoutError, asyncio.CancelledError}
    async with queues.slot("a"), queues.slot("a"), queues.slot("b"), queues.slot("b"):
        assert queues.waiting == 0


async def enter(slot):
    async with slot:
        return "ran"


async def test_a_wait_counts_from_arrival_and_a_free_slot_is_never_late():
    queue, long_ago = KeyedQueue(1, Bounds(max_seconds=1000)), monotonic() - 1000
    async with queue.slot(since=long_ago):
        with pytest.raises(TimeoutError):
            await enter(queue.slot(since=long_ago))
    assert not queue.lengths


async def test_work_that_resumes_is_not_refused():
    slots = Scheduler(1, Bounds(max_waiting=0, max_seconds=0))
    async with slots.run("alice"):
        with pytest.raises(asyncio.QueueFull):
            await enter(slots.run("bob"))
        resumed = asyncio.create_task(enter(slots.run("bob", resuming=True)))
        await asyncio.sleep(0.01)
        assert slots.waiting == 1
    assert await resumed == "ran"


async def test_slow_users_leave_the_reserved_slots_free(monkeypatch):
    now = 0
    monkeypatch.setattr(scheduler, "monotonic", lambda: now)
    slots = Scheduler(2, Bounds(max_waiting=0), reserved=1)
    async with slots.run("eve"), slots.run("mallory"):
        now += 2 * scheduler.SLOW_SECONDS
    async with slots.run("eve"):
        with pytest.raises(asyncio.QueueFull):
            await enter(slots.run("mallory"))
        assert await enter(slots.run("bob")) == "ran"


async def test_a_quick_request_does_not_make_a_slow_user_quick_but_time_does(monkeypatch):
    now = 0
    monkeypatch.setattr(scheduler, "monotonic", lambda: now)
    slots = Scheduler(2, Bounds(max_waiting=0), reserved=1)
    async with slots.run("mallory"):
        now += 5
    await enter(slots.run("mallory"))
    async with slots.run("eve"):
        with pytest.raises(asyncio.QueueFull):
            await enter(slots.run("mallory"))
        now += 4 * scheduler.HALF_LIFE_SECONDS
        assert await enter(slots.run("mallory")) == "ran"


async def test_whoever_has_run_least_goes_first(monkeypatch):
    now, order = 0, []
    monkeypatch.setattr(scheduler, "monotonic", lambda: now)
    slots = Scheduler(1)

    async def request(user, seconds=0):
        nonlocal now
        async with slots.run(user):
            order.append(user)
            now += seconds

    await request("heavy", 9)
    await request("light", 1)
    async with slots.run("eve"):
        waiting = [asyncio.create_task(request(user)) for user in ("heavy", "light", "new", "newer")]
        await asyncio.sleep(0)
    await asyncio.gather(*waiting)
    assert order[2:] == ["new", "newer", "light", "heavy"]


async def test_only_what_lasts_in_a_reserved_slot_is_preempted_and_only_for_somebody():
    slots, stopped = Scheduler(3, reserved=1), {user: asyncio.Event() for user in ("wide", "last")}

    async def endless(user, width):
        async with slots.run(user, slots=width, preempt=stopped[user].set) as turn:
            await stopped[user].wait()
        return turn.preempted

    wide, last = asyncio.create_task(endless("wide", 2)), asyncio.create_task(endless("last", 1))
    await asyncio.sleep(2 * scheduler.RESERVED_SECONDS)
    assert not last.done()
    assert await enter(slots.run("bob")) == "ran"
    stopped["wide"].set()
    assert (await wide, await last, slots.waiting) == (False, True, 0)
