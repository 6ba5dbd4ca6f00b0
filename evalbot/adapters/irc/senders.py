"""Whom a message is from, if it is from anyone that the bot answers."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.chat.repair import without_colours

# `<alice> text`, or `[discord] <alice> text`.
RELAYED = re.compile(r"(?:\[([^\]]{1,32})\] ?)?<([^>]{1,64})> (.*)")
# Bridges put these inside names so that the people named are not highlighted.
ZERO_WIDTH = re.compile("[\u200b\u2060\ufeff]")


@dataclass(frozen=True, slots=True)
class Sender:
    name: str
    user: str  # whose rate and turn it is: changing nick does not change it
    owner: str  # whose definitions they are
    account: str | None = None  # folded
    bridged: bool = False


class Senders:
    def __init__(self, config: IrcConfig, connection: Connection) -> None:
        self._config = config
        self._connection = connection
        self._fold = connection.features.fold

    def read(self, line: Line, text: str, private: bool) -> tuple[Sender, str] | None:
        """The sender and their own words, or None if they are not to be answered."""
        account = self._fold(line.tags.get("account") or "") or None
        if not line.userhost or self._connection.is_own(line.nick):
            return None
        if self._matches(self._config.ignore, line.source, account):
            return None
        network = f"irc/{self._config.network}"
        user = f"{network}/{account or self._fold(line.userhost)}"
        if not private and self._matches(self._config.bridges, line.source, account):
            # Only what a bridge relays is answered, so that nobody borrows its account or its rank.
            if not (relayed := RELAYED.fullmatch(without_colours(text))):
                return None
            name = ZERO_WIDTH.sub("", relayed[2])
            if self._matches(self._config.ignore, f"{name}!{line.userhost}", None):
                return None
            user = f"{user}/{relayed[1] or ''}/{name}"
            return Sender(name, user, user, bridged=True), relayed[3]
        if "bot" in line.tags or "draft/bot" in line.tags:
            return None
        owner = user if account else f"{network}/{self._fold(line.source)}"
        return Sender(line.nick, user, owner, account), text

    def is_admin(self, sender: Sender) -> bool:
        return any(self._fold(admin) == sender.account for admin in self._config.admins)

    def _matches(self, masks: tuple[str, ...], source: str, account: str | None) -> bool:
        for mask in masks:
            if mask.startswith("$a:"):
                subject, mask = account, mask.removeprefix("$a:")
            else:
                subject, mask = self._fold(source), whole_mask(mask)
            # In a mask, [ is an ordinary letter.
            if subject and fnmatchcase(subject, self._fold(mask).replace("[", "[[]")):
                return True
        return False


def whole_mask(mask: str) -> str:
    """Fill out `nick`, `nick!user` or `user@host`."""
    if "!" not in mask:
        mask = f"*!{mask}" if "@" in mask else f"{mask}!*"
    return mask if "@" in mask else f"{mask}@*"
