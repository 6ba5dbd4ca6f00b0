"""Private conversations: whose definitions a message sees, and getting its reply to that person and no other."""

import time
from collections.abc import Callable
from dataclasses import replace

from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.roster import Roster
from evalbot.adapters.irc.visitors import Visitor, Visitors
from evalbot.adapters.irc.whois import Holder, Whois
from evalbot.chat.messages import Message, Reply, ScopeKey

# Nicks are free, so all private conversations together get one channel's share of the pace.
LANE = "private"
# A reply that took longer than this goes to someone out of sight only once WHOIS shows that the nick is still theirs.
PROMPT_SECONDS = 0.5

Deliver = Callable[[Reply | None], None]


class Private:
    def __init__(
        self,
        root: ScopeKey,
        connection: Connection,
        roster: Roster,
        outbox: Outbox,
        start: Callable[[Message, Deliver], None],
        forget: Callable[[ScopeKey], None],
    ) -> None:
        self._root = root
        self._roster = roster
        self._outbox = outbox
        self._start = start
        self._forget = forget
        self._whois = Whois(connection, outbox)
        self._visitors = Visitors(root, connection, roster, self._whois, forget)

    def handle(self, line: Line) -> None:
        self._whois.handle(line)
        self._visitors.handle(line)

    def close(self) -> None:
        self._visitors.close()

    def hear(self, line: Line, message: Message, account: str | None) -> None:
        if account:
            deliver = self._delivery(line.nick, message.user, lambda holder: holder.account == account)
            self._start(replace(message, scope=(*self._root, "account", account)), deliver)
        else:
            self._visitors.identify(line, lambda visitor: self._hear_visitor(line, message, visitor))

    def _hear_visitor(self, line: Line, message: Message, visitor: Visitor | None) -> None:
        if visitor is None:
            deliver = self._delivery(line.nick, message.user, lambda holder: holder.userhost == line.userhost)
            self._start(replace(message, scope=None), deliver)
            return
        deliver = self._delivery(line.nick, message.user, lambda holder: holder == visitor.holder)

        def deliver_unless_gone(reply: Reply | None) -> None:
            if visitor.forgotten:
                self._forget(visitor.scope)  # again, as this message may have brought it back
            else:
                deliver(reply)

        # The scope has one author, whatever their nick.
        self._start(replace(message, scope=visitor.scope, owner="visitor", persistent=False), deliver_unless_gone)

    def _delivery(self, nick: str, user: str, is_asker: Callable[[Holder], bool]) -> Deliver:
        member = self._roster.find(nick)
        asked = time.monotonic()

        def deliver(reply: Reply | None) -> None:
            if reply is None:
                return

            def compose() -> str | None:
                return None if member and member.quit else f"PRIVMSG {member.nick if member else nick} :{reply.text}"

            def send_if_asker(holder: Holder) -> None:
                if is_asker(holder):
                    self._outbox.reply(LANE, user, compose)

            latest = member.nick if member else nick
            in_sight = member is not None and member is self._roster.find(latest)
            prompt = time.monotonic() - asked < PROMPT_SECONDS
            # An earlier reply may be waiting for WHOIS, and must not be overtaken.
            if in_sight or (prompt and not self._whois.is_asking(latest)):
                self._outbox.reply(LANE, user, compose)
            else:
                self._whois.ask(latest, send_if_asker)

        return deliver
