"""Ten times more requests than the daemon can serve, over HTTP, where each refusal has an answer to time."""

import asyncio
import statistics
import time

import aiohttp

from tests.sandbox.processes import pss_mb

HOLD_SECONDS = 0.4
ADDRESSES = 16


async def overload(port, sandbox, keeper, seconds):
    """Each request fills most of its memory limit and holds it."""
    code = f"held = b'x' * ({sandbox['memory_limit_mb']} * 2**20 * 7 // 8); time.sleep({HOLD_SECONDS})"
    offered_rate = 10 * sandbox["max_running"] / HOLD_SECONDS
    peak = 0

    async def request(client):
        started = time.monotonic()
        async with client.post(f"http://127.0.0.1:{port}/api/eval", json={"code": code}) as response:
            body = await response.json()
            assert response.status == 200 or (response.status in (429, 503) and response.headers["Retry-After"]), body
            return response.status, time.monotonic() - started

    async def watch():
        nonlocal peak
        while True:
            peak = max(peak, await asyncio.to_thread(pss_mb, keeper))
            await asyncio.sleep(0.2)

    connectors = [aiohttp.TCPConnector(local_addr=(f"127.0.0.{n + 2}", 0), limit=0) for n in range(ADDRESSES)]
    clients = [aiohttp.ClientSession(connector=connector) for connector in connectors]
    watcher, started, requests = asyncio.create_task(watch()), time.monotonic(), []
    for count in range(int(offered_rate * seconds)):
        await asyncio.sleep(started + count / offered_rate - time.monotonic())
        requests.append(asyncio.create_task(request(clients[count % ADDRESSES])))
    answers = await asyncio.gather(*requests)
    watcher.cancel()
    for client in clients:
        await client.close()

    refusals = [took for status, took in answers if status != 200]
    bound = sandbox["max_running"] * sandbox["memory_limit_mb"] + sandbox["state_memory_mb"]
    print(
        f"overload: {len(answers)} requests at {offered_rate:.0f}/s, {len(refusals)} refused, "
        f"in a median of {statistics.median(refusals) * 1000:.1f} ms; the sandbox peaked at {peak:.0f} MB of {bound}"
    )
    assert len(answers) / 2 < len(refusals) < len(answers)
    assert peak < bound
