"""Runs the bot on Telegram, from logging in to leaving."""

import asyncio
import logging
from functools import partial

import telegram

from evalbot.adapters.telegram.chats import Chats
from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.telegram.conversations import Conversations
from evalbot.adapters.telegram.inline import InlineMode
from evalbot.adapters.telegram.outbox import Outbox
from evalbot.adapters.telegram.polling import Poller
from evalbot.adapters.telegram.retrying import keep_trying
from evalbot.adapters.telegram.tasks import Tasks
from evalbot.adapters.telegram.transport import Transport
from evalbot.chat.bot import Bot

log = logging.getLogger(__name__)

_LAST_DELIVERY_SECONDS = 5  # for the last replies, once nothing is running: the network may be down

_PRIVACY_WARNING = (
    "privacy mode is on, so `> code` will not reach this bot in groups (/eval@%s code will). To mend it: send"
    " /setprivacy to @BotFather, choose the bot and Disable, then remove the bot from each group and add it again."
    " Or make the bot an admin of the group."
)


async def serve(config: TelegramConfig, bot: Bot, stopping: asyncio.Event) -> None:
    """Raises TokenRejected, the one fault that waiting cannot mend."""
    async with Transport(config) as transport:
        await _Adapter(config, bot, transport.api()).run(stopping)


class _Adapter:
    def __init__(self, config: TelegramConfig, bot: Bot, api: telegram.Bot) -> None:
        self._bot = bot
        self._api = api
        self._tasks = Tasks()
        self._poller = Poller(api)
        self._chats = Chats(config, bot, self._tasks)
        self._conversations = Conversations(config, bot, self._chats, Outbox(api, self._chats.migrate), self._tasks)
        self._inline = InlineMode(bot, self._tasks)

    async def run(self, stopping: asyncio.Event) -> None:
        listening, stopped = asyncio.create_task(self._listen()), asyncio.create_task(stopping.wait())
        try:
            await asyncio.wait([listening, stopped], return_when=asyncio.FIRST_COMPLETED)
            if listening.done():
                listening.result()
            listening.cancel()
            await asyncio.wait([listening])
            await self._poller.confirm()
            await self._chats.until_idle()
            await self._tasks.wait(_LAST_DELIVERY_SECONDS)
        finally:
            listening.cancel()
            stopped.cancel()
            await self._tasks.cancel()

    async def _listen(self) -> None:
        api = self._api
        await keep_trying("log in", api.initialize, final=())
        # What is pending is kept: it may tell of a migration, or have been sent during a restart.
        await keep_trying("remove the webhook", api.delete_webhook, final=())
        await self._chats.find_migrations(api)
        log.info("connected as @%s", api.username)
        if not api.bot.can_read_all_group_messages:
            log.warning(_PRIVACY_WARNING, api.username)
        menu = self._tasks.start(keep_trying("set the menu", partial(api.set_my_commands, self._bot.menu())))
        try:
            await self._poller.run(self._receive)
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
                self._conversations.receive(message, edited=update.message is None)
