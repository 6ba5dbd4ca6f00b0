"""The configuration file's keys. config.example.yaml explains each of them."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from evalbot import Policy, Settings
from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.web.config import WebConfig
from evalbot.chat.limits import ChatLimits
from evalbot.chat.network import ChannelSettings
from evalbot.definitions import Limits
from evalbot.service.config_reader import ConfigError, Verbatim, read
from evalbot.service.links import Address, LinksConfig
from evalbot.service.secret import Secret

__all__ = ["Config", "ConfigError", "SandboxConfig", "load", "reloaded"]

Count = Annotated[int, Meta(ge=1)]
S = TypeVar("S", bound=Struct)

# The keys that a reload changes. Any other needs a restart.
RELOADABLE: dict[type[Struct], set[str]] = {
    IrcConfig: {"channels", "admins", "ignore", "bridges", "send_interval", "stale_after"},
    TelegramConfig: {"admins", "chats", "groups", "ignore"},
}


class SandboxConfig(Struct, frozen=True, kw_only=True):
    """Arguments for Sandbox. A key that is left out gets its default from Settings."""

    time_limit: Annotated[float, Meta(gt=0)] | UnsetType = UNSET
    memory_limit_mb: Count | UnsetType = UNSET
    output_limit: Count | UnsetType = UNSET
    source_limit: Count | UnsetType = UNSET
    scratch_mb: Annotated[int, Meta(ge=0)] | UnsetType = UNSET
    max_threads: Annotated[int, Meta(ge=0)] | UnsetType = UNSET
    timezone: str | UnsetType = UNSET
    policy: Policy | UnsetType = UNSET
    python: Path | None = None
    pythons: dict[str, Path] | UnsetType = UNSET
    modules: tuple[str, ...] | UnsetType = UNSET
    preload: tuple[str, ...] | None = None
    prelude: Verbatim | UnsetType = UNSET  # guests can read it, so no variable may be expanded into it
    max_running: Count | UnsetType = UNSET
    max_states: Count | UnsetType = UNSET
    state_memory_mb: Count | UnsetType = UNSET

    def __post_init__(self) -> None:
        Settings(**self.arguments()).interpreter()

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in structs.asdict(self).items() if value is not UNSET}


class Config(Struct, frozen=True, kw_only=True):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_requests: bool = True
    definitions: Path | None = None
    definition_limits: Limits = Limits()
    sandbox: SandboxConfig = SandboxConfig()
    chat: ChatLimits = ChatLimits()
    irc: tuple[IrcConfig, ...] = ()
    telegram: TelegramConfig | None = None
    web: WebConfig | None = None
    links: LinksConfig | None = None
    monitoring: Address | None = None

    def __post_init__(self) -> None:
        if self.definitions and os.path.isfile(self.definitions):
            raise ValueError("definitions: must be a folder, and that is a file")
        for network, count in Counter(entry.network.casefold() for entry in self.irc).items():
            if count > 1:
                raise ValueError(f"irc: two networks are called {network}; give each a `name` of its own")
        self.check_pythons()

    def check_pythons(self) -> None:
        """Raises ValueError if a channel asks for a Python that the sandbox does not offer."""
        settings = Settings(**self.sandbox.arguments())
        for name in {channel.python for channel in self.channels()} - {None, "default", *settings.pythons}:
            if name != settings.interpreter().short_version:
                raise ValueError(f"a channel or group has `python: {name}`, and sandbox.pythons has no such name")

    def channels(self) -> list[ChannelSettings]:
        channels = [channel for network in self.irc for channel in network.joins()]
        return [*channels, *(self.telegram.groups if self.telegram else ())]

    def secrets(self) -> list[Secret]:
        return list(_secrets_in(self))


def _secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, Struct | tuple):
        for part in structs.astuple(value) if isinstance(value, Struct) else value:
            yield from _secrets_in(part)


def load(path: str | Path) -> Config:
    """Raises ConfigError, which names the line, the key and the cause."""
    return read(Path(path), Config)


def reloaded(running: Config, new: Config) -> tuple[Config, list[str]]:
    """`running` with what can change of `new`, and the keys of the other changes, which need a restart.

    Raises ValueError if the two do not fit together.
    """
    waiting: list[str] = []

    def merged(old: S, new: S, prefix: str, keys: set[str], **parts: object) -> S:
        fixed = [key for key in old.__struct_fields__ if key not in keys and key not in parts]
        waiting.extend(prefix + key for key in fixed if getattr(old, key) != getattr(new, key))
        return structs.replace(old, **{key: getattr(new, key) for key in keys}, **parts)

    def network(old: S | None, new: S | None, name: str) -> S | None:
        if old and new:
            return merged(old, new, f"{name}.", RELOADABLE[type(old)])
        if old or new:
            waiting.append(f"{'removing' if old else 'adding'} {name}")
        return old

    before, after = ({each.network: each for each in config.irc} for config in (running, new))
    irc = [network(before.get(name), after.get(name), f"irc[{name}]") for name in before | after]
    parts: dict[str, object] = {
        "irc": tuple(filter(None, irc)),
        "telegram": network(running.telegram, new.telegram, "telegram"),
    }
    parts["sandbox"] = merged(running.sandbox, new.sandbox, "sandbox.", set())
    config = merged(running, new, "", {"log_level", "log_requests", "chat"}, **parts)
    config.check_pythons()
    return config, waiting
