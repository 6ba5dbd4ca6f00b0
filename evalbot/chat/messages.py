"""What passes between an adapter and the Bot."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

ScopeKey = tuple[str, ...]


def utf8_length(text: str) -> int:
    return len(text.encode())


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


async def never() -> bool:
    return False


async def always() -> bool:
    return True


@dataclass(frozen=True, slots=True, kw_only=True)
class Platform:
    """One kind of chat: its command prefixes, and what its messages can hold."""

    prefixes: str = "@?"  # each character starts a command; help is written with the first
    measure: Callable[[str], int] = len  # the unit of Message.page_size; at least 1 for each character
    multiline: bool = False  # if False, a reply is one line with no control character; if True, it may hold \n and \t
    images: bool = False  # if False, a note stands in for a reply's images
    escaped_newlines: bool = False  # messages have one line, so \n outside a string is a line break
    rate_limited: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """Something that somebody said, without the platform's own addressing (`/eval@bot` is `/eval`)."""

    platform: Platform
    text: str
    scope: ScopeKey | None  # the channel or chat, such as ("irc", "libera", "#python"); None has no definitions
    user: str  # the key for queues, rates and @more; unique across networks, and hard for one person to vary
    name: str  # shown as the author of a definition
    page_size: int  # the most that Reply.text may measure
    owner: str | None = None  # whose entries @undo takes back; written to the definitions file. None means `user`
    private: bool = False  # in private, `> text` is never a quotation, so errors are always shown
    persistent: bool = True  # if False, the scope's definitions are kept in memory only, and @let says so
    is_moderator: Callable[[], Awaitable[bool]] = never  # asked only by @revert and @reset
    candidate: bool = False  # `text` is a quotation with no `>` or command: run it, but say nothing if it is not code
    replied_to: str | None = None  # the text of the message that this one answers: the code for a bare command
    id: Hashable = None  # the same for every edit of one message in this scope, on platforms that have edits
    edited: bool = False  # an edit changes definitions only if no earlier version of the message can have done so


@dataclass(frozen=True, slots=True)
class Reply:
    """One page, ready to send: not blank, within the page size, and not readable as a command."""

    text: str
    code: str = ""  # the start of `text` that holds users' text, to be shown as code; the rest is the bot's own words
    images: tuple[bytes, ...] = ()  # PNG, only where Platform.images
