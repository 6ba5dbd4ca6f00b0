"""Answers PRIVMSGs: works out who is asking and in which scope, asks the Bot, and queues the reply."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from evalbot.adapters.irc.anonymous_users import AnonymousUser, AnonymousUsers, Identity, Whois
from evalbot.adapters.irc.channels import Roster
from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.connection import Connection, Line, max_text_bytes
from evalbot.adapters.irc.outbox import Outbox
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, Platform, Reply, always, never, utf8_length
from evalbot.chat.repair import without_colours
from evalbot.service.tasks import Tasks

IRC = Platform(prefixes="@?", measure=utf8_length, escaped_newlines=True)
CTCP = "\x01"
# `evalbot: text`
ADDRESSED = re.compile(r"([^ :,]+)[:,] +(.*)")
# From a bridge: `<alice> text`, or `[discord] <alice> text`.
RELAYED = re.compile(r"(?:\[([^\]]{1,32})\] ?)?<([^>]{1,64})> (.*)")
# Bridges put these inside names so that the people named are not highlighted.
ZERO_WIDTH = re.compile("[\u200b\u2060\ufeff]")
# One person can use any number of nicks, so all private replies share one of the outbox's queues.
PRIVATE_QUEUE = "private"
# A nick may change hands during a slower evaluation, so its private reply may need a WHOIS first.
QUICK_REPLY_SECONDS = 0.5

Deliver = Callable[[Reply | None], None]


@dataclass(frozen=True, slots=True)
class Sender:
    name: str
    user: str  # the key for rate limits and scheduling, which a change of nick does not alter
    owner: str  # the key for @undo
    account: str | None = None  # case-folded
    bridged: bool = False


class Responder:
    def __init__(self, config: IrcConfig, bot: Bot, connection: Connection, roster: Roster, outbox: Outbox) -> None:
        self._config = config
        self._bot = bot
        self._connection = connection
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._network_scope = ("irc", config.network)
        self._whois = Whois(connection, outbox)
        self._anonymous = AnonymousUsers(self._network_scope, connection, roster, self._whois, bot.forget)
        self._channels: set[str] = set()
        self._welcomed_at = ""
        self._accepting = True
        self._tasks = Tasks()

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "privmsg", [target, text]:
                if not text.startswith(CTCP):
                    self._receive(line, target, text)
            case "welcome", _:
                self._welcomed_at = line.tags.get("time") or ""
            case "join", _ if self._connection.is_own(line.nick):
                # The case mapping is known by now. A channel that the server forced on the bot is not served.
                self._channels = {self._fold(channel.name) for channel in self._config.joins()}
            case _:
                self._whois.handle(line)
                self._anonymous.handle(line)

    async def finish(self) -> None:
        """Accept no more requests, and answer those already accepted."""
        self._accepting = False
        await self._tasks.wait()

    def close(self) -> None:
        self._accepting = False
        self._anonymous.close()
        self._tasks.cancel()

    def _receive(self, line: Line, target: str, text: str) -> None:
        private = self._connection.is_own(target)
        channel = self._channel_of(target)
        if not (private or channel) or self._is_history(line, channel):
            return
        if not (found := self._sender_of(line, text, private)):
            return
        sender, text = found
        if (addressed := ADDRESSED.fullmatch(without_colours(text))) and self._connection.is_own(addressed[1]):
            text = addressed[2]
        if not self._bot.wants(text, IRC):
            return

        # Checked now, because by the time that the command runs the nick may be someone else's.
        operator = not sender.bridged and self._roster.is_operator(line.nick, channel)
        admin = any(self._fold(name) == sender.account for name in self._config.admins)
        message = Message(
            platform=IRC,
            text=text,
            scope=(*self._network_scope, channel),
            user=sender.user,
            name=sender.name,
            owner=sender.owner,
            page_size=max_text_bytes(self._connection.own_nick, line.nick if private else target),
            private=private,
            is_moderator=always if private or operator or admin else never,
        )

        def deliver_to_channel(reply: Reply | None) -> None:
            if reply and channel in self._roster.joined:
                self._outbox.reply(channel, message.user, lambda: f"PRIVMSG {target} :{reply.text}")

        if not private:
            self._ask(message, deliver_to_channel)
        elif account := sender.account:
            deliver = self._private_delivery(line.nick, message.user, lambda identity: identity.account == account)
            self._ask(replace(message, scope=(*self._network_scope, "account", account)), deliver)
        else:
            self._anonymous.identify(line, lambda user: self._ask_anonymously(line, message, user))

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
        # Both times come from the server, so the bot's own clock does not matter. Their format sorts as text.
        sent_at = line.tags.get("time")
        return sent_at is not None and sent_at < self._roster.joined.get(channel, self._welcomed_at)

    def _sender_of(self, line: Line, text: str, private: bool) -> tuple[Sender, str] | None:
        """The sender and the text without a bridge's prefix, or None if the sender gets no answer."""
        account = self._fold(line.tags.get("account") or "") or None
        if not line.userhost or self._connection.is_own(line.nick):
            return None
        if self._matches(self._config.ignore, line.source, account):
            return None
        network = f"irc/{self._config.network}"
        user = f"{network}/{account or self._fold(line.userhost)}"
        if not private and self._matches(self._config.bridges, line.source, account):
            # A bridge's own lines are ignored, so that its users cannot act with its account or its operator status.
            if not (relayed := RELAYED.fullmatch(without_colours(text))):
                return None
            name = ZERO_WIDTH.sub("", relayed[2])
            if self._matches(self._config.ignore, f"{name}!{line.userhost}", None):
                return None
            user = f"{user}/{relayed[1] or ''}/{name}"
            return Sender(name, user, user, bridged=True), relayed[3]
        if "bot" in line.tags or "draft/bot" in line.tags:
            return None
        owner = user if account else f"{network}/{self._fold(line.source)}"
        return Sender(line.nick, user, owner, account), text

    def _matches(self, masks: tuple[str, ...], source: str, account: str | None) -> bool:
        for mask in masks:
            if mask.startswith("$a:"):
                subject, mask = account, mask.removeprefix("$a:")
            else:
                subject, mask = self._fold(source), full_mask(mask)
            # In a mask, [ is an ordinary letter.
            if subject and fnmatchcase(subject, self._fold(mask).replace("[", "[[]")):
                return True
        return False

    def _ask(self, message: Message, deliver: Deliver) -> None:
        async def answer() -> None:
            deliver(await self._bot.handle(message))

        if self._accepting:
            self._tasks.start(answer())

    def _ask_anonymously(self, line: Line, message: Message, user: AnonymousUser | None) -> None:
        if user is None:
            deliver = self._private_delivery(line.nick, message.user, lambda found: found.userhost == line.userhost)
            self._ask(replace(message, scope=None), deliver)
            return
        deliver = self._private_delivery(line.nick, message.user, lambda found: found == user.identity)

        def deliver_unless_forgotten(reply: Reply | None) -> None:
            if user.forgotten:
                self._bot.forget(user.scope)  # this message may have created the scope again
            else:
                deliver(reply)

        # Only one person uses this scope, so the owner is fixed and @undo works after a change of nick.
        self._ask(replace(message, scope=user.scope, owner="anonymous", persistent=False), deliver_unless_forgotten)

    def _private_delivery(self, nick: str, user: str, is_sender: Callable[[Identity], bool]) -> Deliver:
        """Sends a reply to whoever has `nick` now, and not to someone who takes that nick during the evaluation."""
        member = self._roster.find(nick)
        asked = time.monotonic()

        def deliver(reply: Reply | None) -> None:
            if reply is None:
                return

            def compose() -> str | None:
                return None if member and member.quit else f"PRIVMSG {member.nick if member else nick} :{reply.text}"

            def send_if_sender(identity: Identity) -> None:
                if is_sender(identity):
                    self._outbox.reply(PRIVATE_QUEUE, user, compose)

            latest = member.nick if member else nick
            shares_channel = member is not None and member is self._roster.find(latest)
            quick = time.monotonic() - asked < QUICK_REPLY_SECONDS
            # An earlier reply may be waiting for WHOIS, and must not be overtaken.
            if shares_channel or (quick and not self._whois.is_pending(latest)):
                self._outbox.reply(PRIVATE_QUEUE, user, compose)
            else:
                self._whois.ask(latest, send_if_sender)

        return deliver


def full_mask(mask: str) -> str:
    """Expand `nick`, `nick!user` or `user@host` to `nick!user@host`, with * for the missing parts."""
    if "!" not in mask:
        mask = f"*!{mask}" if "@" in mask else f"{mask}!*"
    return mask if "@" in mask else f"{mask}@*"
