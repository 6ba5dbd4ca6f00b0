"""Private definitions for people who have no account, kept from whoever takes their nick next.

A nick proves nothing, and nor does user@host, which everyone behind one gateway shares. While the bot shares a channel
with someone it sees their every NICK and QUIT. Otherwise it asks WHOIS at each message, and knows their connection by
the time that it signed on.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.roster import Member, Roster
from evalbot.adapters.irc.whois import Holder, Whois
from evalbot.chat.messages import ScopeKey

# Nothing tells the bot when an unseen visitor leaves, so past this many the one who spoke longest ago is forgotten.
MAX_VISITORS = 256


@dataclass(slots=True)
class Visitor:
    scope: ScopeKey
    holder: Holder
    member: Member | None = None
    forgotten: bool = False


class Visitors:
    def __init__(
        self, root: ScopeKey, connection: Connection, roster: Roster, whois: Whois, forget: Callable[[ScopeKey], None]
    ) -> None:
        self._root = root
        self._fold = connection.features.fold
        self._roster = roster
        self._whois = whois
        self._forget_scope = forget
        self._visitors: dict[str, Visitor] = {}  # by folded nick, the latest to speak last

    def identify(self, line: Line, then: Callable[[Visitor | None], None]) -> None:
        """Call `then` with the sender, or with None if the server will not say enough. Never, if they have gone."""
        key = self._fold(line.nick)

        def answered(holder: Holder) -> None:
            if holder.userhost in ("", line.userhost):
                then(self._in_sight(key) or self._recognise(key, holder))

        if not self._whois.is_asking(key) and (visitor := self._in_sight(key)):
            then(visitor)
        else:
            self._whois.ask(line.nick, answered)

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "nosuchnick", [_, nick, *_]:
                self._forget(self._fold(nick))
            case "quit", _:
                self._forget(self._fold(line.nick))
            case "nick", [nick, *_]:
                visitor = self._visitors.pop(self._fold(line.nick), None)
                self._forget(self._fold(nick))
                if visitor:
                    self._keep(self._fold(nick), visitor)

    def close(self) -> None:
        for key in list(self._visitors):
            self._forget(key)

    def _in_sight(self, key: str) -> Visitor | None:
        """The visitor of this nick, if the bot has shared a channel with them ever since it last made sure."""
        visitor = self._visitors.get(key)
        if visitor and visitor.member and visitor.member is self._roster.find(key):
            return self._keep(key, visitor)
        return None

    def _recognise(self, key: str, holder: Holder) -> Visitor | None:
        visitor, member = self._visitors.get(key), self._roster.find(key)
        if not (holder.signed_on or member):
            return None
        if not (visitor and holder.signed_on and visitor.holder == holder):
            self._forget(key)
            visitor = Visitor((*self._root, "visitor", uuid.uuid4().hex), holder)
        visitor.member = member
        return self._keep(key, visitor)

    def _keep(self, key: str, visitor: Visitor) -> Visitor:
        self._visitors.pop(key, None)
        self._visitors[key] = visitor
        if len(self._visitors) > MAX_VISITORS:
            self._forget(next(iter(self._visitors)))
        return visitor

    def _forget(self, key: str) -> None:
        if visitor := self._visitors.pop(key, None):
            visitor.forgotten = True
            self._forget_scope(visitor.scope)
