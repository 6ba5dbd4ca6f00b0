"""Stays connected to one IRC network: connects, hands each line to the part that handles it, and reconnects."""

import asyncio
import itertools
import logging
import time
from functools import partial

from evalbot.adapters.irc.channels import AutoJoin, Roster
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.messages import Responder
from evalbot.adapters.irc.network import IrcNetwork
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.registration import Registration
from evalbot.chat.bot import Bot
from evalbot.service.backoff import backoff
from evalbot.service.tasks import until_set

log = logging.getLogger(__name__)

# Waits of 2, 6, 18, 54 s and so on stay within the four connections a minute that Libera's server software allows.
reconnect_delays = partial(backoff, 2, 300, factor=3, jitter=0.25)
# A connection that lasts this long resets the back-off.
STABLE_SECONDS = 60
# The connection is checked this many times in each ping_timeout: every 30 s, by default.
CHECKS_PER_TIMEOUT = 4
# Retrying a refused JOIN more often than this (every five minutes, by default) would annoy the channel's operators.
CHECKS_PER_JOIN = 10
# At shutdown: how long the outbox has to empty, and then how long the server has to hang up.
FLUSH_SECONDS = 4
QUIT_SECONDS = 2

PORT_HINT = "are `port` and `tls` right?"


async def serve(network: IrcNetwork, bot: Bot, stopping: asyncio.Event) -> None:
    """Retries for ever, since even a refused login or certificate may be a passing fault of the network."""
    config = network.config
    if not (config.realname or config.contacts):
        log.warning("%s: networks ask that a bot say who runs it; set `realname` or `admins`", config.network)
    delays = reconnect_delays()
    while not stopping.is_set():
        log.info("%s: connecting to %s port %d", config.network, *config.address)
        started = time.monotonic()
        client = Client(network, bot)
        reason = await run_until_stopped(client, stopping)
        if reason is None:
            return
        if client.ready and time.monotonic() - started >= STABLE_SECONDS:
            delays = reconnect_delays()
        delay = next(delays)
        log.warning("%s: %s; trying again in %.0f s", config.network, reason, delay)
        await until_set(stopping, asyncio.sleep(delay))


async def run_until_stopped(client: "Client", stopping: asyncio.Event) -> str | None:
    """Why the connection ended, or None if the bot was asked to stop."""
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(client.run())
        await until_set(stopping, asyncio.shield(running))  # it has to go on reading while the client quits
        if stopping.is_set():
            await client.quit()
        running.cancel()
    return None if stopping.is_set() else running.result()


class Client:
    """One connection and all the state that goes with it. A reconnection starts with a new Client."""

    def __init__(self, network: IrcNetwork, bot: Bot) -> None:
        self._network = network
        self._config = config = network.config  # only for the keys that a reload leaves alone
        self._connection = connection = Connection(config, self._handle)
        self._outbox = outbox = Outbox(config, connection.send_raw)
        self._roster = roster = Roster(connection)
        self._registration = Registration(config, connection)
        self._autojoin = AutoJoin(network, connection, roster, outbox)
        self._responder = Responder(network, bot, connection, roster, outbox)
        self.ready = False  # registered, and past the MOTD
        network.fold = connection.features.fold
        network.on_change = self._update

    def _update(self, joined: str | None = None) -> None:
        self._outbox.config = self._network.config
        if self._network.connected:
            self._responder.update()
            self._autojoin.update(joined)

    async def run(self) -> str:
        """Connect and serve. Returns why the connection ended."""
        config = self._config
        try:
            # Read each time, so that a renewed certificate needs no restart.
            tls = await asyncio.to_thread(config.tls_context) if config.tls else None
            await asyncio.wait_for(self._connection.open(tls), config.ping_timeout)
            reason = await self._keep_alive()
            return reason if self._connection.real_server_name else f"{reason}; {PORT_HINT}"
        except TimeoutError:
            return f"cannot connect: no answer; {PORT_HINT}"
        except (OSError, ValueError) as error:
            return f"cannot connect: {str(error) or repr(error)}"
        finally:
            self._network.connected = False
            self._connection.drop("closed")
            self._responder.close()
            self._outbox.close()

    async def quit(self) -> None:
        """Finish what is running, send the replies, and QUIT."""
        if not self.ready:
            return
        await self._responder.finish()
        try:
            await asyncio.wait_for(self._outbox.empty.wait(), FLUSH_SECONDS)
        except TimeoutError:
            self._outbox.close()
        self._connection.send_raw("QUIT :Shutting down")
        await asyncio.wait([self._connection.ended], timeout=QUIT_SECONDS)

    async def _keep_alive(self) -> str:
        connection, timeout = self._connection, self._config.ping_timeout
        interval = timeout / CHECKS_PER_TIMEOUT
        for count in itertools.count(1):
            await asyncio.wait([connection.ended], timeout=interval)
            silence = time.monotonic() - connection.last_heard
            if connection.ended.done():
                break
            if not self.ready:
                if count >= CHECKS_PER_TIMEOUT:
                    connection.drop(f"not let in after {timeout:g} s")
            elif silence >= timeout:
                connection.drop(f"ping timeout: nothing from the server for {timeout:g} s")
            else:
                if silence >= interval:
                    connection.send_raw("PING :evalbot")
                self._regain_nick()
                if count % CHECKS_PER_JOIN == 0:
                    self._autojoin.join()
        return connection.ended.result()

    def _handle(self, line: Line) -> None:
        match line.command, line.params:
            case "ping", [token, *_]:
                self._connection.send_raw(f"PONG :{token}")  # not through the outbox, which could delay it
            case "error", [*_, why]:
                self._connection.drop(f"the server hung up: {why}")
            case _:
                self._registration.handle(line)
                if self._registration.done:
                    self._roster.handle(line)
                    self._handle_registered(line)
                    self._autojoin.handle(line)
                    self._responder.handle(line)

    def _handle_registered(self, line: Line) -> None:
        connection, fold = self._connection, self._connection.features.fold
        match line.command:
            case "endofmotd" | "nomotd" if not self.ready:
                # The MOTD comes after the last ISUPPORT line, so the server's features are known now.
                self.ready = self._network.connected = True
                log.info("%s: connected as %s", self._config.network, connection.own_nick)
                if letter := connection.features["BOT"]:
                    self._outbox.command(f"MODE {connection.own_nick} +{letter}")
                self._update()
            case "quit" | "nick" if fold(line.nick) == fold(self._config.nick):
                # The configured nick is free. But if services took it from the bot, they would only take it again.
                if line.command == "quit" or not connection.is_own(line.params[0]):
                    self._regain_nick()

    def _regain_nick(self) -> None:
        if not self._connection.is_own(self._config.nick):
            self._outbox.command(f"NICK {self._config.nick}")
