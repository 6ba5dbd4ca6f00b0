"""Stays connected to one IRC network."""

import asyncio
import logging
import random
import time

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.session import Session
from evalbot.chat.bot import Bot

log = logging.getLogger(__name__)

# Waits of 2, 6, 18, 54 s and so on stay within the four connections a minute that Libera's server software allows.
FIRST_WAIT = 2.0
GROWTH = 3
LONGEST_WAIT = 300.0
# A connection that ends sooner than this counts as one more failure.
STEADY_SECONDS = 60


async def serve(config: IrcConfig, bot: Bot, stopping: asyncio.Event) -> None:
    """Never gives up: even a refused login or certificate may be the network's fault, and be mended there."""
    if not (config.realname or config.runners):
        log.warning("%s: networks ask that a bot say who runs it; set `realname` or `admins`", config.network)
    wait = FIRST_WAIT
    while not stopping.is_set():
        log.info("%s: connecting to %s port %d", config.network, *config.address)
        started = time.monotonic()
        session = Session(config, bot)
        reason = await run_until_stopped(session, stopping)
        if reason is None:
            return
        if session.arrived and time.monotonic() - started >= STEADY_SECONDS:
            wait = FIRST_WAIT
        # Everyone who was cut off together should not come back together.
        seconds = wait * random.uniform(1, 1.25)
        log.warning("%s: %s; trying again in %.0f s", config.network, reason, seconds)
        try:
            await asyncio.wait_for(stopping.wait(), seconds)
        except TimeoutError:
            wait = min(wait * GROWTH, LONGEST_WAIT)


async def run_until_stopped(session: Session, stopping: asyncio.Event) -> str | None:
    """Why the connection ended, or None if the bot was asked to stop."""
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(session.run())
        stopped = tasks.create_task(stopping.wait())
        await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
        if stopping.is_set():
            await session.leave()
        running.cancel()
        stopped.cancel()
    return None if stopping.is_set() else running.result()
