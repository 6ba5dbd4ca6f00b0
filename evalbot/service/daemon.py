"""Runs the configured adapters side by side, until they end or a signal stops them."""

import asyncio
import logging
import resource
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import import_module
from typing import Any

import msgspec

from evalbot import AsyncSandbox, SandboxError
from evalbot.adapters import console
from evalbot.adapters.irc.network import IrcNetwork
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.chat.bot import Bot
from evalbot.chat.network import Network
from evalbot.chat.operating import duration
from evalbot.chat.overrides import FILE_NAME, Overrides
from evalbot.chat.replies import count
from evalbot.definitions import Store
from evalbot.service.config import Config, ConfigError, load, reloaded
from evalbot.service.links import Links
from evalbot.service.logs import set_up_logging
from evalbot.service.tasks import Tasks, until_set

log = logging.getLogger(__name__)

OK, FAILED, BAD_CONFIG, NO_SANDBOX = range(4)
# What adapters get, beyond the time limit of what is running, to send their last replies and say goodbye.
GOODBYE_SECONDS = 20

Adapter = Callable[..., Awaitable[None]]


class CannotStart(Exception):
    """A bad setting that validation cannot find, such as a module that is not installed."""


def run(config: Config, path: str | None = None) -> int:
    """Run the daemon until it ends, and return the exit status. `path` is the file to reload."""
    set_up_logging(config.log_level, config.secrets(), config.log_requests)
    raise_descriptor_limit()
    try:
        return asyncio.run(_serve(config, path))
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


class _Control:
    """Reloads the configuration, and reports on the running bot."""

    def __init__(
        self, config: Config, path: str | None, bot: Bot, box: AsyncSandbox, networks: list[Network[Any]]
    ) -> None:
        self._config, self._path, self._bot, self._box, self._networks = config, path, bot, box, networks
        self._secrets = set(config.secrets())
        self._started = time.monotonic()
        self._reloading = asyncio.Lock()

    async def reload_on(self, asked: asyncio.Event) -> None:
        while await asked.wait():
            asked.clear()
            await self.reload()

    async def reload(self) -> str:
        if self._path is None:
            return "There is no configuration file to read."
        async with self._reloading:
            try:
                new = await asyncio.to_thread(load, self._path)
                config, waiting = await asyncio.to_thread(reloaded, self._config, new)
            except (ConfigError, ValueError) as error:
                log.error("not reloaded, and nothing has changed: %s", error)
                return f"Not reloaded, and nothing has changed: {error}"
            self._config = config
            self._secrets.update(new.secrets())
            set_up_logging(config.log_level, self._secrets, config.log_requests)
            self._bot.limiter.set_limits(config.chat)
            for network, section in zip(self._networks, (*config.irc, config.telegram), strict=False):
                network.config = section
                network.on_change(None)
            await self.reconcile()
        restart = f"; a restart is needed for {', '.join(waiting)}" if waiting else ""
        log.log(logging.WARNING if waiting else logging.INFO, "reloaded the configuration%s", restart)
        return f"Reloaded the configuration{restart}."

    async def reconcile(self) -> None:
        for network in self._networks:
            try:
                await network.overrides.reconcile(network.name, network.is_configured)
            except OSError as error:
                log.error("cannot save the overrides: %s", error)

    def status(self) -> str:
        networks = [f"{each.name} is {'connected' if each.connected else 'DOWN'}" for each in self._networks]
        statuses, stats = self._bot.statuses, self._box.stats()
        outcomes = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
        parts = [
            f"Up for {duration(time.monotonic() - self._started)}",
            *networks,
            count(statuses.total(), "request") + (f" ({outcomes})" if outcomes else ""),
            f"{stats.running} running, {self._bot.limiter.waiting} waiting",
            f"{count(stats.states, 'loaded state')} in {stats.state_bytes >> 20} MB",
        ]
        return "; ".join(parts)


async def _serve(config: Config, path: str | None) -> int:
    stopping, hurrying, reloading = asyncio.Event(), asyncio.Event(), asyncio.Event()
    if path is not None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloading.set)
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
        links = Links(config.links) if config.links else None
        bot = Bot(box, _open_store(config, box, resources), config.chat, links)
        networks = _networks(config)
        control = bot.control = _Control(config, path, bot, box, networks)
        await control.reconcile()
        monitor = None
        if config.monitoring or (config.web and networks):
            monitor = import_module("evalbot.service.metrics").ChatMonitor(bot, box, networks)
        # These do not keep the daemon alive once the adapters have ended.
        tasks = Tasks()
        resources.push_async_callback(tasks.wait)
        resources.callback(tasks.cancel)
        tasks.start(control.reload_on(reloading))
        for name, address, served in ("links", config.links, links), ("monitoring", config.monitoring, monitor):
            if address:
                listener = _lazy("service.listeners", f"serve_{name}", address, served)
                tasks.start(_watch(name, listener))
        adapters = {each.name: _lazy(f"adapters.{each.key[0]}.adapter", "serve", each, bot) for each in networks}
        if config.web:
            adapters["web"] = _lazy("adapters.web.adapter", "serve", config.web, web_box, monitor)
        adapters = adapters or {"console": partial(console.serve, bot)}
        working = asyncio.gather(*(_watch(name, partial(adapter, stopping)) for name, adapter in adapters.items()))
        await until_set(stopping, asyncio.shield(working))
        if not stopping.is_set():
            return OK if all(working.result()) else FAILED
        log.info("finishing what is running, then leaving")
        bot.wind_down()
        longest = max([box.settings.time_limit, *(channel.time_limit or 0 for channel in config.channels())])
        with suppress(TimeoutError):
            await asyncio.wait_for(until_set(hurrying, working), longest + GOODBYE_SECONDS)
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


def _networks(config: Config) -> list[Network[Any]]:
    try:
        overrides = Overrides(config.definitions)
    except (OSError, msgspec.DecodeError) as error:
        raise CannotStart(f"definitions: cannot read {FILE_NAME}; mend or remove it: {error}") from None
    networks: list[Network[Any]] = [IrcNetwork(section, overrides) for section in config.irc]
    return [*networks, TelegramNetwork(config.telegram, overrides)] if config.telegram else networks


def _lazy(module: str, function: str, *arguments: object) -> Adapter:
    """The adapters' libraries are large, so only those in use are imported."""
    return lambda *more: getattr(import_module(f"evalbot.{module}"), function)(*arguments, *more)


async def _watch(name: str, adapter: Adapter) -> bool:
    """Whether the adapter ended well. A failure is logged, and the other adapters go on."""
    try:
        await adapter()
    except Exception as error:
        expected = isinstance(error, OSError) or type(error).__module__.startswith("evalbot.")
        log.error("%s has stopped: %s", name, error, exc_info=not expected)
        return False
    return True
