"""Which chats are served, and migration: a group that becomes a supergroup gets a new id, and its definitions move."""

import asyncio
import logging
from functools import lru_cache, partial

import telegram
from telegram.constants import ChatAction
from telegram.error import BadRequest, ChatMigrated, Forbidden

from evalbot.adapters.telegram.api import retry
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, Reply, ScopeKey
from evalbot.service.tasks import Tasks

log = logging.getLogger(__name__)

_SUPERGROUPS_BELOW = -(10**12)  # ids between this and 0 are basic groups, the only kind that can migrate


def scope_of(chat_id: int) -> ScopeKey:
    return ("telegram", str(chat_id))


class Chats:
    def __init__(self, network: TelegramNetwork, bot: Bot, tasks: Tasks) -> None:
        self._bot = bot
        self._tasks = tasks
        self._network = network
        self._running: dict[asyncio.Event, int] = {}  # each request's end -> its chat
        self._migrating: dict[int, asyncio.Task[None]] = {}  # by new id, while the definitions are being moved
        self._recording: set[asyncio.Task[None]] = set()  # that write a migration's start to disk
        self._log_ignored_once = lru_cache(1024)(partial(log.info, "ignoring chat %d, which is not in telegram.chats"))

    def serves(self, chat_id: int) -> bool:
        if self._network.serves(str(chat_id)) or chat_id in self._network.config.admins:
            return True
        self._log_ignored_once(chat_id)
        return False

    async def ask(self, chat_id: int, message: Message) -> Reply | None:
        done = asyncio.Event()
        self._running[done] = chat_id
        try:
            if migration := self._migrating.get(chat_id):
                await asyncio.wait([migration])
            return await self._bot.handle(message)
        finally:
            del self._running[done]
            done.set()

    async def until_idle(self, chat_id: int | None = None) -> None:
        """Wait until the Bot has answered what it was asked in one chat, or in all."""
        for done in [done for done, chat in self._running.items() if chat_id in (chat, None)]:
            await done.wait()

    def migrate(self, old: int, new: int) -> None:
        """Move a group's definitions. Safe to repeat, as Telegram announces a migration several times."""
        network = self._network
        if not self.serves(old) and not self.serves(new):
            return
        if new not in network.former_ids and old in network.listed() and new not in network.listed():
            log.warning("group %d is now supergroup %d, and is still served. Update telegram.chats or groups", old, new)
        network.former_ids[new] = old
        if new not in self._migrating:
            self._recording.add(recording := self._tasks.start(self._record(old, new)))
            recording.add_done_callback(self._recording.discard)
            self._migrating[new] = self._tasks.start(self._move(old, new, recording))

    async def until_recorded(self) -> None:
        """Wait until a crash could lose no migration. Telegram does not repeat an update once it is confirmed."""
        if self._recording:
            await asyncio.wait(self._recording)

    async def _record(self, old: int, new: int) -> None:
        log.info("group %d is moving to %d", old, new)
        try:
            await self._network.overrides.begin_move(scope_of(old), scope_of(new))
        except OSError as error:
            log.error("cannot record that, so a crash now would leave its definitions under the old id: %s", error)

    async def _move(self, old: int, new: int, recording: asyncio.Task[None]) -> None:
        try:
            await recording
            await self.until_idle(old)  # a /let may still be running there
            await self._bot.move(scope_of(old), scope_of(new))
            await self._network.overrides.move(scope_of(old), scope_of(new))
        finally:
            del self._migrating[new]

    async def find_migrations(self, api: telegram.Bot) -> None:
        """Finish the moves that a crash cut short, and ask Telegram which listed groups have a new id."""
        for old, new in self._network.overrides.moves:
            self.migrate(int(old[-1]), int(new[-1]))
        for chat_id in [chat_id for chat_id in self._network.listed() if _SUPERGROUPS_BELOW < chat_id < 0]:
            try:
                # Calls that only read may succeed on the old id. This is the least visible one that writes.
                await retry("check a listed group", partial(api.send_chat_action, chat_id, ChatAction.TYPING))
            except ChatMigrated as error:
                self.migrate(chat_id, error.new_chat_id)
            except (BadRequest, Forbidden) as error:
                log.warning("cannot write to group %d of telegram.chats: %s", chat_id, error)
