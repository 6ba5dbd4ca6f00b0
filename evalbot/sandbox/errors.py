"""Faults of the sandbox and of its caller. What the user's code did wrong is a Result, never one of these."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.result import Result


class SandboxError(Exception):
    """The sandbox could not be built, or could not start an evaluation."""


class SandboxBusy(SandboxError):
    """There is no room for another kept state, or the host has none for another process."""


class SandboxUnsupported(SandboxError):
    """This host can evaluate, but cannot keep a state. The text is fit to show to anyone."""

    def __str__(self) -> str:
        return f"sessions and definitions need seccomp user notification, and {self.args[0]}"


class StateLost(SandboxError):
    """A state is closed, evicted or dead. No code ran, so it is safe to rebuild it and try again."""


class CompileError(ValueError):
    """Sandbox.compile refused the code. `result` has the details."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.error)
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[Result]]:
        return type(self), (self.result,)
