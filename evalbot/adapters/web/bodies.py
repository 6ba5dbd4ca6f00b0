"""The bodies of requests, as openapi.yaml describes them, and how they are read."""

import asyncio
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from evalbot.adapters.web.refusal import Refusal

T = TypeVar("T")

# JSON spells a byte of text in up to three, so this many source limits hold any source with room to spare.
BODY_LIMIT_IN_SOURCES = 4
# Enough for the largest body on a poor line, without letting a trickle hold memory.
BODY_SECONDS = 30


class Evaluate(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    session: str | None = None
    inputs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.session is not None and self.inputs is not None:
            raise ValueError("`inputs` are for one-off evaluations, not sessions")


class Complete(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str


class Input(msgspec.Struct, forbid_unknown_fields=True):
    session: str
    text: str | None


class Interrupt(msgspec.Struct, forbid_unknown_fields=True):
    session: str


async def read(request: web.Request, kind: type[T]) -> T:
    try:
        if (request.content_length or 0) > request.client_max_size:
            raise web.HTTPRequestEntityTooLarge(request.client_max_size, 0)
        async with asyncio.timeout(None if request.content.is_eof() else BODY_SECONDS):
            return msgspec.json.decode((await request.read()).decode("utf-8-sig"), type=kind)
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is over the limit of {request.client_max_size:,} bytes") from None
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive in {BODY_SECONDS} seconds") from None
    except RecursionError:
        raise Refusal(400, "the body is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError, web.RequestPayloadError, HttpProcessingError) as error:
        raise Refusal(400, f"the body is not the JSON that this request takes: {str(error)[:200]}") from None
