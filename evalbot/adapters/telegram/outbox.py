"""Delivers replies: in order within a chat, with retries, until they are too old to be useful."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import telegram
from telegram import LinkPreviewOptions, MessageEntity, ReplyParameters
from telegram.error import BadRequest, ChatMigrated, RetryAfter, TelegramError

from evalbot.adapters.telegram.api import retry, retry_after
from evalbot.chat.messages import Reply, utf16_length
from evalbot.service.scheduler import KeyedQueue

log = logging.getLogger(__name__)
T = TypeVar("T")

STALE_SECONDS = 120  # an older reply is dropped; flood control usually asks for less than a minute
_CHANGE_SECONDS = 3600  # but one that reports a lasting change is tried for this long
# These bound memory. They leave room for the replies that are owed, and for telling others that there is no more.
_WAITING_PER_CHAT = 60
_WAITING_IN_ALL = 3000

NO_PREVIEW = LinkPreviewOptions(is_disabled=True)


def as_code(text: str, offset: int = 0) -> list[MessageEntity]:
    """Telegram finds no mentions, links or commands inside code. Unlike markup, an entity needs no escaping."""
    kind = MessageEntity.PRE if "\n" in text else MessageEntity.CODE
    return [MessageEntity(kind, offset, utf16_length(text))] if text else []


@dataclass(slots=True)
class Answer:
    """Where the reply to one message goes, and the ids of what has been sent for it."""

    chat_id: int
    topic: int | None
    question_id: int | None
    direct_topic: int | None = None  # in a channel's direct messages
    text_id: int | None = None
    attachment_ids: list[int] = field(default_factory=list)


class Outbox:
    def __init__(self, api: telegram.Bot, on_migration: Callable[[int, int], None]) -> None:
        self._api = api
        self._on_migration = on_migration
        self._queues = KeyedQueue()

    def has_capacity(self, chat_id: int) -> bool:
        waiting = self._queues.lengths
        return waiting.total() < _WAITING_IN_ALL and waiting[chat_id] < _WAITING_PER_CHAT

    async def show(self, answer: Answer, reply: Reply | None) -> None:
        """Make the chat show this reply, or none, in place of any earlier one. A failure is logged."""
        deadline = time.monotonic() + (_CHANGE_SECONDS if reply and reply.changed else STALE_SECONDS)
        async with self._queues.slot(answer.chat_id):
            await self._deliver(answer, reply, deadline)

    async def _deliver(self, answer: Answer, reply: Reply | None, deadline: float) -> None:
        if time.monotonic() > deadline:
            log.warning("dropped a reply to chat %d, which waited too long", answer.chat_id)
            return
        try:
            await _Delivery(self._api, answer, deadline).replace(reply)
        except ChatMigrated as error:
            self._on_migration(answer.chat_id, error.new_chat_id)
            await self._deliver(Answer(error.new_chat_id, None, None), reply, deadline)  # message ids do not carry over
        except TelegramError as error:
            log.warning("dropped a reply to chat %d: %s", answer.chat_id, error)
            if isinstance(error, RetryAfter):
                await asyncio.sleep(retry_after(error))  # the chat's later replies must wait too


@dataclass(slots=True)
class _Delivery:
    api: telegram.Bot
    answer: Answer
    deadline: float

    async def replace(self, reply: Reply | None) -> None:
        answer = self.answer
        while answer.attachment_ids:
            await self._delete(answer.attachment_ids.pop())
        if reply is not None:
            await self._write(reply.text, as_code(reply.code))
            for image in reply.images:
                answer.attachment_ids.append(await self._send_figure(image))
            for name, content in reply.files:
                document = {"document": content, "filename": name, "disable_content_type_detection": True}
                answer.attachment_ids.append(await self._send(self.api.send_document, **document))
        elif answer.text_id is not None:
            await self._delete(answer.text_id)
            answer.text_id = None

    async def _write(self, text: str, entities: list[MessageEntity]) -> None:
        answer = self.answer
        content = {"text": text, "entities": entities, "link_preview_options": NO_PREVIEW}
        try:
            if answer.text_id is None:
                answer.text_id = await self._send(self.api.send_message, **content)
            else:
                await self._call(self.api.edit_message_text, message_id=answer.text_id, **content)
        except BadRequest as error:
            reason = error.message.lower()
            if "empty" in reason and not text.isascii():  # Telegram has its own list of blank characters
                escaped = ascii(text[:300])
                await self._write(escaped, as_code(escaped))
            elif "not modified" not in reason:
                if answer.text_id is None:
                    raise
                answer.text_id = None  # deleted, or past editing
                await self._write(text, entities)

    async def _send_figure(self, image: bytes) -> int:
        try:
            return await self._send(self.api.send_photo, photo=image, filename="figure.png")
        except BadRequest:  # too long or thin for a photo
            return await self._send(self.api.send_document, document=image, filename="figure.png")

    async def _send(self, method: Callable[..., Awaitable[telegram.Message]], **content: Any) -> int:
        question = self.answer.question_id
        quoting = None if question is None else ReplyParameters(question, allow_sending_without_reply=True)
        topic = {"message_thread_id": self.answer.topic, "direct_messages_topic_id": self.answer.direct_topic}
        sent = await self._call(method, reply_parameters=quoting, **topic, **content)
        return sent.message_id

    async def _delete(self, message_id: int) -> None:
        try:
            await self._call(self.api.delete_message, message_id=message_id)
        except BadRequest as error:
            log.debug("could not delete a reply in chat %d: %s", self.answer.chat_id, error)

    async def _call(self, method: Callable[..., Awaitable[T]], **arguments: Any) -> T:
        call = partial(method, chat_id=self.answer.chat_id, **arguments)
        return await retry(f"reply in chat {self.answer.chat_id}", call, deadline=self.deadline)
