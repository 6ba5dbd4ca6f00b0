"""`evalbot doctor`: tries each layer of the sandbox on this host, and says what holds and how to mend the rest."""

import copy
import errno
import socket
import sys
import tempfile
from collections.abc import Callable

from evalbot import Sandbox, SandboxError, Settings
from evalbot.cli.flags import Command, Flag
from evalbot.protocol.messages import Evaluate
from evalbot.runner import ids
from evalbot.service import config
from evalbot.text import visible

COMMAND = Command(
    "evalbot doctor [--config FILE]",
    "Build the sandbox that `evalbot run` would, and try each of its layers. "
    "Exit status: 0 if code can be evaluated safely, 1 if not, 2 for a bad configuration.",
    [Flag("config", "-c --config", "take the sandbox's settings from this file", value="FILE")],
)
_LOOP_SECONDS = 0.5


def main(arguments: list[str]) -> int:
    flags, rest = COMMAND.parse(arguments)
    if rest:
        COMMAND.refuse(f"unexpected {rest[0]!r}; a configuration file goes after --config")
    try:
        section = (config.Config() if flags["config"] is None else config.load(flags["config"])).sandbox
    except config.ConfigError as error:
        print(error, file=sys.stderr)
        return 2
    settings, safe = Settings(**section.arguments()), True
    for name in None, *settings.pythons:
        try:
            safe &= _examine(settings if name is None else settings.under(name))
        except (SandboxError, ValueError) as error:
            safe = _required(visible(str(error), keep="\n"), False)
    _optional("`evalbot jail`", ids.problem())
    print("\nCode can be evaluated safely here." if safe else "\nCode cannot be evaluated safely here.")
    return 0 if safe else 1


def _examine(settings: Settings) -> bool:
    python = settings.interpreter()
    _required(f"Python {python.version} at {visible(python.executable)}", True)
    for name in settings.modules:
        _optional(f"the module {name}", None if name in python.modules else "this Python lacks it")
    with Sandbox.starting(settings) as box:
        safe = _required("code runs in the jail", box.evaluate("6 * 7").value == "42")
        if box.settings.policy != "kernel-only":
            safe &= _required("the policy refuses `import ctypes`", box.evaluate("import ctypes").status == "rejected")
        layers = box.layers()
    # The same again without the policy, which would refuse the probes before the kernel could.
    unrestricted = copy.copy(settings)
    unrestricted.policy = "kernel-only"
    with Sandbox.starting(unrestricted) as box:
        for name, probe in _PROBES.items():
            safe &= _required(name, probe(box))
    for name, problem in layers.items():
        _optional(name, problem)
    return safe


def _required(name: str, holds: bool) -> bool:
    print(f"{'ok' if holds else 'FAILED':9}{name}")
    return holds


def _optional(name: str, problem: str | None) -> None:
    print(f"{'missing':9}{name}: {problem}" if problem else f"{'ok':9}{name}")


def _is_refused(box: Sandbox, code: str, *errors: int) -> bool:
    error = box.evaluate(code).error or ""
    return any(f"[Errno {number}]" in error for number in (errno.EPERM, *errors))


def _hides_files(box: Sandbox) -> bool:
    with tempfile.NamedTemporaryFile() as file:
        return _is_refused(box, f"import io; io.open({file.name!r})", errno.EACCES, errno.ENOENT)


def _hides_listeners(box: Sandbox) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _is_refused(box, f"import socket; socket.socket().connect({listener.getsockname()})")


def _limits_memory(box: Sandbox) -> bool:
    return box.evaluate(f"b'x' * {box.settings.memory_limit + 2**20}").status == "memory"


def _ends_loops(box: Sandbox) -> bool:
    return box.send(Evaluate("while True: pass"), time_limit=_LOOP_SECONDS).status == "timeout"


_PROBES: dict[str, Callable[[Sandbox], bool]] = {
    "seccomp refuses a fork": lambda box: _is_refused(box, "import os; os.fork() or os._exit(0)"),
    "seccomp refuses the network": _hides_listeners,
    "the host's files cannot be read": _hides_files,
    "the memory limit holds": _limits_memory,
    "the watchdog ends an endless loop": _ends_loops,
}
