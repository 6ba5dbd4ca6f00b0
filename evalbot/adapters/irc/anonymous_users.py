"""Tells apart users who have no account, so that their private definitions never pass to the next user of their nick.

A nick proves nothing, and nor does user@host, which everyone behind one gateway shares. While the bot shares a channel
with someone, it sees each NICK and QUIT of theirs. Otherwise it sends WHOIS for each message, and recognises their
connection by its sign-on time.
"""

import asyncio
import random
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from evalbot.adapters.irc.channels import Member, Roster
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.outbox import Outbox
from evalbot.chat.messages import ScopeKey

# At the default `send_interval`, this many queries take a minute.
MAX_QUERIES = 32
# Callbacks for one query. The Bot would queue fewer requests than this for one user anyway.
MAX_WAITING = 32
# A query that has no full answer by then ends as refused.
QUERY_SECONDS = 20
# Some servers allow one query of another server a second, for all their clients together.
RETRY_SECONDS = 1
# Sign-on times have a resolution of one second. The rest is a margin for the server's clock.
SIGN_ON_SECONDS = 1.1

# The bot sees no QUIT from a user who shares no channel, so past this many it forgets the least recently active.
MAX_USERS = 256


@dataclass(slots=True)
class Identity:
    """The parts of a WHOIS reply that tell one connection from another. Empty where the server does not say."""

    userhost: str = ""
    realname: str = ""
    server: str = ""
    signed_on: int = 0
    account: str = field(default="", compare=False)  # case-folded
    refused: bool = field(default=False, compare=False)  # the server was too busy to give a full answer


@dataclass(slots=True)
class Query:
    nick: str
    waiting: list[Callable[[Identity], None]] = field(default_factory=list)
    identity: Identity = field(default_factory=Identity)
    sent: bool = False
    repeated: bool = False
    throttled: bool = False  # the server has refused to ask the user's own


class Whois:
    """Asks the server who has a nick now."""

    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        self._fold = connection.features.fold
        self._outbox = outbox
        self._queries: dict[str, Query] = {}  # by case-folded nick

    def is_pending(self, nick: str) -> bool:
        return self._fold(nick) in self._queries

    def ask(self, nick: str, callback: Callable[[Identity], None]) -> None:
        """Pass the next answer about `nick` to `callback`, after earlier ones. It is not called if the nick is gone."""
        if not self.is_pending(nick) and len(self._queries) < MAX_QUERIES:
            self._queries[self._fold(nick)] = first = Query(nick)
            self._send(first)
            asyncio.get_running_loop().call_later(QUERY_SECONDS, self._give_up, first)
        if (query := self._queries.get(self._fold(nick))) and len(query.waiting) < MAX_WAITING:
            query.waiting.append(callback)

    def handle(self, line: Line) -> None:
        if line.command in ("quit", "nick"):
            self._queries.pop(self._fold(line.nick), None)
        elif line.command == "tryagain" and line.params[1:2] == ["WHOIS"]:
            # It does not say which was refused. A plain WHOIS is not limited, and is enough for a user on this server.
            for each in self._queries.values():
                if each.sent and not (each.throttled or each.identity.userhost):
                    each.throttled = True
                    self._outbox.command(f"WHOIS {each.nick}", partial(self._is_open, each))
            return
        if len(line.params) < 2 or not (query := self._queries.get(key := self._fold(line.params[1]))):
            return
        match line.command, line.params[2:]:
            case "whoisuser", [user, host, *_, realname]:
                query.identity = Identity(f"{user}@{host}", realname)
            case "whoisserver", [server, *_]:
                query.identity.server = server
            case "whoisaccount", [account, _]:
                query.identity.account = self._fold(account)
            case "whoisidle", [_, signed_on, _]:
                query.identity.signed_on = int(signed_on)
            case "nosuchnick" | "nosuchserver", _:
                del self._queries[key]
            case "endofwhois", _:
                self._finish(key)

    def _is_open(self, query: Query) -> bool:
        return self._queries.get(self._fold(query.nick)) is query

    def _send(self, query: Query) -> None:
        def is_wanted() -> bool:
            query.sent, query.throttled, query.identity = True, False, Identity()
            return self._is_open(query)

        if self._is_open(query):
            # Naming the nick twice asks their own server, the only one that knows when they signed on.
            self._outbox.command(f"WHOIS {query.nick} {query.nick}", is_wanted)

    def _finish(self, key: str) -> None:
        query = self._queries[key]
        if query.throttled and not query.identity.signed_on:
            if query.identity.userhost:  # or else this is the empty answer with which some servers follow a refusal
                asyncio.get_running_loop().call_later(RETRY_SECONDS * random.uniform(1, 2), self._send, query)
            return
        # Until the second of their sign-on is over, someone else could get the same time. So ask again after it.
        wait = min(query.identity.signed_on + SIGN_ON_SECONDS - time.time(), SIGN_ON_SECONDS)
        if wait > 0 and not query.repeated:
            query.repeated = True
            asyncio.get_running_loop().call_later(wait, self._send, query)
            return
        self._answer(query, query.identity)

    def _give_up(self, query: Query) -> None:
        if self._is_open(query):
            self._answer(query, replace(query.identity, refused=True))

    def _answer(self, query: Query, identity: Identity) -> None:
        del self._queries[self._fold(query.nick)]
        for callback in query.waiting:
            callback(identity)


