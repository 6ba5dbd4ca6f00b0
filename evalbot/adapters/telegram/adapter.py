"""Runs the bot on Telegram: logs in, polls for updates, routes each one, and shuts down."""

import asyncio
import logging
import warnings
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

import telegram
from telegram.error import TelegramError

from evalbot.adapters.telegram.answers import InlineQueries, Responder
from evalbot.adapters.telegram.api import POLL_SECONDS, Transport, retry
from evalbot.adapters.telegram.chats import Chats
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.adapters.telegram.outbox import Outbox
from evalbot.adapters.telegram.rich_messages import flatten
from evalbot.chat.bot import Bot
from evalbot.service.tasks import Tasks, until_set

log = logging.getLogger(__name__)

_LAST_DELIVERY_SECONDS = 5  # at shutdown, for the last replies: the network may be down

_PRIVACY_WARNING = (
    "privacy mode is on, so `> code` will not reach this bot in groups (/eval@%s code will). To mend it: send"
    " /setprivacy to @BotFather, choose the bot and Disable, then remove the bot from each group and add it again."
    " Or make the bot an admin of the group."
)

_UPDATE_TYPES = ("message", "edited_message", "inline_query")
_CONFIRM_SECONDS = 3  # shutdown must not hang on a dead network


async def serve(network: TelegramNetwork, bot: Bot, stopping: asyncio.Event) -> None:
    """Raises TokenRejected. Every other failure is retried."""
    async with Transport(network.config) as transport:
        await _Adapter(network, bot, transport.api()).run(stopping)


class _Adapter:
    def __init__(self, network: TelegramNetwork, bot: Bot, api: telegram.Bot) -> None:
        self._network = network
        self._bot = bot
        self._api = api
        self._tasks = Tasks()
        self._poller = _Poller(api, network)
        self._chats = Chats(network, bot, self._tasks)
        self._responder = Responder(network, bot, self._chats, Outbox(api, self._chats.migrate), self._tasks)
        self._inline = InlineQueries(network, bot, self._tasks)

    async def run(self, stopping: asyncio.Event) -> None:
        try:
            await until_set(stopping, self._listen())
            await self._chats.until_recorded()
            await self._poller.confirm()
            await self._chats.until_idle()
            await self._tasks.wait(_LAST_DELIVERY_SECONDS)
        finally:
            self._network.connected = False
            self._tasks.cancel()
            await self._tasks.wait()

    async def _listen(self) -> None:
        api = self._api
        await retry("log in", api.initialize, permanent=())
        # Pending updates are kept, since they may announce a migration or have been sent during a restart.
        await retry("remove the webhook", api.delete_webhook, permanent=())
        await self._chats.find_migrations(api)
        self._network.connected = True
        log.info("connected as @%s", api.username)
        if not api.bot.can_read_all_group_messages:
            log.warning(_PRIVACY_WARNING, api.username)
        menu = self._tasks.start(retry("set the menu", partial(api.set_my_commands, self._bot.menu())))
        try:
            await self._poller.run(self._receive, self._chats.until_recorded)
        finally:
            menu.cancel()

    def _receive(self, update: telegram.Update) -> None:
        if query := update.inline_query:
            if self._chats.serves(query.from_user.id):  # a query does not say where it is typed
                self._inline.receive(query)
        elif message := update.message or update.edited_message:
            if message.migrate_to_chat_id:
                self._chats.migrate(message.chat_id, message.migrate_to_chat_id)
            elif message.migrate_from_chat_id:
                self._chats.migrate(message.migrate_from_chat_id, message.chat_id)
            elif self._chats.serves(message.chat_id):
                self._responder.receive(message, edited=update.message is None)


class _Poller:
    """Replaces the library's Updater, which stops silently after a 401 and stalls on an update that it cannot parse."""

    def __init__(self, api: telegram.Bot, network: TelegramNetwork) -> None:
        self._api = api
        self._network = network
        self._offset: int | None = None  # sending this confirms all earlier updates
        # The method that the library recommends fails the whole batch if one update cannot be parsed.
        warnings.filterwarnings("ignore", "Please use 'Bot.getUpdates'")

    async def run(
        self, receive: Callable[[telegram.Update], None], until_safe: Callable[[], Awaitable[None]]
    ) -> NoReturn:
        """Each poll confirms the batch before it, so it first waits for `until_safe`."""
        while True:
            batch = await retry("fetch updates", self._poll, permanent=())
            # An empty batch clears the offset: after a quiet week, ids start again from a random number.
            self._offset = batch[-1]["update_id"] + 1 if batch else None
            for update in batch:
                try:
                    flatten(update.get("message") or update.get("edited_message") or {})
                    receive(telegram.Update.de_json(update, self._api))
                except Exception:
                    log.exception("skipped update %s, which could not be read", update["update_id"])
            await until_safe()

    async def _poll(self) -> list[dict[str, Any]]:
        try:
            # After a failure it does not wait, so that the recovery is known at once.
            batch = await self._fetch(POLL_SECONDS if self._network.connected else 0)
        except Exception:
            self._network.connected = False
            raise
        self._network.connected = True
        return batch

    async def confirm(self) -> None:
        """Make sure that the next start is not given the last batch again."""
        if self._offset is not None:
            try:
                await asyncio.wait_for(self._fetch(0), _CONFIRM_SECONDS)
            except (TelegramError, TimeoutError) as error:
                log.warning("could not confirm the last updates: %r", error)

    async def _fetch(self, seconds: int) -> list[dict[str, Any]]:
        parameters = {"offset": self._offset, "timeout": seconds, "allowed_updates": _UPDATE_TYPES}
        return list(await self._api.do_api_request("getUpdates", parameters))
