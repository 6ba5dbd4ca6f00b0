"""Runs the configured adapters side by side, until they end or a signal stops them."""

import asyncio
import logging
import resource
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import import_module

from evalbot import AsyncSandbox, SandboxError
from evalbot.adapters import console
from evalbot.chat.bot import Bot
from evalbot.definitions import Store
from evalbot.service.config import Config
from evalbot.service.logs import set_up_logging
from evalbot.service.tasks import until_set

log = logging.getLogger(__name__)

OK, FAILED, BAD_CONFIG, NO_SANDBOX = range(4)
# What adapters get, beyond the time limit of what is running, to send their last replies and say goodbye.
GOODBYE_SECONDS = 20

Adapter = Callable[[asyncio.Event], Awaitable[None]]


class CannotStart(Exception):
    """A bad setting that validation cannot find, such as a module that is not installed."""


def run(config: Config) -> int:
    """Run the daemon until it ends, and return the exit status."""
    set_up_logging(config.log_level, config.secrets())
    raise_descriptor_limit()
    try:
        return asyncio.run(_serve(config))
    except CannotStart as error:
        log.error("%s", error)
        return BAD_CONFIG
    except SandboxError as error:
        log.error("%s (`evalbot doctor` says more)", error)
        return NO_SANDBOX


def raise_descriptor_limit() -> None:
    """Each state and connection takes descriptors, and the usual soft limit of 1,024 is only there for select()."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _serve(config: Config) -> int:
    stopping, hurrying = asyncio.Event(), asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (hurrying if stopping.is_set() else stopping).set()
        )
    async with AsyncExitStack() as resources:
        box = web_box = await _open_sandbox(config, resources)
        if problem := (await box.call(box.sync.layers))["sessions and definitions"]:
            log.warning("there will be no sessions or definitions: %s", problem)
        if config.web and (config.irc or config.telegram):
            # In one sandbox, web users could take every slot, and all the memory for channels' definitions.
            web_box = await _open_sandbox(config, resources)
        bot = Bot(box, _open_store(config, box, resources), config.chat)
        adapters = _adapters(config, web_box, bot)
        working = asyncio.gather(*(_watch(name, adapter, stopping) for name, adapter in adapters.items()))
        await until_set(stopping, asyncio.shield(working))
        if not stopping.is_set():
            return OK if all(working.result()) else FAILED
        log.info("finishing what is running, then leaving")
        bot.wind_down()
        with suppress(TimeoutError):
            await asyncio.wait_for(until_set(hurrying, working), box.settings.time_limit + GOODBYE_SECONDS)
        return OK


async def _open_sandbox(config: Config, resources: AsyncExitStack) -> AsyncSandbox:
    try:
        return await resources.enter_async_context(AsyncSandbox(**config.sandbox.arguments()))
    except ValueError as error:
        raise CannotStart(f"sandbox: {error}") from None


def _open_store(config: Config, box: AsyncSandbox, resources: AsyncExitStack) -> Store:
    try:
        store = Store(box.sync, config.definitions, config.definition_limits)
    except OSError as error:
        raise CannotStart(f"definitions: cannot use the folder {config.definitions}: {error.strerror}") from None
    resources.callback(store.close)
    return store


def _adapters(config: Config, web_box: AsyncSandbox, bot: Bot) -> dict[str, Adapter]:
    """Keyed by their names in the log. Their libraries are large, so only those in use are imported."""

    def adapter(kind: str, *arguments: object) -> Adapter:
        return lambda stopping: import_module(f"evalbot.adapters.{kind}.adapter").serve(*arguments, stopping)

    adapters = {f"irc ({network.network})": adapter("irc", network, bot) for network in config.irc}
    if config.telegram:
        adapters["telegram"] = adapter("telegram", config.telegram, bot)
    if config.web:
        adapters["web"] = adapter("web", config.web, web_box)
    return adapters or {"console": partial(console.serve, bot)}


async def _watch(name: str, adapter: Adapter, stopping: asyncio.Event) -> bool:
    """Whether the adapter ended well. A failure is logged, and the other adapters go on."""
    try:
        await adapter(stopping)
    except Exception as error:
        expected = isinstance(error, OSError) or type(error).__module__.startswith("evalbot.")
        log.error("%s has stopped: %s", name, error, exc_info=not expected)
        return False
    return True
