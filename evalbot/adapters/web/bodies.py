"""The JSON of requests and replies. Files make it large, so it is worked on in pieces, within a budget of memory."""

import asyncio
import base64
import copy
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalbot import Result, Settings
from evalbot.adapters.web.access import Refusal
from evalbot.adapters.web.limits import Budget

T = TypeVar("T")

# A body without files, in source limits. JSON's escapes can triple the size of text, so this holds any allowed source.
SMALL_BODY_IN_SOURCES = 4
# Enough for a slow network, without letting a slow sender hold memory for long.
BODY_SECONDS, SLOWEST_BYTES_PER_SECOND = 30, 100_000
# About a millisecond's work. A multiple of 3 and of 4, as pieces of base64 need.
PIECE_BYTES = 3 << 17
# A reply of this size goes into the socket at once, so it needs no account of what is unread.
SMALL_REPLY_BYTES = 1 << 16

_BOM = b"\xef\xbb\xbf"
_GAP = b"\0"  # which no JSON holds

Pieces = list[bytes]


class BodyReader:
    def __init__(self, settings: Settings) -> None:
        self._small = SMALL_BODY_IN_SOURCES * settings.source_limit
        self._large = self._small + settings.scratch_limit * 4 // 3
        self._budget = Budget(self._large)
        self._parts: dict[int, object] = {}  # of the budget, by request

    async def read(self, request: web.Request, kind: type[T]) -> T:
        return _decode(await self._receive(request, self._small, None), kind)

    @asynccontextmanager
    async def read_large(self, request: web.Request, kind: type[T], address: str) -> AsyncIterator[T]:
        """For a body that may hold files. It counts against the budget until the block ends, unless handed on."""
        try:
            yield _decode(await self._receive(request, self._large, address), kind)
        finally:
            self.hand_on(request)()

    def hand_on(self, request: web.Request) -> Callable[[], None]:
        """The request's part of the budget now lasts until the returned function is called."""
        return partial(self._budget.release, self._parts.pop(id(request), None))

    async def _receive(self, request: web.Request, limit: int, address: str | None) -> bytearray:
        too_large = f"the body is over the limit of {limit:,} bytes"
        if (request.content_length or 0) > limit:
            raise Refusal(413, too_large)
        body, items, loop = bytearray(), 0, asyncio.get_running_loop()
        started = loop.time()
        try:
            while not request.content.at_eof():
                seconds = BODY_SECONDS + len(body) / SLOWEST_BYTES_PER_SECOND
                async with asyncio.timeout_at(None if request.content.is_eof() else started + seconds):
                    piece = await request.content.readany()
                if len(body) + len(piece) > limit:
                    raise Refusal(413, too_large)
                if address and len(body) <= self._small < len(body) + len(piece):
                    self._parts[id(request)] = await self._budget.reserve(address, request.content_length or limit)
                    started = loop.time()
                # Decoding takes time and memory for each item, so a large body may have no more than a small one.
                if (items := items + sum(map(piece.count, b",[{"))) > self._small:
                    raise Refusal(413, f"the body has over {self._small:,} commas and brackets: send data as a file")
                body += piece
        except TimeoutError:
            raise Refusal(408, "the body did not arrive in time") from None
        except (web.RequestPayloadError, HttpProcessingError) as error:
            raise _not_json(error) from None
        return body


def _decode(body: bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(memoryview(body)[len(_BOM) * body.startswith(_BOM) :], type=kind)
    except RecursionError:
        raise Refusal(400, "the body is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _not_json(error) from None


def _not_json(error: Exception) -> Refusal:
    return Refusal(400, f"the body is not the JSON that this request takes: {str(error)[:200]}")


async def decode_files(files: Iterable[tuple[str, msgspec.Raw]]) -> dict[str, bytes]:
    """From each path and its JSON string of base64. Other requests get a turn between the pieces."""
    decoded = {}
    for path, raw in files:
        try:
            decoded[path] = await _from_base64(memoryview(raw))
        except ValueError:
            raise Refusal(400, f"the content of the file {path[:100]!r} is not a string of base64") from None
    return decoded


async def _from_base64(string: memoryview) -> bytes:
    parts, start, rest = [], 1, ""
    if bytes(string[:1]) != b'"':
        raise ValueError
    while start < len(string) - 1:
        end = min(start + PIECE_BYTES, len(string) - 1)
        if end < len(string) - 1 and (escape := bytes(string[end - 6 : end]).find(b"\\")) >= 0:
            end -= 6 - escape  # some encoders write / as \/ and + as \u002b
        text = rest + msgspec.json.decode(b'"%b"' % bytes(string[start:end]), type=str).replace("\n", "")
        whole = len(text) - len(text) % 4
        parts.append(base64.b64decode(text[:whole], validate=True))
        start, rest = end, text[whole:]
        await asyncio.sleep(0)
    if rest:
        raise ValueError
    return await asyncio.to_thread(b"".join, parts) if len(parts) > 1 else b"".join(parts)


CONTENT = msgspec.Raw(b'"%b"' % _GAP)


def encode(reply: Any, contents: Iterable[bytes] = ()) -> Pieces:
    """JSON, with the base64 of each of `contents` in the place of a CONTENT in `reply`."""
    first, *others = msgspec.json.encode(reply).split(_GAP)  # `json` is some thirty times slower on floats
    pieces = [first]
    for content, after in zip(contents, others, strict=True):
        pieces += [base64.b64encode(content[at : at + PIECE_BYTES]) for at in range(0, len(content), PIECE_BYTES)]
        pieces.append(after)
    return pieces


def encode_result(result: Result) -> Pieces:
    rest = copy.copy(result)
    rest.files = {}
    return encode(rest.to_json() | {"files": dict.fromkeys(result.files, CONTENT)}, result.files.values())


def is_heavy(result: Result) -> bool:
    """Whether it should be encoded in a thread. A container can hold half a million items."""
    return isinstance(result.data, list | tuple | set | dict) or sum(map(len, result.files.values())) > PIECE_BYTES


def size_of(pieces: Pieces) -> int:
    return sum(map(len, pieces))


async def write(response: web.StreamResponse, pieces: Pieces) -> None:
    """No faster than the client reads."""
    for piece in [b"".join(pieces)] if size_of(pieces) <= PIECE_BYTES else pieces:
        for start in range(0, len(piece), PIECE_BYTES):
            await response.write(piece[start : start + PIECE_BYTES])
            await asyncio.sleep(0)
