"""Which chats are served, and where their definitions are. A group that becomes a supergroup gets a new id."""

import asyncio
import logging
from functools import lru_cache, partial

import telegram
from telegram.constants import ChatAction
from telegram.error import BadRequest, ChatMigrated, Forbidden

from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.telegram.retrying import keep_trying
from evalbot.adapters.telegram.tasks import Tasks
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, Reply, ScopeKey

log = logging.getLogger(__name__)

_SUPERGROUPS_BELOW = -(10**12)  # ids between this and 0 are basic groups, the only kind that can migrate


def scope_of(chat_id: int) -> ScopeKey:
    return ("telegram", str(chat_id))


class Chats:
    def __init__(self, config: TelegramConfig, bot: Bot, tasks: Tasks) -> None:
        self._bot = bot
        self._tasks = tasks
        self._allowed = None if config.chats is None else {*config.chats, *config.admins}
        self._working: dict[asyncio.Event, int] = {}  # what the Bot is answering, and for which chat
        self._arriving: dict[int, asyncio.Task[None]] = {}  # by new id, while the definitions are on their way
        self._note_stranger = lru_cache(1024)(partial(log.info, "ignoring chat %d, which is not in telegram.chats"))

    def serves(self, chat_id: int) -> bool:
        if self._allowed is None or chat_id in self._allowed:
            return True
        self._note_stranger(chat_id)
        return False

    async def ask(self, chat_id: int, message: Message) -> Reply | None:
        done = asyncio.Event()
        self._working[done] = chat_id
        try:
            if arrival := self._arriving.get(chat_id):
                await asyncio.wait([arrival])
            return await self._bot.handle(message)
        finally:
            del self._working[done]
            done.set()

    async def until_idle(self, chat_id: int | None = None) -> None:
        """Wait until the Bot has answered what it was asked in one chat, or in all."""
        for done in [done for done, chat in self._working.items() if chat_id in (chat, None)]:
            await done.wait()

    def migrate(self, old: int, new: int) -> None:
        """Harmless if repeated: Telegram announces it in both chats, and again to whoever writes to the old one."""
        if not self.serves(old) and not self.serves(new):
            return
        if self._allowed is not None and new not in self._allowed:
            log.warning("group %d is now supergroup %d, and is still served. Update telegram.chats", old, new)
            self._allowed.add(new)
        if new not in self._arriving:
            self._arriving[new] = self._tasks.start(self._move(old, new))

    async def _move(self, old: int, new: int) -> None:
        try:
            await self.until_idle(old)  # a /let may still be running there
            await self._bot.move(scope_of(old), scope_of(new))
        finally:
            del self._arriving[new]

    async def find_migrations(self, api: telegram.Bot) -> None:
        """Learn which listed groups have a new id. Telegram remembers, so nothing need be kept across a restart."""
        for chat_id in [chat_id for chat_id in self._allowed or () if _SUPERGROUPS_BELOW < chat_id < 0]:
            try:
                # Calls that only read may succeed on the old id. This is the least visible one that writes.
                await keep_trying("check a listed group", partial(api.send_chat_action, chat_id, ChatAction.TYPING))
            except ChatMigrated as error:
                self.migrate(chat_id, error.new_chat_id)
            except (BadRequest, Forbidden) as error:
                log.warning("cannot write to group %d of telegram.chats: %s", chat_id, error)
