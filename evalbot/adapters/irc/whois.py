"""Asks the server who holds a nick now."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.outbox import Outbox

# At the default pace, this many queries take a minute.
MAX_QUERIES = 32
# More than the bot would queue for one user anyway.
MAX_WAITING = 32
# A server that has not answered by then never will.
QUERY_SECONDS = 120
# A second, and a little for the server's clock to tick.
SETTLE_SECONDS = 1.1


@dataclass(slots=True)
class Holder:
    """What tells one connection from another. Empty where the server does not say."""

    userhost: str = ""
    realname: str = ""
    server: str = ""
    signed_on: int = 0
    account: str = field(default="", compare=False)  # folded


@dataclass(slots=True)
class Query:
    nick: str
    started: float = field(default_factory=time.monotonic)
    waiting: list[Callable[[Holder], None]] = field(default_factory=list)
    holder: Holder = field(default_factory=Holder)
    repeated: bool = False


class Whois:
    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        self._fold = connection.features.fold
        self._outbox = outbox
        self._queries: dict[str, Query] = {}  # by folded nick

    def is_asking(self, nick: str) -> bool:
        return self._fold(nick) in self._queries

    def ask(self, nick: str, then: Callable[[Holder], None]) -> None:
        """Call `then` with an answer that comes after this moment, in order of asking. Never, if the nick is gone."""
        oldest = time.monotonic() - QUERY_SECONDS
        self._queries = {key: query for key, query in self._queries.items() if query.started > oldest}
        if not self.is_asking(nick) and len(self._queries) < MAX_QUERIES:
            self._queries[self._fold(nick)] = first = Query(nick)
            self._send(first)
        if (query := self._queries.get(self._fold(nick))) and len(query.waiting) < MAX_WAITING:
            query.waiting.append(then)

    def handle(self, line: Line) -> None:
        if line.command in ("quit", "nick"):
            self._queries.pop(self._fold(line.nick), None)
        if len(line.params) < 2 or not (query := self._queries.get(key := self._fold(line.params[1]))):
            return
        match line.command, line.params[2:]:
            case "whoisuser", [user, host, *_, realname]:
                query.holder = Holder(f"{user}@{host}", realname)
            case "whoisserver", [server, *_]:
                query.holder.server = server
            case "whoisaccount", [account, _]:
                query.holder.account = self._fold(account)
            case "whoisidle", [_, signed_on, _]:
                query.holder.signed_on = int(signed_on)
            case "nosuchnick" | "nosuchserver", _:
                del self._queries[key]
            case "endofwhois", _:
                self._finish(key)

    def _send(self, query: Query) -> None:
        nick = query.nick
        # Naming the nick twice asks their own server, the only one that knows when they signed on.
        self._outbox.command(f"WHOIS {nick} {nick}", lambda: self._queries.get(self._fold(nick)) is query)

    def _finish(self, key: str) -> None:
        query = self._queries[key]
        # The time is in whole seconds. Until that one is over, a newcomer could sign on with the same.
        wait = min(query.holder.signed_on + SETTLE_SECONDS - time.time(), SETTLE_SECONDS)
        if wait > 0 and not query.repeated:
            query.repeated, query.holder = True, Holder()
            asyncio.get_running_loop().call_later(wait, self._send, query)
            return
        del self._queries[key]
        for then in query.waiting:
            then(query.holder)
