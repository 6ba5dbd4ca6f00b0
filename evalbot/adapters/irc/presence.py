"""Keeps the bot in its channels, under its own nick."""

import logging

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.connection import Connection, Line
from evalbot.adapters.irc.features import LINE_BYTES
from evalbot.adapters.irc.outbox import Outbox
from evalbot.adapters.irc.roster import Roster

log = logging.getLogger(__name__)

# Each is followed by a channel and the reason. The package's name for 477 (log in first) is from its older meaning.
REFUSALS = frozenset(
    {"nosuchchannel", "toomanychannels", "channelisfull", "inviteonlychan", "bannedfromchan", "badchannelkey"}
    | {"badchanmask", "nochanmodes", "unavailresource", "cannotsendtochan", "cannotknock", "470", "479", "489", "520"}
)


class Presence:
    def __init__(self, config: IrcConfig, connection: Connection, roster: Roster, outbox: Outbox) -> None:
        self._config = config
        self._connection = connection
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._kicked_from: set[str] = set()
        self.arrived = False

    def handle(self, line: Line) -> None:
        network = self._config.network
        match line.command, line.params:
            case "endofmotd" | "nomotd", _ if not self.arrived:
                # Only now has the server said all about its features.
                self.arrived = True
                log.info("%s: connected as %s", network, self._connection.own_nick)
                if letter := self._connection.features["BOT"]:
                    self._outbox.command(f"MODE {self._connection.own_nick} +{letter}")
                self.join_channels()
            case "join", [channel, *_] if self._connection.is_own(line.nick):
                log.info("%s: joined %s", network, channel)
            case "kick", [channel, nick, *_] if self._connection.is_own(nick):
                log.warning("%s: kicked from %s by %s; invite the bot to bring it back", network, channel, line.nick)
                self._kicked_from.add(self._fold(channel))
            case "invite", [_, channel] if self._fold(channel) not in self._roster.joined:
                self._kicked_from.discard(self._fold(channel))
                self.join_channels(only=channel)
            case "quit" | "nick", _ if self._fold(line.nick) == self._fold(self._config.nick):
                # If it was the bot that was renamed, asking straight back would start a fight with services.
                if line.command == "quit" or not self._connection.is_own(line.params[0]):
                    self.regain_nick()
            case command, [_, subject, *_, why] if command in REFUSALS:
                log.warning("%s: %s: %s", network, subject, why)

    def regain_nick(self) -> None:
        if not self._connection.is_own(self._config.nick):
            self._outbox.command(f"NICK {self._config.nick}")

    def join_channels(self, only: str | None = None) -> None:
        """Join whichever configured channels the bot is not in, with few lines, since each takes a turn."""
        lines: list[str] = []
        names = ""
        for channel in self._config.joins():
            key = self._fold(channel.name)
            if key in self._roster.joined or key in self._kicked_from or (only and key != self._fold(only)):
                continue
            if channel.password:
                lines.append(f"JOIN {channel.name} {channel.password.reveal()}")
            elif len(f"JOIN {names},{channel.name}".encode()) > LINE_BYTES:
                lines.append(f"JOIN {names}")
                names = channel.name
            else:
                names = f"{names},{channel.name}".removeprefix(",")
        for line in [f"JOIN {names}", *lines] if names else lines:
            self._outbox.command(line)
