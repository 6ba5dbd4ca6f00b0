"""What passes between an adapter and the Bot."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evalbot.chat.network import ChannelSettings, Network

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
    code_prefix: str = ">"
    measure: Callable[[str], int] = len  # the unit of Message.page_size; at least 1 for each character
    multiline: bool = False  # if False, a reply is one line with no control character; if True, it may hold \n
    files: bool = False  # a reply can carry images and files
    links: bool = False  # if the bot serves links, they stand in for those, and for long text
    escaped_newlines: bool = False  # messages have one line, so \n outside a string is a line break
    rate_limited: bool = True

    def within(self, settings: ChannelSettings) -> "Platform":
        return replace(self, prefixes=settings.prefixes or self.prefixes, code_prefix=settings.code_prefix)


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """Something that somebody said, without the platform's own addressing (`/eval@bot` is `/eval`)."""

    platform: Platform
    text: str
    scope: ScopeKey | None  # the channel or chat, such as ("irc", "libera", "#python"); None has no definitions
    user: str  # the key for queues, rates and @more; unique across networks, and hard for one person to vary
    name: str  # shown as the author of a definition
    page_size: int  # the most that Reply.text may measure
    page_lines: int | None = None  # the most lines that it may have
    owner: str | None = None  # whose entries @undo takes back; written to the definitions file. None means `user`
    private: bool = False  # in private, `> text` is never a quotation, so errors are always shown
    persistent: bool = True  # if False, the scope's definitions are kept in memory only, and @let says so
    is_moderator: Callable[[], Awaitable[bool]] = never  # asked only when it matters
    is_admin: bool = False
    has_account: bool = True
    network: Network[Any] | None = None  # None on the console, which has no ignores, and whose requests are not logged
    settings: ChannelSettings = ChannelSettings()  # noqa: RUF009 - frozen
    identities: tuple[str, ...] = ()  # what the masks of ignores are matched against
    refusal: str = ""  # why the adapter cannot have this run. The Bot tells the sender
    addressed: bool = False  # it is meant for the bot, so code needs no `>`
    candidate: bool = False  # `text` is a quotation with no `>` or command: run it, but say nothing if it is not code
    replied_to: str | None = None  # the text of the message that this one answers: the code for a bare command
    replied_sender: str | None = None  # who sent that: the user for a bare @ignore
    id: Hashable = None  # the same for every edit of one message in this scope, on platforms that have edits
    edited: bool = False  # an edit changes definitions only if no earlier version of the message can have done so


class File(NamedTuple):
    name: str  # ASCII letters, digits and ._- only
    content: bytes


@dataclass(frozen=True, slots=True)
class Reply:
    """One page, ready to send: not blank, within the page size, and not readable as a command."""

    text: str
    code: str = ""  # the start of `text` that holds users' text, to be shown as code; the rest is the bot's own words
    images: tuple[bytes, ...] = ()  # PNG, only where Platform.files
    files: tuple[File, ...] = ()  # likewise
    changed: bool = False  # it reports a lasting change, so it is worth sending however late
