"""Definitions that last: one plain Python file and one jailed state for each scope. Trusted, blocking, thread-safe."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from evalbot.definitions.outcomes import DefinitionsError, Entry, Outcome, Skipped
from evalbot.definitions.scope import Scope, open_file

if TYPE_CHECKING:
    from evalbot.definitions.limits import Limits
    from evalbot.definitions.store import Store

__all__ = ["DefinitionsError", "Entry", "Limits", "Outcome", "Scope", "Skipped", "Store", "open_file"]


def __getattr__(name: str) -> object:
    """Import on first use what only the daemon needs, so that `pyeval -l` starts quickly."""
    if name in ("Limits", "Store"):
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
