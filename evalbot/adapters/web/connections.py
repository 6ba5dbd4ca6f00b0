"""Keeps one address from taking every descriptor. aiohttp has no limit on connections."""

import asyncio
from collections.abc import Callable

from evalbot.adapters.web.gate import Gate, parse_address, subscriber
from evalbot.rates import Recent

# A browser opens up to six, so this fits two classes behind one address.
MAX_PER_ADDRESS = 512


class Doorway(asyncio.Protocol):
    """Hands a new connection on to the HTTP server, unless its address has too many."""

    def __init__(
        self, server: Callable[[], asyncio.Protocol], gate: Gate, connections: Recent[str, list[asyncio.BaseTransport]]
    ) -> None:
        self._server, self._gate, self._connections = server, gate, connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        peer = str(parse_address((transport.get_extra_info("peername") or [""])[0]))
        if not self._gate.is_proxy(peer):
            address = subscriber(peer)
            others = [other for other in self._connections.get(address, []) if not other.is_closing()]
            if len(others) >= MAX_PER_ADDRESS:
                transport.close()
                return
            self._connections.put(address, [*others, transport])
        protocol = self._server()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
