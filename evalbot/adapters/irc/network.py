"""What outlasts a connection to an IRC network: its config, the channels to serve, and who has asked lately."""

from collections.abc import Callable

from msgspec import structs

from evalbot.adapters.irc.config import CHANNEL, WORD, Channel, IrcConfig
from evalbot.chat.network import Network
from evalbot.chat.overrides import Overrides
from evalbot.service.rates import Recent
from evalbot.service.secret import Secret


class IrcNetwork(Network[IrcConfig]):
    def __init__(self, config: IrcConfig, overrides: Overrides) -> None:
        super().__init__(("irc", config.network), config, overrides)
        self.fold: Callable[[str], str] = str.lower  # the server's case mapping, once there is a server
        self._masks: Recent[str, tuple[str, ...]] = Recent()  # by case-folded nick

    def channels(self) -> list[Channel]:
        """Those to serve. Each goes by the name in the config file, if it is there."""
        channels = {channel.name: channel for channel in self.config.joins()}
        for name, membership in self.overrides.memberships(self.name).items():
            channel = channels.pop(self._configured_name(name) or name, None) or Channel(name=name)
            if membership.password:
                channel = structs.replace(channel, password=Secret(membership.password))
            if membership.joined:
                channels[channel.name] = channel
        return list(channels.values())

    def channel_named(self, text: str, password: str | None) -> str:
        if not CHANNEL.fullmatch(text) or (password and not WORD.fullmatch(password)):
            raise ValueError("Name one channel, such as #python. To join, you may add its password.")
        return self.fold(text)

    def is_configured(self, channel: str) -> bool:
        return self._configured_name(channel) is not None

    def _configured_name(self, name: str) -> str | None:
        return next((each.name for each in self.config.joins() if self.fold(each.name) == self.fold(name)), None)

    def remember(self, nick: str, userhost: str, account: str | None) -> None:
        self._masks.put(self.fold(nick), (f"*!{self.fold(userhost)}", *([f"$a:{account}"] if account else [])))

    def masks_for(self, who: str) -> tuple[str, ...]:
        """A nick that has made a request stands for its user@host and its account too, so changing it is no escape."""
        if not WORD.fullmatch(who):
            raise ValueError("Name a nick, a mask such as *!*@host, or $a:account.")
        return (self.full_mask(who), *self._masks.get(self.fold(who), ()))

    def full_mask(self, mask: str) -> str:
        """Expand `nick`, `nick!user` or `user@host` to `nick!user@host`, with * for the missing parts, and fold it."""
        if not mask.startswith("$a:"):
            if "!" not in mask:
                mask = f"*!{mask}" if "@" in mask else f"{mask}!*"
            mask = mask if "@" in mask else f"{mask}@*"
        return self.fold(mask)
