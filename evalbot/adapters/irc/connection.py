"""The `irc` package's connection, made safe to leave running. It gives parsed lines to one callback."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from irc.client_aio import AioConnection, AioReactor, IrcProtocol
from irc.connection import AioFactory
from jaraco.stream.buffer import LenientDecodingLineBuffer

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.features import Features

log = logging.getLogger(__name__)

# The longest line with tags is under 9 KiB. Whatever sends more without a line break is not an IRC server.
MAX_LINE_BYTES = 65536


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
        """Empty if the line is a server's."""
        return self.source.partition("!")[2]


class Protocol(IrcProtocol):  # type: ignore[misc]
    def connection_made(self, transport: asyncio.Transport) -> None:
        # The package sets this only when connect() resumes, and the server's first PING may come before that.
        self.connection.transport = transport
        self._socket = transport.get_extra_info("socket")
        self.connection.send_raw("CAP LS 302")  # holds registration until CAP END

    def data_received(self, data: bytes) -> None:
        # After a line that gets no reply the kernel would hold its ACK for 40 ms, and a server that uses Nagle's
        # algorithm would hold the next line as long. The option does not stay set.
        if self._socket.fileno() >= 0:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self.connection.process_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.drop(str(exc or "") or "the server closed the connection")


class Connection(AioConnection):  # type: ignore[misc]
    """Used once: nothing that one server said is carried to the next connection."""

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

    async def open(self, tls: ssl.SSLContext | None, realname: str) -> None:
        config = self._config
        await self.connect(
            *config.address,
            config.nick,
            password=config.password and config.password.reveal(),
            username=config.username,
            ircname=realname,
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
        if len(self.buffer) > MAX_LINE_BYTES:
            self.drop("the server sent an endless line")

    def _handle_other(self, params: list[str], command: str, source: str | None, tags: list[Any] | None) -> None:
        self._on_line(Line(str(command), source or "", params, {tag["key"]: tag["value"] for tag in tags or ()}))

    # The package would split a message at each \x01, and decode \x10n into a line break.
    _handle_message = _handle_other
