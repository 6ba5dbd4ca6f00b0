"""The socket and the wire format: parsed lines, the server's features, and fixes to the `irc` package's connection."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from irc.client_aio import AioConnection, AioReactor, IrcProtocol
from irc.connection import AioFactory
from jaraco.stream.buffer import LenientDecodingLineBuffer

from evalbot.adapters.irc.config import IrcConfig

log = logging.getLogger(__name__)

ASCII = str.maketrans(ascii_uppercase, ascii_lowercase)
STRICT = ASCII | str.maketrans("[]\\", "{}|")
CASE_MAPPINGS = {"rfc1459": STRICT | str.maketrans("^", "~"), "rfc1459-strict": STRICT, "strict-rfc1459": STRICT}

# What to assume until the server says otherwise.
DEFAULT_FEATURES = {"CASEMAPPING": "rfc1459", "PREFIX": "(ov)@+", "CHANMODES": "beI,k,l,"}

LINE_BYTES = 510
# A cloak can change the bot's user@host unannounced, so allow for the longest that servers make: ngircd's 20 and 64.
USERHOST_BYTES = len("!@") + 20 + 64
# Either nick may change while a reply waits, so allow for a long one.
NICK_BYTES = 32

# The longest IRC line, tags included, is under 9 KiB. This bounds memory if the peer never sends a line break.
MAX_BUFFER_BYTES = 65536


class Features:
    """What the server says that it supports, in its ISUPPORT (005) lines."""

    def __init__(self) -> None:
        self._tokens: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return self._tokens.get(name, DEFAULT_FEATURES.get(name, ""))

    def load(self, params: list[str]) -> None:
        """Called by the `irc` package with each ISUPPORT line."""
        for token in params[1:-1]:
            name, _, value = token.partition("=")
            if name.startswith("-"):
                self._tokens.pop(name[1:], None)
            else:
                self._tokens[name] = value

    def fold(self, name: str) -> str:
        """Lower-case a nick or a channel's name by the server's CASEMAPPING."""
        return name.translate(CASE_MAPPINGS.get(self["CASEMAPPING"], ASCII))

    @property
    def ranks(self) -> dict[str, str]:
        """The channel ranks as prefix -> mode letter, such as @ -> o, from the highest down."""
        letters, _, symbols = self["PREFIX"].removeprefix("(").partition(")")
        return dict(zip(symbols, letters, strict=False))

    @property
    def operator_modes(self) -> set[str]:
        """The mode letters of operator and the ranks above it."""
        letters = "".join(self.ranks.values())
        return set(letters[: letters.find("o") + 1])

    def rank_changes(self, modes: str, arguments: list[str]) -> Iterator[tuple[bool, str, str]]:
        """(added, mode letter, nick) for each change of rank in a channel's MODE line."""
        lists, always, when_set, *_ = [*self["CHANMODES"].split(","), "", ""]
        ranks = self.ranks.values()
        remaining = iter(arguments)
        added = True
        for letter in modes:
            if letter in "+-":
                added = letter == "+"
            elif letter in ranks:
                yield added, letter, next(remaining, "")
            elif letter in lists + always or (added and letter in when_set):
                next(remaining, "")


def max_text_bytes(nick: str, target: str) -> int:
    """How much text fits a PRIVMSG once the server has put the sender's mask in front of it."""
    names = sum(max(len(name.encode()), NICK_BYTES) for name in (nick, target))
    return LINE_BYTES - len(": PRIVMSG  :") - USERHOST_BYTES - names


@dataclass(frozen=True, slots=True)
class Line:
    command: str  # in lower case; a numeric has the package's name for it, such as "welcome"
    source: str
    params: list[str]
    tags: dict[str, str | None]

    @property
    def nick(self) -> str:
        return self.source.partition("!")[0]

    @property
    def userhost(self) -> str:
        """Empty if the line comes from a server."""
        return self.source.partition("!")[2]


class Protocol(IrcProtocol):  # type: ignore[misc]
    def connection_made(self, transport: asyncio.Transport) -> None:
        # The package sets this only when connect() resumes, and the server's first PING may come before that.
        self.connection.transport = transport
        self._socket = transport.get_extra_info("socket")
        self.connection.send_raw("CAP LS 302")  # the server now delays registration until CAP END

    def data_received(self, data: bytes) -> None:
        # After a line that gets no reply the kernel would hold its ACK for 40 ms, and a server that uses Nagle's
        # algorithm would hold the next line as long. Linux clears the option, so it is set after each read.
        if self._socket.fileno() >= 0:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self.connection.process_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.drop(str(exc or "") or "the server closed the connection")


class Connection(AioConnection):  # type: ignore[misc]
    """Calls `on_line` with each line from the server. It is never reopened, so it holds no stale state."""

    protocol_class = Protocol
    buffer_class = LenientDecodingLineBuffer  # the default hangs up when anyone sends a byte that is not UTF-8

    def __init__(self, config: IrcConfig, on_line: Callable[[Line], None]) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(AioReactor(loop=loop))
        self.features = Features()  # the package's raises on odd tokens, and drops those that have no value
        self.transport: asyncio.Transport | None = None
        self.ended: asyncio.Future[str] = loop.create_future()  # with the reason
        self.last_heard = time.monotonic()
        self._config = config
        self._on_line = on_line

    async def open(self, tls: ssl.SSLContext | None) -> None:
        config = self._config
        await self.connect(
            *config.address,
            config.nick,
            password=config.password and config.password.reveal(),
            username=config.username,
            ircname=config.effective_realname,
            connect_factory=AioFactory(ssl=tls, happy_eyeballs_delay=0.25),
        )

    @property
    def own_nick(self) -> str:
        return str(self.get_nickname())

    def is_own(self, nick: str) -> bool:
        return self.features.fold(nick) == self.features.fold(self.own_nick)

    def drop(self, reason: str) -> None:
        """Hang up at once. The first reason given is the one that is kept."""
        if not self.ended.done():
            self.ended.set_result(reason)
        if self.transport:
            self.transport.abort()

    def send_raw(self, string: str) -> None:
        """Unlike the package's, this logs nothing (lines hold passwords), and refuses CR and NUL as well as LF."""
        if "\r" in string or "\0" in string:
            raise ValueError("a line may hold neither CR nor NUL")
        if self.transport and not self.ended.done():
            self.transport.write(self._prep_message(string))

    def pass_(self, password: str) -> None:
        self.send_raw(f"PASS :{password}")  # the package's cuts it at the first space

    def process_data(self, new_data: bytes) -> None:
        self.last_heard = time.monotonic()
        self.buffer.feed(new_data)
        for line in self.buffer:
            if line.strip() and not self.ended.done():
                try:
                    self._process_line(line)
                except Exception:
                    # Left to asyncio, any exception would close the connection.
                    log.exception("%s: skipped a line from the server", self._config.network)
        if len(self.buffer) > MAX_BUFFER_BYTES:
            self.drop("the server sent an endless line")

    def _handle_other(self, params: list[str], command: str, source: str | None, tags: list[Any] | None) -> None:
        self._on_line(Line(str(command), source or "", params, {tag["key"]: tag["value"] for tag in tags or ()}))

    # The package would split a message at each \x01, and decode \x10n into a line break.
    _handle_message = _handle_other
