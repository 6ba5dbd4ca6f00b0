"""Telegram as the Bot sees it: the chats to serve, their settings, and the usernames of those who have written."""

import re
from typing import TYPE_CHECKING

from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.chat.network import ChannelSettings, Network
from evalbot.chat.overrides import Overrides
from evalbot.service.rates import Recent

if TYPE_CHECKING:
    import telegram

_ID = re.compile(r"-?[1-9][0-9]{0,18}")


class TelegramNetwork(Network[TelegramConfig]):
    def __init__(self, config: TelegramConfig, overrides: Overrides) -> None:
        super().__init__(("telegram",), config, overrides)
        self.former_ids: dict[int, int] = {}  # of the groups that have become supergroups
        self._ids: Recent[str, str] = Recent()  # by @username, in lower case

    def listed(self) -> set[int]:
        """The chats that the config file or a command names."""
        named = map(int, self.overrides.memberships(self.name))
        return {*(self.config.chats or ()), *(group.id for group in self.config.groups), *named}

    def settings(self, chat_id: int) -> ChannelSettings:
        groups = {group.id: group for group in self.config.groups}
        return groups.get(chat_id) or groups.get(self.former_ids.get(chat_id, 0)) or ChannelSettings()

    def serves(self, channel: str) -> bool:
        """A supergroup goes by its former id too, until the overrides have moved."""
        former = str(self.former_ids.get(int(channel)))
        return super().serves(former if former in self.overrides.memberships(self.name) else channel)

    def channel_named(self, text: str, password: str | None) -> str:
        if password or not _ID.fullmatch(text):
            raise ValueError("Give the chat's id, such as -1001234567890. The log shows it when a chat is ignored.")
        return text

    def is_configured(self, channel: str) -> bool:
        chats = self.config.chats
        return chats is None or int(channel) in chats or self.former_ids.get(int(channel)) in chats

    def identify(self, sender: "telegram.User | telegram.Chat") -> tuple[str, ...]:
        if not sender.username:
            return (str(sender.id),)
        self._ids.put(username := f"@{sender.username.lower()}", str(sender.id))
        return str(sender.id), username

    def masks_for(self, who: str) -> tuple[str, ...]:
        """The id where it is known, since a username can be changed, and can pass to someone else."""
        if _ID.fullmatch(who):
            return (who,)
        if not re.fullmatch(r"@?[A-Za-z]\w{0,31}", who, re.ASCII):
            raise ValueError("Give a @username or an id, or send this as a reply to one of their messages.")
        username = f"@{who.removeprefix('@').lower()}"
        return (self._ids.get(username, username),)
