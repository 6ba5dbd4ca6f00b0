"""Private definitions for people who have no account, kept from whoever takes their nick next.

A nick proves nothing, and nor does user@host, which everyone behind one gateway shares. While the bot shares a channel
with someone it sees their every NICK and QUIT. Otherwise it asks WHOIS at each message, and knows their connection by
the time that it signed on.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.roster import Member, Roster
from evalbot.chat.messages import ScopeKey

# Nothing tells the bot when an unseen visitor leaves, so past this many the one who spoke longest ago is forgotten.
MAX_VISITORS = 256
# At the default pace, this many WHOIS queries take a minute.
MAX_LOOKUPS = 32
# More than the bot would queue for one user anyway.
MAX_WAITING = 32
# Longer than those queries take. A server that has not answered by then never will.
LOOKUP_SECONDS = 120


@dataclass(slots=True)
class Whois:
    userhost: str = ""
    realname: str = ""
    server: str = ""
    signed_on: int | None = None


@dataclass(slots=True)
class Visitor:
    scope: ScopeKey
    whois: Whois
    member: Member | None = None
    forgotten: bool = False


# Given None if the server will not say enough to tell this client from the next.
Identified = Callable[[Visitor | None], None]


@dataclass(slots=True)
class Lookup:
    started: float = field(default_factory=time.monotonic)
    waiting: list[tuple[str, Identified]] = field(default_factory=list)  # with the user@host that each came from
    whois: Whois = field(default_factory=Whois)
    repeated: bool = False


class Visitors:
    def __init__(
        self, root: ScopeKey, connection: Connection, roster: Roster, outbox: Outbox, forget: Callable[[ScopeKey], None]
    ) -> None:
        self._root = root
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._forget_scope = forget
        self._visitors: dict[str, Visitor] = {}  # by folded nick, the latest to speak last
        self._lookups: dict[str, Lookup] = {}

    def identify(self, line: Line, then: Identified) -> None:
        """Call `then` with the sender, in the order of their messages. Never, if they have gone."""
        key = self._fold(line.nick)
        visitor = self._visitors.get(key)
        if visitor and visitor.member and visitor.member is self._roster.find(key) and key not in self._lookups:
            self._keep(key, visitor)
            then(visitor)
            return
        oldest = time.monotonic() - LOOKUP_SECONDS
        self._lookups = {nick: lookup for nick, lookup in self._lookups.items() if lookup.started > oldest}
        if key not in self._lookups and len(self._lookups) < MAX_LOOKUPS:
            self._lookups[key] = Lookup()
            self._ask(key)
        if (lookup := self._lookups.get(key)) and len(lookup.waiting) < MAX_WAITING:
            lookup.waiting.append((line.userhost, then))

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "whoisuser", [_, nick, user, host, *_, realname] if lookup := self._lookups.get(self._fold(nick)):
                lookup.whois = Whois(f"{user}@{host}", realname)
            case "whoisserver", [_, nick, server, *_] if lookup := self._lookups.get(self._fold(nick)):
                lookup.whois.server = server
            case "whoisidle", [_, nick, _, signed_on, _] if lookup := self._lookups.get(self._fold(nick)):
                lookup.whois.signed_on = int(signed_on) or None
            case "endofwhois", [_, nick, *_] if self._fold(nick) in self._lookups:
                self._finish(self._fold(nick))
            case "nosuchnick" | "nosuchserver", [_, nick, *_]:
                self._forget(self._fold(nick))
            case "quit", _:
                self._forget(self._fold(line.nick))
            case "nick", [nick, *_] if self._fold(nick) != self._fold(line.nick):
                self._forget(self._fold(nick))
                self._lookups.pop(self._fold(line.nick), None)
                if visitor := self._visitors.pop(self._fold(line.nick), None):
                    self._keep(self._fold(nick), visitor)

    def close(self) -> None:
        for key in list(self._visitors):
            self._forget(key)

    def _ask(self, nick: str) -> None:
        # Naming the nick twice asks their own server, the only one that knows when they signed on.
        self._outbox.command(f"WHOIS {nick} {nick}")

    def _finish(self, key: str) -> None:
        lookup = self._lookups[key]
        whois = lookup.whois
        visitor = self._visitors.get(key)
        member = self._roster.find(key)
        if whois.signed_on is None and member is None:
            visitor = None
        elif visitor and whois.signed_on is not None and visitor.whois == whois:
            visitor.member = member
        elif whois.signed_on and not lookup.repeated and (wait := whois.signed_on + 1.1 - time.time()) > 0:
            # The time is in whole seconds. Until this one is over, a newcomer could sign on with the same.
            lookup.repeated = True
            lookup.whois = Whois()
            asyncio.get_running_loop().call_later(min(wait, 1.1), self._ask, key)
            return
        else:
            self._forget(key)
            visitor = Visitor((*self._root, "visitor", uuid.uuid4().hex), whois, member)
        self._lookups.pop(key, None)
        if visitor:
            self._keep(key, visitor)
        for userhost, then in lookup.waiting:
            if whois.userhost in ("", userhost):
                then(visitor)

    def _keep(self, key: str, visitor: Visitor) -> None:
        self._visitors.pop(key, None)
        self._visitors[key] = visitor
        if len(self._visitors) > MAX_VISITORS:
            self._forget(next(iter(self._visitors)))

    def _forget(self, key: str) -> None:
        self._lookups.pop(key, None)
        if visitor := self._visitors.pop(key, None):
            visitor.forgotten = True
            self._forget_scope(visitor.scope)