@dataclass(slots=True)
class AnonymousUser:
    scope: ScopeKey
    identity: Identity
    member: Member | None = None
    forgotten: bool = False


class AnonymousUsers:
    def __init__(
        self, prefix: ScopeKey, connection: Connection, roster: Roster, whois: Whois, forget: Callable[[ScopeKey], None]
    ) -> None:
        self._prefix = prefix
        self._fold = connection.features.fold
        self._roster = roster
        self._whois = whois
        self._forget_scope = forget
        self._users: dict[str, AnonymousUser] = {}  # by case-folded nick, the least recently active first

    def identify(
        self, line: Line, callback: Callable[[AnonymousUser | None], None], refused: Callable[[], None]
    ) -> None:
        """Pass the sender to `callback`, or None if WHOIS says too little. It is not called if they have gone.

        If the server will not say, `refused` is called instead, and their definitions stay for the next time.
        """
        key = self._fold(line.nick)

        def answered(identity: Identity) -> None:
            if identity.userhost not in ("", line.userhost):
                return
            if identity.refused and not self._tracked(key):
                refused()
            else:
                callback(self._tracked(key) or self._recognise(key, identity))

        if not self._whois.is_pending(key) and (user := self._tracked(key)):
            callback(user)
        else:
            self._whois.ask(line.nick, answered)

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "nosuchnick", [_, nick, *_]:
                self._forget(self._fold(nick))
            case "quit", _:
                self._forget(self._fold(line.nick))
            case "nick", [nick, *_]:
                user = self._users.pop(self._fold(line.nick), None)
                self._forget(self._fold(nick))
                if user:
                    self._remember(self._fold(nick), user)

    def close(self) -> None:
        for key in list(self._users):
            self._forget(key)

    def _tracked(self, key: str) -> AnonymousUser | None:
        """The user with this nick, if they have shared a channel with the bot ever since the last WHOIS."""
        user = self._users.get(key)
        if user and user.member and user.member is self._roster.find(key):
            return self._remember(key, user)
        return None

    def _recognise(self, key: str, identity: Identity) -> AnonymousUser | None:
        user, member = self._users.get(key), self._roster.find(key)
        if not (identity.signed_on or member):
            return None
        if not (user and identity.signed_on and user.identity == identity):
            self._forget(key)
            user = AnonymousUser((*self._prefix, "anonymous", uuid.uuid4().hex), identity)
        user.member = member
        return self._remember(key, user)

    def _remember(self, key: str, user: AnonymousUser) -> AnonymousUser:
        self._users.pop(key, None)
        self._users[key] = user
        if len(self._users) > MAX_USERS:
            self._forget(next(iter(self._users)))
        return user

    def _forget(self, key: str) -> None:
        if user := self._users.pop(key, None):
            user.forgotten = True
            self._forget_scope(user.scope)
