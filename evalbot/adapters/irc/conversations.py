"""Turns a PRIVMSG into a Message for the Bot, and its Reply into a PRIVMSG."""

import asyncio
import re

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.features import text_bytes
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.private import Deliver, Private
from evalbot.adapters.irc.roster import Roster
from evalbot.adapters.irc.senders import Senders
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, Platform, Reply, always, never, utf8_length
from evalbot.chat.repair import without_colours

IRC = Platform(prefixes="@?", measure=utf8_length, escaped_newlines=True)
ADDRESSED = re.compile(r"([^ :,]+)[:,] +(.*)")
CTCP = "\x01"


class Conversations:
    def __init__(self, config: IrcConfig, bot: Bot, connection: Connection, roster: Roster, outbox: Outbox) -> None:
        self._config = config
        self._bot = bot
        self._connection = connection
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._root = ("irc", config.network)
        self._senders = Senders(config, connection)
        self._private = Private(self._root, connection, roster, outbox, self._start, bot.forget)
        self._channels: set[str] = set()
        self._welcomed_at = ""
        self._listening = True
        self._answering: set[asyncio.Task[None]] = set()

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "privmsg", [target, text]:
                if not text.startswith(CTCP):
                    self._hear(line, target, text)
            case "welcome", _:
                self._welcomed_at = line.tags.get("time") or ""
            case "join", _ if self._connection.is_own(line.nick):
                # The case mapping is known by now. A channel that the server forced on the bot is not served.
                self._channels = {self._fold(channel.name) for channel in self._config.joins()}
            case _:
                self._private.handle(line)

    async def finish(self) -> None:
        """Take no more questions, and answer those already asked."""
        self._listening = False
        if self._answering:
            await asyncio.wait(self._answering)

    def close(self) -> None:
        self._listening = False
        self._private.close()
        for task in self._answering:
            task.cancel()

    def _hear(self, line: Line, target: str, text: str) -> None:
        private = self._connection.is_own(target)
        channel = self._channel_of(target)
        if not (private or channel) or self._is_history(line, channel):
            return
        if not (heard := self._senders.read(line, text, private)):
            return
        sender, text = heard
        if (addressed := ADDRESSED.fullmatch(without_colours(text))) and self._connection.is_own(addressed[1]):
            text = addressed[2]
        if not self._bot.wants(text, IRC):
            return

        # Judged now: by the time the command runs, the nick may be someone else's.
        operator = not sender.bridged and self._roster.is_operator(line.nick, channel)
        message = Message(
            platform=IRC,
            text=text,
            scope=(*self._root, channel),
            user=sender.user,
            name=sender.name,
            owner=sender.owner,
            page_size=text_bytes(self._connection.own_nick, line.nick if private else target),
            private=private,
            is_moderator=always if private or operator or self._senders.is_admin(sender) else never,
        )

        def deliver(reply: Reply | None) -> None:
            if reply and channel in self._roster.joined:
                self._outbox.reply(channel, message.user, lambda: f"PRIVMSG {target} :{reply.text}")

        if private:
            self._private.hear(line, message, sender.account)
        else:
            self._start(message, deliver)

    def _channel_of(self, target: str) -> str:
        """The served channel that `#python`, or `@#python` (its operators only), belongs to. Else empty."""
        symbols = self._connection.features["STATUSMSG"]
        while self._fold(target) not in self._channels:
            if not target or target[0] not in symbols:
                return ""
            target = target[1:]
        return self._fold(target)

    def _is_history(self, line: Line, channel: str) -> bool:
        # With the capabilities that the bot asks for, a live message is never part of a batch.
        if "batch" in line.tags:
            return True
        # Both times are the server's, so the bot's own clock may be wrong. Their format sorts as text.
        sent_at = line.tags.get("time")
        return sent_at is not None and sent_at < self._roster.joined.get(channel, self._welcomed_at)

    def _start(self, message: Message, deliver: Deliver) -> None:
        async def answer() -> None:
            deliver(await self._bot.handle(message))

        if self._listening:
            task = asyncio.create_task(answer())
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
