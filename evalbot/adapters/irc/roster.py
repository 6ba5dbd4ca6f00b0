"""Who is in the bot's channels, and with what rank."""

from dataclasses import dataclass, field

from evalbot.adapters.irc.connection import Connection, Line


@dataclass(eq=False, slots=True)
class Member:
    """One client, for as long as the bot has it in sight. The same object means the same client, whatever its nick."""

    nick: str
    channels: dict[str, set[str]] = field(default_factory=dict)  # folded name -> mode letters
    quit: bool = False


class Roster:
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
                for given, letter, nick in self._features.rank_changes(modes, arguments):
                    held = self._modes(nick, channel)
                    (held.add if given else held.discard)(letter)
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
