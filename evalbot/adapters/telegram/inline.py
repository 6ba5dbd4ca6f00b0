"""Inline mode: `@bot 2**100`, typed in any chat, offers a message with the code and its answer."""

import asyncio
import logging
from dataclasses import replace

from telegram import InlineQuery, InlineQueryResultArticle, InputTextMessageContent
from telegram.error import TelegramError

from evalbot.adapters.telegram.incoming import GROUP_PAGE_SIZE, PLATFORM
from evalbot.adapters.telegram.outbox import NO_PREVIEW, as_code
from evalbot.adapters.telegram.tasks import Tasks
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message, utf16_length
from evalbot.text import visible

log = logging.getLogger(__name__)

# A query comes with each key pressed, so a rate would refuse the one that matters. A user has one running at most.
_PLATFORM = replace(PLATFORM, images=False, rate_limited=False)
_TITLE_LENGTH = 100  # clients show one line


class InlineMode:
    def __init__(self, bot: Bot, tasks: Tasks) -> None:
        self._bot = bot
        self._tasks = tasks
        self._latest: dict[int, asyncio.Task[None]] = {}  # by user

    def receive(self, query: InlineQuery) -> None:
        """Answer this query in place of the user's last, which they have typed past."""
        user = query.from_user.id
        if earlier := self._latest.get(user):
            earlier.cancel()
        self._latest[user] = self._tasks.start(self._answer(query))

    async def _answer(self, query: InlineQuery) -> None:
        user = query.from_user.id
        try:
            # By default Telegram would give this answer to everyone who types the same, for five minutes.
            await query.answer(await self._results(query), cache_time=0, is_personal=True)
        except TelegramError as error:  # usually too late, and a second try would be later still
            log.debug("could not answer an inline query: %s", error)
        finally:
            if self._latest.get(user) is asyncio.current_task():
                del self._latest[user]

    async def _results(self, query: InlineQuery) -> list[InlineQueryResultArticle]:
        code = query.query.strip().removeprefix("> ")
        if not code:
            return []
        message = Message(
            platform=_PLATFORM,
            text=f"/eval {code}",
            scope=None,
            user=f"telegram-inline:{query.from_user.id}",
            name=query.from_user.full_name,
            page_size=GROUP_PAGE_SIZE,
            private=True,
        )
        if not (reply := await self._bot.handle(message)):
            return []
        question = "> " + visible(code, keep="\n")
        entities = as_code(question) + as_code(reply.code, utf16_length(question) + 1)
        content = InputTextMessageContent(
            f"{question}\n{reply.text}", entities=entities, link_preview_options=NO_PREVIEW
        )
        title = " ".join(reply.text.split())
        if len(title) > _TITLE_LENGTH:
            title = title[:_TITLE_LENGTH] + "…"
        return [InlineQueryResultArticle("answer", title, content, description=question)]
