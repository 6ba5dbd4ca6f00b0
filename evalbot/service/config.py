"""The configuration file's keys. config.example.yaml explains each of them."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from evalbot import Settings
from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.telegram.config import TelegramConfig
from evalbot.adapters.web.config import WebConfig
from evalbot.chat.limits import ChatLimits
from evalbot.definitions import Limits
from evalbot.service.config_reader import ConfigError, Verbatim, read
from evalbot.service.secret import Secret

__all__ = ["Config", "ConfigError", "SandboxConfig", "load"]

Count = Annotated[int, Meta(ge=1)]


class SandboxConfig(Struct, frozen=True, kw_only=True):
    """Arguments for Sandbox. A key that is left out gets its default from Settings."""

    time_limit: Annotated[float, Meta(gt=0)] | UnsetType = UNSET
    memory_limit_mb: Count | UnsetType = UNSET
    output_limit: Count | UnsetType = UNSET
    source_limit: Count | UnsetType = UNSET
    scratch_mb: Annotated[int, Meta(ge=0)] | UnsetType = UNSET
    max_threads: Annotated[int, Meta(ge=0)] | UnsetType = UNSET
    timezone: str | UnsetType = UNSET
    policy: Literal["restricted", "strict", "kernel-only"] | UnsetType = UNSET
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
    definitions: Path | None = None
    definition_limits: Limits = Limits()
    sandbox: SandboxConfig = SandboxConfig()
    chat: ChatLimits = ChatLimits()
    irc: tuple[IrcConfig, ...] = ()
    telegram: TelegramConfig | None = None
    web: WebConfig | None = None

    def __post_init__(self) -> None:
        if self.definitions and os.path.isfile(self.definitions):
            raise ValueError("definitions: must be a folder, and that is a file")
        for network, count in Counter(entry.network.casefold() for entry in self.irc).items():
            if count > 1:
                raise ValueError(f"irc: two networks are called {network}; give each a `name` of its own")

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
