"""The `telegram:` section of the config file."""

import re
from urllib.parse import urlsplit

import msgspec

from evalbot.chat.network import ChannelSettings
from evalbot.service.secret import Secret


class Group(ChannelSettings, frozen=True, kw_only=True):
    id: int


class TelegramConfig(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    token: Secret  # from BotFather
    api_url: str = "https://api.telegram.org"  # or a Bot API server of your own
    admins: tuple[int, ...] = ()  # moderators of every chat, by user id, since a username can pass to someone else
    chats: tuple[int, ...] | None = None  # the ids of the only groups and users to serve; None serves all
    groups: tuple[Group, ...] = ()  # those that have settings of their own
    ignore: tuple[int, ...] = ()  # the ids of users who get no answer

    def __post_init__(self) -> None:
        # The token becomes part of a URL. Neither message repeats the value, which may hold a secret.
        if not re.fullmatch(r"[0-9]+:[A-Za-z0-9_-]+", self.token.reveal()):
            raise ValueError("token: expected what BotFather gave: digits, a colon, then letters and digits, no spaces")
        url = urlsplit(self.api_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
            raise ValueError("api_url: expected an http or https address, such as https://api.telegram.org")
