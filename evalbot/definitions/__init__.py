"""Definitions that last: one plain Python file and one jailed state for each scope. Trusted, blocking, thread-safe."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from evalbot.definitions.format import DefinitionsError, Entry
from evalbot.definitions.loading import Skipped
from evalbot.definitions.scope import Change, Scope, open_file

if TYPE_CHECKING:
    from evalbot.definitions.store import Limits, Store

__all__ = ["Change", "DefinitionsError", "Entry", "Limits", "Scope", "Skipped", "Store", "open_file"]


def __getattr__(name: str) -> object:
    """Import on first use what only the daemon needs, so that `pyeval -l` starts quickly."""
    if name in ("Limits", "Store"):
        return getattr(import_module(f"{__name__}.store"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
