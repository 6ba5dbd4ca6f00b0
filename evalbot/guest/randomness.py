"""The libraries' global generators: fresh in each one-off, and carried from line to line in a session."""

from __future__ import annotations

import sys

from evalbot.guest import adapters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GENERATORS = ("random", "numpy.random", "sympy.core.random")


def seed(value: int | None) -> None:
    """Until the next fork; None draws them afresh. Stored definitions' values depend on exactly this."""
    for name in _GENERATORS:
        adapters.after_import(name, lambda module: module.seed(value))  # the entry may be the first to import it


def reseed() -> None:
    for name in _GENERATORS:
        adapters.forget(name)
    if random := sys.modules.get("random"):
        random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(memoryview(sys.modules["os"].urandom(16)).cast("I").tolist())
    if sympy_random := sys.modules.get("sympy.core.random"):
        sympy_random.rng.seed(sys.modules["os"].urandom(16))


def is_global_generator(value: object) -> bool:
    """Whether this is the hidden object behind `random.random` or `numpy.random.random`."""
    modules = filter(None, map(sys.modules.get, ("random", "numpy.random")))
    return any(value is getattr(module.random, "__self__", None) for module in modules)


class Randomness:
    """A fork may or may not reseed `random` (see confine/fork_loop.py), and reseeds nothing else."""

    def __init__(self) -> None:
        self._in_session = False
        self._state: Any = None

    def after_fork(self) -> None:
        if not self._in_session:
            reseed()
        elif self._state:
            sys.modules["random"].setstate(self._state)

    def remember(self) -> None:
        """At the end of a session's line, for a fork that may have to take its place."""
        self._in_session = True
        if random := sys.modules.get("random"):
            self._state = random.getstate()
