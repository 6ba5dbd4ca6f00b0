"""Converts a Telegram message to a Message for the Bot, and restores the text as it was typed.

Clients turn `3**2 + 4**2` into `32 + 42` and an entity that says which part is bold. `as_typed` undoes that.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import telegram
from telegram import MessageEntity
from telegram.constants import ChatMemberStatus, ChatType, MessageLimit
from telegram.error import TelegramError

from evalbot.adapters.telegram.chats import scope_of
from evalbot.adapters.telegram.network import TelegramNetwork
from evalbot.chat.messages import Message, Platform, utf16_length

log = logging.getLogger(__name__)

PLATFORM = Platform(prefixes="/@", measure=utf16_length, multiline=True, files=True)
# About one screen of a phone, so that one answer does not flood a group.
GROUP_PAGE_SIZE, GROUP_PAGE_LINES = 1500, 15

_COMMAND = re.compile(r"/(?P<name>\w+)(?:@(?P<bot>\w+))?", re.ASCII)

_MENTION = re.compile(r"@(\w+)[:,]?(?=\s)", re.ASCII)

_STYLES = {"bold": "**", "italic": "__", "underline": "__", "strikethrough": "~~", "spoiler": "||"}
_QUOTES = ("blockquote", "expandable_blockquote")


def read(message: telegram.Message, network: TelegramNetwork, *, edited: bool) -> Message | None:
    """None if it is certainly not for this bot."""
    # Posts made as a chat come from a few placeholder users, some of them marked as bots.
    sender = message.sender_chat or message.from_user
    if not message.text or sender is None or (isinstance(sender, telegram.User) and sender.is_bot):
        return None
    if message.forward_origin or message.is_automatic_forward or message.via_bot:  # not the sender's own words
        return None
    if sender.id in network.config.ignore:
        return None
    # Each topic of a channel's direct messages is one user's private conversation with the channel.
    topic = message.direct_messages_topic
    addressed = message.chat.type == ChatType.PRIVATE
    private = addressed or topic is not None
    settings = network.settings(message.chat_id)
    platform, username = PLATFORM.within(settings), message.get_bot().username.lower()
    quote = next((entity for entity in message.entities if entity.type in _QUOTES and entity.offset == 0), None)
    if quote and (
        platform.code_prefix != ">" or quote.length < utf16_length(message.text.rstrip())
    ):  # or a remark follows
        return None
    text = as_typed(message.text, message.entities)
    if not quote and (command := _COMMAND.match(text)):
        if command["bot"] and command["bot"].lower() != username:
            return None
        # Clients send /start when a chat with the bot is opened.
        greeting = command["name"] == "start" and (private or command["bot"])
        text = "/help" if greeting else _without_address(text)
        if command["bot"]:  # as the menu sends it, whatever the group's own prefixes are
            text = platform.prefixes[0] + text[1:]
    elif not quote and (mention := _MENTION.match(text)) and mention[1].lower() == username:
        text, addressed = text[mention.end() :].lstrip(" "), True

    async def is_moderator() -> bool:
        # An anonymous admin posts as the group itself, and a private chat has its user's id.
        if sender.id == message.chat_id or topic:
            return True
        return not message.sender_chat and await _is_group_admin(message.chat, sender.id)

    return Message(
        platform=platform,
        text=text,
        scope=scope_of(message.chat_id) + ((str(topic.topic_id),) if topic else ()),
        user=f"telegram:{sender.id}",
        name=sender.username or sender.full_name or getattr(sender, "title", None) or str(sender.id),
        page_size=MessageLimit.MAX_TEXT_LENGTH if private else GROUP_PAGE_SIZE,
        page_lines=None if private else GROUP_PAGE_LINES,
        private=private,
        is_moderator=is_moderator,
        is_admin=sender.id in network.config.admins,
        has_account=message.sender_chat is None,
        network=network,
        settings=settings,
        identities=network.identify(sender),
        addressed=addressed,
        replied_sender=str(answered.id) if (answered := _replied_sender(message)) else None,
        candidate=quote is not None,
        replied_to=_replied_code(message),
        id=message.message_id,
        edited=edited,
    )


def _without_address(text: str) -> str:
    command = _COMMAND.match(text)
    return f"/{command['name']}{text[command.end() :]}" if command else text


def _replied_sender(message: telegram.Message) -> telegram.User | telegram.Chat | None:
    original = message.reply_to_message
    # In a forum, every message that answers no other is a reply to the one that opened its topic.
    return original.sender_chat or original.from_user if original and not original.forum_topic_created else None


def _replied_code(message: telegram.Message) -> str | None:
    """What a bare command runs: the part that the sender selected, or else the code blocks, or else all the text."""
    if message.quote and message.quote.is_manual:
        return as_typed(message.quote.text, message.quote.entities or ())
    if not (original := message.reply_to_message):
        return None
    if blocks := original.parse_entities(["pre"]) or original.parse_caption_entities(["pre"]):
        return "\n".join(blocks.values())
    text = original.text or original.caption
    return _without_address(as_typed(text, original.entities or original.caption_entities)) if text else None


async def _is_group_admin(chat: telegram.Chat, user_id: int) -> bool:
    try:
        member = await chat.get_member(user_id)
    except TelegramError as error:
        log.warning("could not learn whether user %d is an admin of chat %d: %s", user_id, chat.id, error)
        return False
    return member.status in (ChatMemberStatus.OWNER, ChatMemberStatus.ADMINISTRATOR)


@dataclass(slots=True)
class _Span:
    start: int  # in UTF-16 units, like all of Telegram's offsets
    end: int
    opener: str
    closer: str


def as_typed(text: str, entities: Sequence[MessageEntity]) -> str:
    """The text with its markers, such as ** and backticks, put back around each formatted part."""
    if not entities:
        return text
    units = text.encode("utf-16-le")
    spans = sorted(
        [*_code_links_and_quotes(entities), *_styles(units, entities)], key=lambda span: (span.start, -span.end)
    )
    # At one position, spans close before others open, and the inner one closes first.
    markers = [(span.start, depth, span.opener) for depth, span in enumerate(spans, 1)]
    markers += [(span.end, -depth, span.closer) for depth, span in enumerate(spans, 1)]
    pieces, done = [], 0
    for position, _, marker in sorted(markers):
        pieces += [units[2 * done : 2 * position], marker.encode("utf-16-le")]
        done = position
    return b"".join([*pieces, units[2 * done :]]).decode("utf-16-le")


def _code_links_and_quotes(entities: Sequence[MessageEntity]) -> Iterator[_Span]:
    for entity in entities:
        start, end = entity.offset, entity.offset + entity.length
        if entity.type == "code":
            yield _Span(start, end, "`", "`")
        elif entity.type == "pre":  # what a client took for the language may be the first line of code
            yield _Span(start, end, f"```{entity.language or ''}\n", "\n```")
        elif entity.type == "text_link":  # f[0](x)
            yield _Span(start, end, "[", f"]({entity.url})")
        elif entity.type in _QUOTES and start:  # `read` handles a quotation at the start
            yield _Span(start, end, "> ", "")


def _styles(units: bytes, entities: Sequence[MessageEntity]) -> list[_Span]:
    """One span for each pair of markers.

    Telegram cuts a style into pieces around whatever it takes for a link or a tag, such as `row.id`, and may leave
    out the spaces that follow.
    """
    cuts = {entity.offset + entity.length for entity in entities if entity.type not in _STYLES}
    spans: list[_Span] = []
    latest: dict[str, _Span] = {}
    for entity in sorted(entities, key=lambda entity: entity.offset):
        if marker := _STYLES.get(entity.type):
            end = entity.offset + entity.length
            if last := latest.get(entity.type):
                gap = units[2 * last.end : 2 * entity.offset].decode("utf-16-le")
                if not gap or (last.end in cuts and not gap.strip(" ")):
                    last.end = max(last.end, end)
                    continue
            latest[entity.type] = _Span(entity.offset, end, marker, marker)
            spans.append(latest[entity.type])
    return spans
