"""Calls to the Bot API: the HTTP transport, which is the only holder of the token, and retries.

python-telegram-bot writes its token into debug logs, exceptions and reprs, so it is given a dummy. aiohttp also takes
less time for a request than the library's httpx, and that time is most of a reply's.
"""

import asyncio
import logging
import math
import time
import urllib.request
import warnings
from collections.abc import Awaitable, Callable
from datetime import timedelta
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import telegram
from telegram.error import BadRequest, ChatMigrated, Conflict, Forbidden, NetworkError, RetryAfter, TelegramError
from telegram.request import BaseRequest, RequestData

from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.service.backoff import backoff

log = logging.getLogger(__name__)

POLL_SECONDS = 25  # shorter than the idle timeouts of common proxies and NATs
_TIMEOUT_SECONDS = 10

T = TypeVar("T")

_PERMANENT_ERRORS = (BadRequest, Forbidden, ChatMigrated)  # the same call would get the same answer


class TokenRejected(TelegramError):
    def __init__(self) -> None:
        super().__init__("Telegram rejected the token. Get the current one from @BotFather (/token), and restart")


class Transport(BaseRequest):
    def __init__(self, config: TelegramConfig) -> None:
        self._token = config.token
        self._base_url = config.api_url.rstrip("/")
        url = urlsplit(self._base_url)
        # aiohttp's own trust_env would look this up again, in a thread, for every request.
        direct = urllib.request.proxy_bypass(url.hostname or "")
        self._http = aiohttp.ClientSession(proxy=None if direct else urllib.request.getproxies().get(url.scheme))

    def api(self) -> telegram.Bot:
        return telegram.Bot("hidden", request=self, get_updates_request=self)

    @property
    def read_timeout(self) -> float:
        return _TIMEOUT_SECONDS

    async def initialize(self) -> None:
        """aiohttp connects on first use."""

    async def shutdown(self) -> None:
        await self._http.close()

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *_timeouts: Any, **_named_timeouts: Any
    ) -> tuple[int, bytes]:
        endpoint = url.rpartition("/")[2]
        token = self._token.reveal()
        secret = token.partition(":")[2]
        form = aiohttp.FormData()
        if request_data:
            form.add_fields(*request_data.json_parameters.items())
            for field, (filename, content, kind) in request_data.multipart_data.items():
                form.add_field(field, content, filename=filename, content_type=kind)
        # An upload needs time to travel, and a poll is held open on purpose.
        slow = form.is_multipart or endpoint == "getUpdates"
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS + (POLL_SECONDS if slow else 0))
        address = f"{self._base_url}/bot{token}/{endpoint}"
        try:
            async with self._http.post(address, data=form, timeout=timeout, allow_redirects=False) as response:
                body = await response.read()
        except aiohttp.ClientHttpProxyError as error:  # its text has the proxy's address, password and all
            raise NetworkError(f"the proxy refused, with status {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error).replace(secret, "[secret]") or "no answer in time"
            raise NetworkError(f"{type(error).__name__}: {cause}") from None
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise TokenRejected
        if response.status == HTTPStatus.NOT_FOUND:  # which the library would take for a bad token
            raise NetworkError("404 Not Found. Check telegram.api_url")
        if not body.lstrip().startswith(b"{"):  # a proxy's page, which the library would log whole
            raise NetworkError(f"HTTP status {response.status}, and not from a Bot API")
        return response.status, body.replace(secret.encode(), b"[secret]")


async def retry(
    what: str,
    call: Callable[[], Awaitable[T]],
    *,
    deadline: float = math.inf,
    permanent: tuple[type[Exception], ...] = _PERMANENT_ERRORS,
) -> T:
    """Call until it works. Raises `permanent` errors, TokenRejected, and the last error before the deadline."""
    delays, failed = backoff(0.25, 30), False
    while True:
        try:
            result = await call()
        except Exception as error:
            failed, pause = True, next(delays)
            if isinstance(error, RetryAfter):
                pause = retry_after(error)
            if isinstance(error, (TokenRejected, *permanent)) or time.monotonic() + pause > deadline:
                raise
            log.warning("could not %s, trying again in %g s: %s", what, pause, _explain(error))
        else:
            if failed:
                log.info("able to %s again", what)
            return result
        await asyncio.sleep(pause)


def retry_after(error: RetryAfter) -> float:
    with warnings.catch_warnings(action="ignore"):  # the library warns that this will become a timedelta
        wait = error.retry_after
    return wait.total_seconds() if isinstance(wait, timedelta) else wait


def _explain(error: Exception) -> str:
    if isinstance(error, Conflict):
        return f"{error}. Another program is using this token: stop it, or give this one a bot of its own"
    return str(error)
