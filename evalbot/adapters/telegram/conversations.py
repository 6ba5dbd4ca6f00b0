"""Answers messages, and keeps each answer in step with the edits of its message."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

import telegram

from evalbot.adapters.telegram import incoming
from evalbot.adapters.telegram.chats import Chats
from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.telegram.outbox import STALE_SECONDS, Answer, Outbox
from evalbot.adapters.telegram.tasks import Tasks
from evalbot.chat.bot import Bot
from evalbot.chat.messages import Message
from evalbot.rates import Recent

log = logging.getLogger(__name__)

_REMEMBERED = 10_000  # requests whose answers can still be edited: a few megabytes
# A reaction can arrive as an edit. On a message from before a restart, that must not bring a second answer.
_LATE_EDIT_SECONDS = 15 * 60


@dataclass(slots=True)
class _Exchange:
    answer: Answer
    version: int | None = None  # a hash of the request as it last stood; None once it is no request
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Conversations:
    def __init__(self, config: TelegramConfig, bot: Bot, chats: Chats, outbox: Outbox, tasks: Tasks) -> None:
        self._admins = config.admins
        self._bot = bot
        self._chats = chats
        self._outbox = outbox
        self._tasks = tasks
        self._exchanges: Recent[tuple[int, int], _Exchange | None] = Recent(_REMEMBERED)
        self._skipping = False

    def receive(self, message: telegram.Message, *, edited: bool) -> None:
        request = incoming.read(message, self._admins, edited=edited)
        if request and not request.candidate and not self._bot.wants(request.text, request.platform):
            request = None
        key = (message.chat_id, message.message_id)
        exchange = self._exchanges.get(key, None)
        late_edit = edited and time.time() - message.date.timestamp() > _LATE_EDIT_SECONDS
        if exchange is None and (request is None or late_edit):
            return
        if not self._can_answer_in_time(message):
            return
        if exchange is None:
            # Plain chains of replies have a thread id too, which sendMessage refuses.
            topic = message.message_thread_id if message.is_topic_message else None
            exchange = _Exchange(Answer(message.chat_id, topic, message.message_id))
            self._exchanges.put(key, exchange)
        version = hash((request.text, request.candidate)) if request else None
        if version != exchange.version:
            exchange.version = version
            self._tasks.start(self._answer(exchange, request, version))

    def _can_answer_in_time(self, message: telegram.Message) -> bool:
        """Asked before anything runs, so that a /let is not carried out with nobody told. Logs once for a run."""
        age = time.time() - (message.edit_date or message.date).timestamp()
        can = age <= STALE_SECONDS and self._outbox.has_room(message.chat_id)
        if not can and not self._skipping:
            if age > STALE_SECONDS:
                log.warning("skipping old requests, the first %d s old by this machine's clock", age)
            else:
                log.warning("skipping requests in chat %d, as too many replies are waiting", message.chat_id)
        self._skipping = not can
        return can

    async def _answer(self, exchange: _Exchange, request: Message | None, version: int | None) -> None:
        answer = exchange.answer
        async with exchange.turn:
            if request and request.edited and version != exchange.version:  # edited again while it waited
                return
            reply = await self._chats.ask(answer.chat_id, request) if request else None
            if reply or answer.text_id is not None:  # an answer to what is no longer there would mislead
                await self._outbox.show(answer, reply)
