"""Evaluate untrusted Python in jailed processes. See docs/embedding.md."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.api import Program, Sandbox, Stats, evaluate
    from evalbot.sandbox.asynchronous import AsyncProgram, AsyncSandbox, AsyncSession
    from evalbot.sandbox.errors import CompileError, SandboxBusy, SandboxError, SandboxUnsupported
    from evalbot.sandbox.result import Result
    from evalbot.sandbox.session import Session
    from evalbot.sandbox.stop import Stop
    from evalbot.protocol.errors import HostError

__all__ = [
    "AsyncProgram",
    "AsyncSandbox",
    "AsyncSession",
    "CompileError",
    "HostError",
    "Program",
    "Result",
    "Sandbox",
    "SandboxBusy",
    "SandboxError",
    "SandboxUnsupported",
    "Session",
    "Stats",
    "Stop",
    "evaluate",
]

# Each name is imported on first use: the jail and the commands import this package too, and need none of them.
_HOMES = ("wire.errors", "sandbox.errors", "sandbox.api", "sandbox.asynchronous")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            module = __import__(f"evalbot.{home}", fromlist=[name])
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module 'evalbot' has no attribute {name!r}")
