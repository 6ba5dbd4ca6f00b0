"""A result can be many megabytes of JSON. Spelling it must not stall others, nor leaving it unread fill memory."""

import asyncio

import msgspec
from aiohttp import web

from evalbot import AsyncSandbox, Result
from evalbot.adapters.web.turns import Turns
from evalbot.rates import Recent

# Two of the largest replies, or a figure for every student in a class on a slow line.
MAX_UNREAD_BYTES = 64 << 20


class Replies:
    def __init__(self, box: AsyncSandbox, turns: Turns) -> None:
        self._box, self._turns = box, turns
        self._readers: Recent[str, list[asyncio.Transport]] = Recent()

    async def spell(self, result: Result, address: str) -> bytes:
        def encode() -> bytes:
            return msgspec.json.encode(result.to_json())  # `json` takes forty times as long over floats

        if not isinstance(result.data, list | tuple | set | dict):
            return encode()
        async with self._turns.to_run(address, resuming=True):
            return await self._box.call(encode)

    def make_room(self, request: web.Request, address: str) -> None:
        """Call before replying. It drops the address's oldest connections while too much waits on them."""
        mine = request.transport
        unread = [each for each in self._readers.get(address, []) if each is not mine and each.get_write_buffer_size()]
        while sum(each.get_write_buffer_size() for each in unread) > MAX_UNREAD_BYTES:
            unread.pop(0).abort()
        self._readers.put(address, [*unread, mine] if mine else unread)
