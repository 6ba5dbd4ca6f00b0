"""Answers messages, their edits, and inline queries."""

import asyncio
import logging
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import telegram
from telegram import InlineQuery, InlineQueryResultArticle, InputTextMessageContent
from telegram.error import TelegramError

from evalbot.adapters.telegram import incoming
from evalbot.adapters.telegram.chats import Chats
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.adapters.telegram.outbox import NO_PREVIEW, STALE_SECONDS, Answer, Outbox, as_code
from evalbot.chat.bot import Bot
from evalbot.chat.limits import BACKLOG
from evalbot.chat.messages import Message, utf16_length
from evalbot.service.rates import Recent
from evalbot.service.tasks import Tasks
from evalbot.text import visible

log = logging.getLogger(__name__)

_OWED_PER_CHAT = 40  # Telegram lets 20 a minute into a group, so any more would go stale
_OWED_IN_ALL = 2000  # a minute of Telegram's overall rate
_MAX_EXCHANGES = 10_000  # requests whose answers can still be edited: a few megabytes
# A reaction can arrive as an edit. On a message from before a restart, that must not bring a second answer.
_LATE_EDIT_SECONDS = 15 * 60

# Each keystroke sends a query, so a rate limit would refuse the finished one. Instead, a user runs one at a time.
_INLINE_PLATFORM = replace(incoming.PLATFORM, files=False, rate_limited=False)
_TITLE_LENGTH = 100  # clients show one line


@dataclass(slots=True)
class _Exchange:
    """A request and its answer."""

    answer: Answer
    version: int | None = None  # a hash of the latest text; None if an edit made it no longer a request
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Responder:
    """Answers a message, and updates or deletes the answer when the message is edited."""

    def __init__(self, network: TelegramNetwork, bot: Bot, chats: Chats, outbox: Outbox, tasks: Tasks) -> None:
        self._network = network
        self._bot = bot
        self._chats = chats
        self._outbox = outbox
        self._tasks = tasks
        self._exchanges: Recent[tuple[int, int], _Exchange | None] = Recent(_MAX_EXCHANGES)
        self._unanswered: Counter[int] = Counter()  # by chat: requests that are being run, or whose replies wait
        self._skipping = False

    def receive(self, message: telegram.Message, *, edited: bool) -> None:
        request = incoming.read(message, self._network, edited=edited)
        if request and not request.candidate and not self._bot.wants(request.text, request.platform, request.addressed):
            request = None
        key = (message.chat_id, message.message_id)
        exchange = self._exchanges.get(key, None)
        late_edit = edited and time.time() - message.date.timestamp() > _LATE_EDIT_SECONDS
        if exchange is None and (request is None or late_edit):
            return
        if not self._can_answer_in_time(message):
            return
        if request and (
            self._unanswered[message.chat_id] >= _OWED_PER_CHAT or self._unanswered.total() >= _OWED_IN_ALL
        ):
            request = replace(request, refusal=BACKLOG)
        if exchange is None:
            # Plain chains of replies have a thread id too, which sendMessage refuses.
            topic = message.message_thread_id if message.is_topic_message else None
            if direct := message.direct_messages_topic:
                answer = Answer(message.chat_id, None, message.message_id, direct_topic=direct.topic_id)
            else:
                answer = Answer(message.chat_id, topic, message.message_id)
            exchange = _Exchange(answer)
            self._exchanges.put(key, exchange)
        version = hash((request.text, request.candidate)) if request else None
        if version != exchange.version:
            exchange.version = version
            owed = Counter({message.chat_id: not (request and request.refusal)})
            self._unanswered += owed
            self._tasks.start(self._answer(exchange, request, version)).add_done_callback(partial(self._settle, owed))

    def _settle(self, owed: Counter[int], _task: object) -> None:
        self._unanswered -= owed

    def _can_answer_in_time(self, message: telegram.Message) -> bool:
        """Checked first, so that a /let never runs without a reply. Logs only the first of a series of skips."""
        age = time.time() - (message.edit_date or message.date).timestamp()
        can = age <= STALE_SECONDS and self._outbox.has_capacity(message.chat_id)
        if not can and not self._skipping:
            if age > STALE_SECONDS:
                log.warning("skipping old requests, the first %d s old by this machine's clock", age)
            else:
                log.warning("skipping requests in chat %d, as too many replies are waiting", message.chat_id)
        self._skipping = not can
        return can

    async def _answer(self, exchange: _Exchange, request: Message | None, version: int | None) -> None:
        answer = exchange.answer
        async with exchange.lock:
            if request and request.edited and version != exchange.version:  # edited again while it waited
                return
            reply = await self._chats.ask(answer.chat_id, request) if request else None
            if reply or answer.text_id is not None:  # with no reply, this deletes the outdated answer
                await self._outbox.show(answer, reply)


class InlineQueries:
    """`@bot 2**100`, typed in any chat, offers a message with the code and its answer."""

    def __init__(self, network: TelegramNetwork, bot: Bot, tasks: Tasks) -> None:
        self._network = network
        self._bot = bot
        self._tasks = tasks
        self._latest: dict[int, asyncio.Task[None]] = {}  # by user

    def receive(self, query: InlineQuery) -> None:
        """Answer this query, and cancel the user's previous one, which it replaces."""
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
        if not code or query.from_user.id in self._network.config.ignore:
            return []
        message = Message(
            platform=_INLINE_PLATFORM,
            text=f"/eval {code}",
            scope=None,
            user=f"telegram-inline:{query.from_user.id}",
            name=query.from_user.full_name,
            page_size=incoming.GROUP_PAGE_SIZE,
            page_lines=incoming.GROUP_PAGE_LINES,
            private=True,
            network=self._network,
            identities=self._network.identify(query.from_user),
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
