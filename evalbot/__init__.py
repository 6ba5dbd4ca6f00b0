"""Evaluate untrusted Python in jailed processes. See docs/embedding.md."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.protocol.messages import HostError as HostError
    from evalbot.sandbox.api import Program as Program
    from evalbot.sandbox.api import Sandbox as Sandbox
    from evalbot.sandbox.api import evaluate as evaluate
    from evalbot.sandbox.asynchronous import AsyncProgram as AsyncProgram
    from evalbot.sandbox.asynchronous import AsyncSandbox as AsyncSandbox
    from evalbot.sandbox.asynchronous import AsyncSession as AsyncSession
    from evalbot.sandbox.errors import CompileError as CompileError
    from evalbot.sandbox.errors import SandboxBusy as SandboxBusy
    from evalbot.sandbox.errors import SandboxError as SandboxError
    from evalbot.sandbox.errors import SandboxUnsupported as SandboxUnsupported
    from evalbot.sandbox.errors import StateLost as StateLost
    from evalbot.sandbox.literals import Policy as Policy
    from evalbot.sandbox.literals import Status as Status
    from evalbot.sandbox.quota import Stats as Stats
    from evalbot.sandbox.result import Result as Result
    from evalbot.sandbox.session import Session as Session
    from evalbot.sandbox.settings import Settings as Settings
    from evalbot.sandbox.state import State as State
    from evalbot.sandbox.stop import Stop as Stop
else:
    # Each name is imported on first use: the jail and the commands import this package too, and need few of them.
    _NAMES = {
        "protocol.messages": "HostError",
        "sandbox.api": "Program Sandbox evaluate",
        "sandbox.asynchronous": "AsyncProgram AsyncSandbox AsyncSession",
        "sandbox.errors": "CompileError SandboxBusy SandboxError SandboxUnsupported StateLost",
        "sandbox.literals": "Policy Status",
        "sandbox.quota": "Stats",
        "sandbox.result": "Result",
        "sandbox.session": "Session",
        "sandbox.settings": "Settings",
        "sandbox.state": "State",
        "sandbox.stop": "Stop",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'evalbot' has no attribute {name!r}")
        return getattr(__import__(f"evalbot.{_MODULES[name]}", fromlist=[name]), name)
