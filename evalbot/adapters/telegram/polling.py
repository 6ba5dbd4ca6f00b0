"""Fetches updates.

The library's Updater is not used: after a 401 it stops for good while claiming to run, and one update that it cannot
parse holds up all the later ones.
"""

import asyncio
import logging
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import telegram
from telegram.error import TelegramError

from evalbot.adapters.telegram.retrying import keep_trying
from evalbot.adapters.telegram.transport import POLL_SECONDS

log = logging.getLogger(__name__)

_KINDS = ("message", "edited_message", "inline_query")
_CONFIRM_SECONDS = 3  # leaving must not hang on a dead network


class Poller:
    def __init__(self, api: telegram.Bot) -> None:
        self._api = api
        self._offset: int | None = None  # asking from here tells Telegram to forget all before it
        warnings.filterwarnings("ignore", "Please use 'Bot.getUpdates'")  # that one parses a batch whole or not at all

    async def run(self, receive: Callable[[telegram.Update], None]) -> NoReturn:
        while True:
            batch = await keep_trying("fetch updates", lambda: self._fetch(POLL_SECONDS), final=())
            # An empty batch clears the offset: after a quiet week, ids start again from a random number.
            self._offset = batch[-1]["update_id"] + 1 if batch else None
            for update in batch:
                try:
                    receive(telegram.Update.de_json(update, self._api))
                except Exception:
                    log.exception("skipped update %s, which could not be read", update["update_id"])

    async def confirm(self) -> None:
        """Make sure that the next start is not given the last batch again."""
        if self._offset is not None:
            try:
                await asyncio.wait_for(self._fetch(0), _CONFIRM_SECONDS)
            except (TelegramError, TimeoutError) as error:
                log.warning("could not confirm the last updates: %r", error)

    async def _fetch(self, seconds: int) -> list[dict[str, Any]]:
        parameters = {"offset": self._offset, "timeout": seconds, "allowed_updates": _KINDS}
        return list(await self._api.do_api_request("getUpdates", parameters))
