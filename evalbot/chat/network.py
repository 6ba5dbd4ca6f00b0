"""A chat network as the Bot and the daemon see it, and the settings that each of its channels may have."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from evalbot.chat.overrides import Overrides

C = TypeVar("C")


class ChannelSettings(Struct, frozen=True, kw_only=True):
    prefixes: str | None = None  # each character starts a command; None is the network's usual ones
    code_prefix: str = ">"
    time_limit: Annotated[float, Meta(gt=0, le=60)] | None = None  # None is the sandbox's
    python: str | None = None  # None is the one that evalbot runs under
    let: Literal["everyone", "accounts", "moderators"] = "everyone"

    def __post_init__(self) -> None:
        if self.prefixes is not None and not re.fullmatch(r"[!#$%&*+,./:;=?@\\^|~-]{1,8}", self.prefixes):
            raise ValueError('`prefixes` must be 1 to 8 symbols, such as "!" or "@?", and no quote or bracket')
        if not re.fullmatch(r"[!-~]{0,15}[!-/:-@\\^|~]", self.code_prefix):
            raise ValueError('`code_prefix` must be one short word that ends in a symbol, such as ">" or "py>"')


class Network(ABC, Generic[C]):
    """Outlasts the adapter's connections. `config` is the network's section, which a reload replaces."""

    def __init__(self, key: tuple[str, ...], config: C, overrides: Overrides) -> None:
        self.key = key  # the start of its scopes' keys
        self.name = "/".join(key)
        self.config = config
        self.overrides = overrides
        self.connected = False
        # Called once the config or the overrides have changed, with the channel if that is a command to join it.
        self.on_change: Callable[[str | None], None] = lambda joined: None

    @abstractmethod
    def channel_named(self, text: str, password: str | None) -> str:
        """The channel's key in the overrides. Raises ValueError, with a sentence for the user, if there can be none."""

    @abstractmethod
    def is_configured(self, channel: str) -> bool:
        """Whether the config file alone would have the bot serve the channel with this key."""

    @abstractmethod
    def masks_for(self, who: str) -> tuple[str, ...]:
        """Patterns for the `Message.identities` of whom a moderator means. Raises ValueError like `channel_named`."""

    def serves(self, channel: str) -> bool:
        membership = self.overrides.memberships(self.name).get(channel)
        return membership.joined if membership else self.is_configured(channel)
