"""The `telegram:` section of the config file."""

import re
from urllib.parse import urlsplit

import msgspec


class TelegramConfig(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    token: str
    api_url: str = "https://api.telegram.org"
    admins: tuple[int, ...] = ()  # user ids, since a username can pass to someone else
    chats: tuple[int, ...] | None = None  # the chats to serve; None serves all

    def __post_init__(self) -> None:
        # The token becomes part of a URL. Neither message repeats the value, which may be a secret.
        if not re.fullmatch(r"[0-9]+:[A-Za-z0-9_-]+", self.token):
            raise ValueError("token must be what BotFather gave: digits, a colon, then letters and digits, no spaces")
        url = urlsplit(self.api_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.query or url.fragment:
            raise ValueError("api_url must be an http or https address, such as https://api.telegram.org")

    def __repr__(self) -> str:
        return f"TelegramConfig(token=..., admins={self.admins}, chats={self.chats})"
