"""What the bot has linked to, for networks that cannot carry long text or files: the `links` section, and the store."""

import re
import secrets
import time
from collections import Counter, deque
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

OVERHEAD = 1024  # bytes counted for each link, so that small ones are bounded in number too


class Address(Struct, frozen=True, kw_only=True):
    """Where a listener listens."""

    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)]


class LinksConfig(Address, frozen=True, kw_only=True):
    url: Annotated[str, Meta(max_length=80)]  # short enough to leave most of an IRC line for the answer
    expire_hours: Annotated[float, Meta(gt=0)] = 24
    memory_mb: Annotated[int, Meta(ge=16)] = 128  # the least holds all that one reply can link to

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", self.url, re.ASCII):
            raise ValueError("url: expected the address that readers will use, such as https://bot.example.org")


class Linked(NamedTuple):
    content: bytes
    name: str  # safe in a header. Empty for text, which is shown; only a PNG is shown besides
    expires: float


class Links:
    """Kept in memory. When that is full, whoever holds most loses their oldest, so a flood evicts only its own."""

    def __init__(self, config: LinksConfig) -> None:
        self._config = config
        self._linked: dict[str, Linked] = {}  # by token
        self._tokens: dict[str, deque[str]] = {}  # by user, oldest first
        self._bytes: Counter[str] = Counter()  # by user

    def add(self, content: bytes, user: str, name: str = "") -> str:
        """Returns the link."""
        token = secrets.token_hex(12)  # no symbols, which clients leave off the end of a link
        self._linked[token] = Linked(content, name, time.monotonic() + self._config.expire_hours * 3600)
        self._tokens.setdefault(user, deque()).append(token)
        self._bytes[user] += len(content) + OVERHEAD
        while self._bytes.total() > self._config.memory_mb << 20:
            self._drop_oldest(self._bytes.most_common(1)[0][0])
        return f"{self._config.url.rstrip('/')}/{token}"

    def get(self, token: str) -> Linked | None:
        linked = self._linked.get(token)
        return linked if linked and time.monotonic() < linked.expires else None

    def drop_expired(self) -> None:
        for user in list(self._tokens):
            while user in self._tokens and not self.get(self._tokens[user][0]):
                self._drop_oldest(user)

    def _drop_oldest(self, user: str) -> None:
        self._bytes[user] -= len(self._linked.pop(self._tokens[user].popleft()).content) + OVERHEAD
        if not self._tokens[user]:
            del self._tokens[user], self._bytes[user]
