"""Answers PRIVMSGs: works out who is asking and in which scope, asks the Bot, and queues the reply."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from evalbot.adapters.irc.anonymous_users import AnonymousUser, AnonymousUsers, Identity, Whois
from evalbot.adapters.irc.channels import Roster
from evalbot.adapters.irc.config import Channel
from evalbot.adapters.irc.connection import Connection, Line, max_text_bytes
from evalbot.adapters.irc.network import IrcNetwork
from evalbot.adapters.irc.outbox import Outbox
from evalbot.chat.bot import Bot
from evalbot.chat.limits import BACKLOG
from evalbot.chat.messages import Message, Platform, Reply, always, never, utf8_length
from evalbot.chat.network import ChannelSettings
from evalbot.chat.overrides import matches
from evalbot.chat.repair import without_colours
from evalbot.chat.replies import GUARD
from evalbot.service.tasks import Tasks
from evalbot.text import visible

IRC = Platform(prefixes="@?", measure=utf8_length, escaped_newlines=True, links=True)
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
# Past a full outbox, this many may be told so. More would only delay the replies that are owed.
MAX_NOTICES = 16
NAME_BYTES = 32  # of a bridged user's name, in front of a reply
UNIDENTIFIED = "The server is too busy to tell me who you are, so I have not run that. Please try again."

Deliver = Callable[[Reply | None], None]


@dataclass(frozen=True, slots=True)
class Sender:
    name: str
    user: str  # the key for rate limits and scheduling, which a change of nick does not alter
    owner: str  # the key for @undo
    identities: tuple[str, ...]  # case-folded
    account: str | None = None  # case-folded
    bridged: bool = False


class Responder:
    def __init__(self, network: IrcNetwork, bot: Bot, connection: Connection, roster: Roster, outbox: Outbox) -> None:
        self._network = network
        self._bot = bot
        self._connection = connection
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._network_scope = network.key
        self._whois = Whois(connection, outbox)
        self._anonymous = AnonymousUsers(self._network_scope, connection, roster, self._whois, bot.forget)
        self._channels: dict[str, Channel] = {}  # a channel that the server forced on the bot is not among them
        self._unanswered: Counter[str] = Counter()  # by user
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
            case _:
                self._whois.handle(line)
                self._anonymous.handle(line)

    def update(self) -> None:
        """Call once the server's case mapping is known, and after each change of the channels to serve."""
        self._channels = {self._fold(channel.name): channel for channel in self._network.channels()}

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
        addressed = private
        if (naming := ADDRESSED.fullmatch(without_colours(text))) and self._connection.is_own(naming[1]):
            text, addressed = naming[2], True
        settings = self._channels.get(channel) or ChannelSettings()
        platform = IRC.within(settings)
        if not self._bot.wants(text, platform, addressed):
            return

        # Checked now, because by the time that the command runs the nick may be someone else's.
        operator = not sender.bridged and self._roster.is_operator(line.nick, channel)
        greeting = "" if private else self._greeting(sender)
        message = Message(
            platform=platform,
            text=text,
            scope=(*self._network_scope, channel),
            user=sender.user,
            name=sender.name,
            owner=sender.owner,
            page_size=max_text_bytes(self._connection.own_nick, line.nick if private else target)
            - utf8_length(greeting),
            private=private,
            is_moderator=always if private or operator else never,
            is_admin=any(self._fold(name) == sender.account for name in self._network.config.admins),
            has_account=sender.account is not None,
            network=self._network,
            settings=settings,
            identities=sender.identities,
            addressed=addressed,
        )
        if self._bot.ignores(message):
            return
        if not sender.bridged:
            self._network.remember(line.nick, line.userhost, sender.account)

        def deliver_to_channel(reply: Reply | None) -> None:
            if reply and channel in self._roster.joined:
                self._outbox.reply(channel, message.user, lambda: f"PRIVMSG {target} :{greeting}{reply.text}")

        if not private:
            self._ask(message, deliver_to_channel)
        elif account := sender.account:
            deliver = self._private_delivery(line.nick, message.user, lambda identity: identity.account == account)
            self._ask(replace(message, scope=(*self._network_scope, "account", account)), deliver)
        else:

            def notify(reply: Reply | None) -> None:
                if reply:
                    self._outbox.reply(PRIVATE_QUEUE, message.user, lambda: f"PRIVMSG {line.nick} :{reply.text}")

            self._anonymous.identify(
                line,
                lambda user: self._ask_anonymously(line, message, user),
                lambda: self._ask(replace(message, scope=None, refusal=UNIDENTIFIED), notify),
            )

    def _greeting(self, sender: Sender) -> str:
        """What starts a reply in a channel. A name that another bot could take for its prefix or nick is guarded."""
        name = visible(sender.name).encode()[:NAME_BYTES].decode(errors="ignore")
        first_word = re.split(r"[ :,]", name)[0]
        is_safe = name[:1].isalnum() and not (sender.bridged and self._roster.find(first_word))
        return f"{'' if is_safe else GUARD}{name}: "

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
        # A bouncer's own modules have nicks such as *status, and would answer any reply.
        if not line.userhost or self._connection.is_own(line.nick) or line.nick.startswith("*"):
            return None
        config, network = self._network.config, self._network.name
        identities = (self._fold(line.source), *([f"$a:{account}"] if account else []))
        if self._matches(config.ignore, identities):
            return None
        user = f"{network}/{account or self._fold(line.userhost)}"
        if not private and self._matches(config.bridges, identities):
            # A bridge's own lines are ignored, so that its users cannot act with its account or its operator status.
            if not (relayed := RELAYED.fullmatch(without_colours(text))):
                return None
            name = ZERO_WIDTH.sub("", relayed[2])
            identities = (self._fold(f"{name}!{line.userhost}"),)
            if self._matches(config.ignore, identities):
                return None
            user = f"{user}/{relayed[1] or ''}/{name}"
            return Sender(name, user, user, identities, bridged=True), relayed[3]
        if "bot" in line.tags or "draft/bot" in line.tags:
            return None
        owner = user if account else f"{network}/{self._fold(line.source)}"
        return Sender(line.nick, user, owner, identities, account), text

    def _matches(self, masks: tuple[str, ...], identities: tuple[str, ...]) -> bool:
        return matches(map(self._network.full_mask, masks), identities)

    def _ask(self, message: Message, deliver: Deliver) -> None:
        """Has the request run only if its reply can be sent in time. The more a user is owed, the sooner it cannot."""
        user = message.user
        privileged = message.is_admin or (message.is_moderator is always and not message.private)
        room = self._outbox.room() - self._unanswered.total()
        if not self._accepting or (room < -MAX_NOTICES and not privileged):
            return
        if room < 1 + self._unanswered[user] + self._outbox.waiting_for(user):
            message = replace(message, refusal=BACKLOG)

        async def answer() -> None:
            try:
                deliver(await self._bot.handle(message))
            finally:
                self._unanswered -= owed

        owed = Counter({user: not message.refusal})
        self._unanswered += owed
        self._tasks.start(answer())

    def _ask_anonymously(self, line: Line, message: Message, user: AnonymousUser | None) -> None:
        if user is None:
            deliver = self._private_delivery(line.nick, message.user, lambda found: found.userhost == line.userhost)
            self._ask(replace(message, scope=None), deliver)
            return

        def is_sender(found: Identity) -> bool:
            return found == user.identity or (found.refused and found.userhost in ("", line.userhost))

        deliver = self._private_delivery(line.nick, message.user, is_sender)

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
