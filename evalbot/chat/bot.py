"""Message in, reply out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evalbot.chat.limits import ChatLimits
from evalbot.chat.messages import Message, Platform, Reply, ScopeKey

if TYPE_CHECKING:
    from evalbot import AsyncSandbox
    from evalbot.definitions import Store


class Bot:
    """One for the whole daemon, used from its event loop."""

    def __init__(self, box: AsyncSandbox, store: Store, limits: ChatLimits | None = None) -> None:
        raise NotImplementedError

    def wants(self, text: str, platform: Platform) -> bool:
        """Whether this is a command or `> code`. Cheap, so that an adapter need not start a task for chatter."""
        raise NotImplementedError

    async def handle(self, message: Message) -> Reply | None:
        """The answer, or None for silence. Never raises.

        Start a task for each message, in the order of arrival: one user's messages are answered in that order, and
        whatever is past a rate or a queue's length is refused at once, so the tasks are bounded.
        """
        raise NotImplementedError

    def menu(self) -> list[tuple[str, str]]:
        """Each command's name, without a prefix, and a line about it."""
        raise NotImplementedError

    def forget(self, scope: ScopeKey) -> None:
        """Drop a memory-only scope's definitions and unread pages. No later message sees them."""
        raise NotImplementedError

    async def move(self, old: ScopeKey, new: ScopeKey) -> None:
        """Carry a scope's definitions over to a new key. Harmless if repeated."""
        raise NotImplementedError
