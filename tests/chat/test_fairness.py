"""Slow jobs here sleep far longer than a test lasts, so an answer that arrives at all did not wait for them."""

import asyncio

import pytest

from evalbot import AsyncSandbox
from evalbot.chat.limits import BUSY, RESERVED_SLOTS
from evalbot.service.scheduler import SLOW_SECONDS

ENDLESS = "> time.sleep(50)"
PLACES = 6


@pytest.fixture(autouse=True)
async def leave_nothing_running(open_room):
    yield
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await open_room().until_running(0)


async def quickly(room, text, user, **fields):
    return await asyncio.wait_for(room.say(text, user, **fields), 25)


async def test_one_users_messages_are_answered_in_order(room):
    texts = ["@let a = time.sleep(0.1) or 1", "@let a += 1", "@help", "> str(a) * 500", "@more"]
    finished = []
    tasks = [room.start(text) for text in texts]
    for task in tasks:
        task.add_done_callback(finished.append)
    replies = await asyncio.gather(*tasks)
    assert finished == tasks
    assert replies[-1].endswith("222'")


async def test_a_flood_runs_one_job_and_gets_one_notice(open_room):
    room = open_room(waiting_per_user=3)
    flood = [room.start(ENDLESS, "eve", scope=("test", str(number))) for number in range(200)]
    await room.until_running(1)
    assert await quickly(room, "> 1+1", "bob") == "2"
    await room.until_running(1)
    refusals = [task.result() for task in flood if task.done()]
    assert len(refusals) == 196
    assert [reply for reply in refusals if reply] == [refusals[0]]


async def test_a_few_floods_do_not_fill_the_queue_for_others(open_room):
    room = open_room(waiting_in_all=4)
    floods = [room.start(ENDLESS, user) for _ in range(20) for user in "abc"]
    await room.until_running(3)
    assert sum(not task.done() for task in floods) == PLACES + 4
    assert await quickly(room, "> 1+1", "bob") == "2"


async def test_any_number_of_repeated_slow_jobs_leave_room_for_a_quick_one(room):
    users = [f"user{number}" for number in range(PLACES + 2)]
    await asyncio.gather(*(room.say(f"> time.sleep({SLOW_SECONDS + 0.1})", user) for user in users))
    loops = [room.start(ENDLESS, user) for user in users]
    await room.until_running(PLACES - RESERVED_SLOTS)
    assert await quickly(room, "> 1+1", "bob") == "2"
    assert not any(task.done() for task in loops)


async def test_strangers_who_take_every_slot_give_way_to_a_quick_request(room):
    loops = [room.start(text, f"user{number}") for number in range(PLACES * 2) for text in ("> 1", ENDLESS)][1::2]
    await room.until_running(PLACES)
    assert await quickly(room, "> 1+1", "bob") == "2"
    assert not any(task.done() for task in loops)


async def test_a_preempted_request_runs_again_and_defines_once(room):
    loops = [room.start(ENDLESS, f"user{number}") for number in range(PLACES - 1)]
    await room.until_running(PLACES - 1)
    definition = room.start("@let a = time.sleep(2)")
    await room.until_running(PLACES)
    assert await quickly(room, "> 1+1", "bob", scope=("test", "#b")) == "2"
    for task in loops:
        task.cancel()
    assert await definition == "Defined a (entry 1)"


async def test_those_who_wait_for_a_channel_to_load_hold_no_slot(room):
    await room.say("@let a = 1")
    (path,) = room.folder.glob("*.py")
    path.write_text("time.sleep(50)")
    waiting = [room.start("> a", f"user{number}") for number in range(PLACES * 3)]
    await room.until_running(1)
    assert await quickly(room, "> 1+1", "bob", scope=("test", "#b")) == "2"
    assert room.bot.limiter.waiting == len(waiting) - 1


async def test_a_slow_undo_delays_no_definition(room):
    await room.say("@let early = 1", "eve")
    await room.say("@let slow = 'early' in globals() or time.sleep(50)")
    (path,) = room.folder.glob("*.py")
    path.write_text(path.read_text().replace('"seconds": ', '"seconds": 50, "was": '))
    assert await room.say("> slow") == "True"
    undo = room.start("@undo", "eve")
    await room.until_running(1)
    assert await quickly(room, "@let b = 1", "bob") == "Defined b (entry 3)"
    assert await quickly(room, "@undo", "bob") == "Took back entry 3 (b)"
    assert not undo.done()


async def test_slow_definitions_do_not_delay_their_channel(room):
    await room.say("@let a = 1")
    definitions = [room.start("@let a = time.sleep(50)", f"user{number}") for number in range(PLACES * 2)]
    await room.until_running(1)
    assert await quickly(room, "> a + 1", "bob") == "2"
    assert await quickly(room, "@defs", "bob") == "1 name: a"
    assert (await quickly(room, "@let b = 1", "bob", scope=("test", "#b"))).startswith("Defined")
    assert not any(task.done() for task in definitions)


async def test_overload_is_refused_at_once_and_passes(open_room):
    room = open_room(waiting_in_all=2)
    loops = [room.start(ENDLESS, f"user{number}") for number in range(PLACES + 2)]
    await room.until_running(PLACES)
    assert await quickly(room, "> 1+1", "bob") == BUSY
    for task in loops:
        task.cancel()
    await room.until_running(0)
    assert await quickly(room, "> 1+1", "bob") == "2"


async def test_a_request_that_waits_too_long_is_not_run(open_room):
    room = open_room(wait_seconds=0.05)
    room.start(ENDLESS)
    await room.until_running(1)
    assert "waited too long" in await quickly(room, "@let a = 1", "alice")
    assert await room.say("@defs", "bob") == "Nothing is defined here."


async def test_the_rate_is_for_each_user_with_a_single_notice(open_room):
    room = open_room(requests_per_minute=2)
    texts = ["> 1", "@help", "chatter", "> I agree with that", "> 3", "> 4", "@help"]
    first, _, *rest = await asyncio.gather(*map(room.start, texts))
    assert first == "1"
    assert [reply and reply[:9] for reply in rest] == [None, None, "Slow down", None, None]
    assert await room.say("> 5", "bob") == "5"


async def test_a_flood_of_loops_that_read_like_prose_gets_its_notice(open_room):
    room = open_room(requests_per_minute=1)
    room.start("> while 1: pass")
    await room.until_running(1)
    assert (await room.say("> while 1: pass")).startswith("Slow down")


async def test_winding_down_finishes_what_runs_and_refuses_what_waits(open_room):
    started, wound_down = asyncio.Event(), asyncio.Event()

    async def hold():
        started.set()
        await wound_down.wait()

    async with AsyncSandbox(host={"hold": hold}, time_limit=60) as box:
        room = open_room(box)
        running, waiting = room.start("> hold() or 1"), room.start("> 2")
        await started.wait()
        room.bot.wind_down()
        wound_down.set()
        assert await running == "1"
        assert "shutting down" in await waiting
