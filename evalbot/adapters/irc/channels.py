"""The bot's channels: who is in them and with what rank, and joining and leaving them."""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial

from evalbot.adapters.irc.connection import LINE_BYTES, Connection, Line
from evalbot.adapters.irc.network import IrcNetwork
from evalbot.adapters.irc.outbox import LAST, Outbox

log = logging.getLogger(__name__)


# Error numerics that carry a channel and a reason. "nochanmodes" is 477, which now means "log in first".
CHANNEL_ERRORS = frozenset(
    {"nosuchchannel", "toomanychannels", "channelisfull", "inviteonlychan", "bannedfromchan", "badchannelkey"}
    | {"badchanmask", "nochanmodes", "unavailresource", "cannotsendtochan", "cannotknock", "470", "479", "489", "520"}
)


@dataclass(eq=False, slots=True)
class Member:
    """A client that shares a channel with the bot. It stays the same object when its nick changes."""

    nick: str
    channels: dict[str, set[str]] = field(default_factory=dict)  # case-folded channel -> mode letters
    quit: bool = False


class Roster:
    """The members of the bot's channels."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._features = connection.features
        self._fold = connection.features.fold
        self._members: dict[str, Member] = {}
        # The channels that the bot is in, each with the server's time of joining, or "".
        self.joined: dict[str, str] = {}

    def find(self, nick: str) -> Member | None:
        return self._members.get(self._fold(nick))

    def is_operator(self, nick: str, channel: str) -> bool:
        return bool(self._modes(nick, channel) & self._features.operator_modes)

    def handle(self, line: Line) -> None:
        match line.command, line.params:
            case "join", [channel, *_]:
                if self._connection.is_own(line.nick):
                    self.joined[self._fold(channel)] = line.tags.get("time") or ""
                self._add(line.nick, channel, set())
            case "namreply", [*_, channel, names]:
                ranks = self._features.ranks
                for name in names.split(" "):
                    nick = name.lstrip("".join(ranks))
                    self._add(nick, channel, {ranks[symbol] for symbol in name.removesuffix(nick)})
            case "mode", [channel, modes, *arguments]:
                for added, letter, nick in self._features.rank_changes(modes, arguments):
                    held = self._modes(nick, channel)
                    (held.add if added else held.discard)(letter)
            case "part", [channel, *_]:
                self._leave(line.nick, channel)
            case "kick", [channel, nick, *_]:
                self._leave(nick, channel)
            case "nick", [nick, *_] if member := self._members.pop(self._fold(line.nick), None):
                member.nick = nick
                self._members[self._fold(nick)] = member
            case "quit", _ if member := self._members.pop(self._fold(line.nick), None):
                member.quit = True

    def _modes(self, nick: str, channel: str) -> set[str]:
        member = self.find(nick)
        return member.channels.get(self._fold(channel), set()) if member else set()

    def _add(self, nick: str, channel: str, modes: set[str]) -> None:
        if nick and self._fold(channel) in self.joined:
            self._members.setdefault(self._fold(nick), Member(nick)).channels[self._fold(channel)] = modes

    def _leave(self, nick: str, channel: str) -> None:
        channel = self._fold(channel)
        leaving = [self._fold(nick)]
        if self._connection.is_own(nick):
            self.joined.pop(channel, None)
            leaving = list(self._members)
        for key in leaving:
            if member := self._members.get(key):
                member.channels.pop(channel, None)
                if not member.channels:
                    del self._members[key]


class AutoJoin:
    """Joins the channels to serve. After a kick, it stays out of that one until it is invited or told to join."""

    def __init__(self, network: IrcNetwork, connection: Connection, roster: Roster, outbox: Outbox) -> None:
        self._network = network
        self._connection = connection
        self._fold = connection.features.fold
        self._roster = roster
        self._outbox = outbox
        self._kicked_from: set[str] = set()
        self._asked_for: set[str] = set()  # so that only these are left, and not those of a bouncer's other clients

    def handle(self, line: Line) -> None:
        network = self._network.config.network
        match line.command, line.params:
            case "join", [channel, *_] if self._connection.is_own(line.nick):
                log.info("%s: joined %s", network, channel)
            case "part", [channel, *_] if self._connection.is_own(line.nick):
                log.info("%s: left %s", network, channel)
            case "kick", [channel, nick, *_] if self._connection.is_own(nick):
                log.warning("%s: kicked from %s by %s; invite the bot to bring it back", network, channel, line.nick)
                self._kicked_from.add(self._fold(channel))
            case "invite", [_, channel] if self._fold(channel) not in self._roster.joined:
                self._kicked_from.discard(self._fold(channel))
                self.join(only=channel)
            case command, [_, subject, *_, why] if command in CHANNEL_ERRORS:
                log.warning("%s: %s: %s", network, subject, why)

    def update(self, joined: str | None) -> None:
        """Follow a change of the channels to serve."""
        wanted = {self._fold(channel.name) for channel in self._network.channels()}
        for key in self._asked_for - wanted:
            # Not at once, so that the reply to a @part in that channel is queued first.
            asyncio.get_running_loop().call_soon(self._outbox.reply, key, LAST, partial(self._parting, key))
        self._asked_for &= wanted
        self._kicked_from &= wanted
        self._kicked_from -= {self._fold(joined or "")}
        self.join()

    def _parting(self, key: str) -> str | None:
        return None if key in self._asked_for else f"PART {key}"

    def join(self, only: str | None = None) -> None:
        """Join those channels that the bot is not in. Lines are rate-limited, so each names several."""
        lines: list[str] = []
        names = ""
        for channel in self._network.channels():
            key = self._fold(channel.name)
            self._asked_for.add(key)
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
