"""HTTP for python-telegram-bot, and the only place that holds the token.

The library writes its token into debug logs, exceptions and reprs, so it is given a dummy. aiohttp also takes less
time for a request than the library's httpx, and that time is most of a reply's.
"""

import urllib.request
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import telegram
from telegram.error import NetworkError, TelegramError
from telegram.request import BaseRequest, RequestData

from evalbot.adapters.telegram.config import TelegramConfig

POLL_SECONDS = 25  # shorter than the idle timeouts of common proxies and NATs
_SILENCE_SECONDS = 10  # a connection that is this late is taken for dead


class TokenRejected(TelegramError):
    def __init__(self) -> None:
        super().__init__("Telegram rejected the token. Get the current one from @BotFather (/token), and restart")


class Transport(BaseRequest):
    def __init__(self, config: TelegramConfig) -> None:
        self._token = config.token
        self._root = config.api_url.rstrip("/")
        url = urlsplit(self._root)
        # aiohttp's own trust_env would look this up again, in a thread, for every request.
        direct = urllib.request.proxy_bypass(url.hostname or "")
        self._session = aiohttp.ClientSession(proxy=None if direct else urllib.request.getproxies().get(url.scheme))

    def api(self) -> telegram.Bot:
        return telegram.Bot("hidden", request=self, get_updates_request=self)

    @property
    def read_timeout(self) -> float:
        return _SILENCE_SECONDS

    async def initialize(self) -> None:
        """The session connects when it is first used."""

    async def shutdown(self) -> None:
        await self._session.close()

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
        timeout = aiohttp.ClientTimeout(_SILENCE_SECONDS + (POLL_SECONDS if slow else 0))
        address = f"{self._root}/bot{token}/{endpoint}"
        try:
            async with self._session.post(address, data=form, timeout=timeout, allow_redirects=False) as response:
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
