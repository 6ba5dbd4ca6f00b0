import asyncio

import pytest

from evalbot.service.tasks import until_set


async def test_work_that_ends_first_gives_its_result_or_its_error():
    assert await until_set(asyncio.Event(), asyncio.sleep(0, "done")) == "done"
    with pytest.raises(ValueError, match="literal"):
        await until_set(asyncio.Event(), asyncio.to_thread(int, "x"))


async def test_work_has_cleaned_up_on_return_and_does_not_start_once_the_event_is_set():
    event, steps = asyncio.Event(), []

    async def work():
        steps.append("started")
        event.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned up")

    for _ in range(2):
        assert await until_set(event, work()) is None
        assert steps == ["started", "cleaned up"]
