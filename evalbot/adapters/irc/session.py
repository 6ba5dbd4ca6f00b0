"""One connection to a network, from its first byte to its last."""

import asyncio
import itertools
import time

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.conversations import Conversations
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.presence import Presence
from evalbot.adapters.irc.registration import Registration
from evalbot.adapters.irc.roster import Roster
from evalbot.chat.bot import Bot

# The connection is looked over this many times in each ping_timeout: every 30 s, by default.
ROUNDS_PER_TIMEOUT = 4
# Knocking at a closed channel more often than this (five minutes, by default) would annoy its operators.
ROUNDS_PER_JOIN = 10
# When leaving: how long replies may wait for the pace, and then how long the server has to hang up.
FLUSH_SECONDS = 4
QUIT_SECONDS = 2

NOT_IRC = "are `port` and `tls` right?"


class Session:
    def __init__(self, config: IrcConfig, bot: Bot) -> None:
        self._config = config
        self._connection = connection = Connection(config, self._handle)
        self._outbox = outbox = Outbox(config, connection.send_raw)
        self._roster = roster = Roster(connection)
        self._registration = Registration(config, connection)
        self._presence = Presence(config, connection, roster, outbox)
        self._conversations = Conversations(config, bot, connection, roster, outbox)

    @property
    def arrived(self) -> bool:
        return self._presence.arrived

    async def run(self) -> str:
        """Connect and serve. Returns why the connection ended."""
        config = self._config
        try:
            # Read each time, so that a renewed certificate needs no restart.
            tls = await asyncio.to_thread(config.tls_context) if config.tls else None
            await asyncio.wait_for(self._connection.open(tls, config.introduction), config.ping_timeout)
            reason = await self._keep_alive()
            return reason if self._connection.real_server_name else f"{reason}; {NOT_IRC}"
        except TimeoutError:
            return f"cannot connect: no answer; {NOT_IRC}"
        except (OSError, ValueError) as error:
            return f"cannot connect: {str(error) or repr(error)}"
        finally:
            self._connection.drop("closed")
            self._conversations.close()
            self._outbox.close()

    async def leave(self) -> None:
        """Finish what is running, and say goodbye."""
        if not self.arrived:
            return
        await self._conversations.finish()
        try:
            await asyncio.wait_for(self._outbox.empty.wait(), FLUSH_SECONDS)
        except TimeoutError:
            self._outbox.close()
        self._connection.send_raw("QUIT :Shutting down")
        await asyncio.wait([self._connection.ended], timeout=QUIT_SECONDS)

    async def _keep_alive(self) -> str:
        connection, timeout = self._connection, self._config.ping_timeout
        pause = timeout / ROUNDS_PER_TIMEOUT
        for count in itertools.count(1):
            await asyncio.wait([connection.ended], timeout=pause)
            silence = time.monotonic() - connection.last_heard
            if connection.ended.done():
                break
            if not self.arrived:
                if count >= ROUNDS_PER_TIMEOUT:
                    connection.drop(f"not let in after {timeout:g} s")
            elif silence >= timeout:
                connection.drop(f"ping timeout: nothing from the server for {timeout:g} s")
            else:
                if silence >= pause:
                    connection.send_raw("PING :evalbot")
                self._presence.regain_nick()
                if count % ROUNDS_PER_JOIN == 0:
                    self._presence.join_channels()
        return connection.ended.result()

    def _handle(self, line: Line) -> None:
        match line.command, line.params:
            case "ping", [token, *_]:
                self._connection.send_raw(f"PONG :{token}")  # never behind the outbox
            case "error", [*_, why]:
                self._connection.drop(f"the server hung up: {why}")
            case _:
                self._registration.handle(line)
                if self._registration.done:
                    self._roster.handle(line)
                    self._presence.handle(line)
                    self._conversations.handle(line)
