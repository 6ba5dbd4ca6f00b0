"""What a Python has for guests: its version, and where their modules are. Any other than our own is run to find out."""

from __future__ import annotations

import os
import sys

from evalbot.sandbox import packages
from evalbot.sandbox.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from evalbot.sandbox.packages import Place

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_NEEDED = ["msgpack", "RestrictedPython"]
# What @check imports, and time zones for a host that has none. Reading their metadata would slow a cold start.
_WANTED = ["hypothesis", "_hypothesis_globals", "sortedcontainers", "tzdata"]
_ANSWER_SECONDS, _ANSWER_BYTES = 15, 1 << 22
_MARK = "evalbot:"
# Any Python can run this. Guests cannot save bytecode, so it also compiles what they are lent, where that is writable.
_QUESTION = f"""\
import sys
del sys.path[0]
import json, os
search, modules, optional, lent = json.loads(sys.argv[1])
if sys.version_info < (3, 11):
    sys.exit("it is Python %d.%d, and 3.11 or later is needed" % sys.version_info[:2])
if sys.implementation.name != "cpython":
    sys.exit("it is %s, and CPython is needed" % sys.implementation.name)
if sys.maxsize < 2**32:
    sys.exit("it is a 32-bit build, and a 64-bit one is needed")
import _ctypes, compileall, runpy
for folder in lent:
    if os.access(folder, os.W_OK):
        compileall.compile_dir(folder, quiet=2)
print("\\n{_MARK}" + json.dumps(runpy.run_path(search)["describe"](modules, optional)))
"""


class Interpreter:
    """Raises ValueError if `python` is no usable Python. None is the one that evalbot runs under."""

    def __init__(self, python: str | None, modules: list[str]) -> None:
        needed = [("evalbot", f"{_PACKAGE}/__init__.py"), *_locate(_NEEDED)]
        if missing := set(_NEEDED) - dict(needed).keys():
            raise SandboxError(f"{min(missing)} is not installed")
        if python is None:
            facts, spare = packages.describe(modules, _WANTED), []
        else:
            spare = _locate(_WANTED)
            facts = _ask(python, modules, needed + spare)
            if facts["version"].endswith("t") != ("t" in sys.abiflags):  # the stable ABI does not span the two
                spare = [place for place in spare if place[0] != "hypothesis"]
        self.is_ours = python is None
        self.executable: str = facts["executable"]
        self.version: str = facts["version"]
        self.short_version: str = facts["short_version"]
        self.site_folders: list[str] = facts["site_folders"]
        self.modules: list[str] = facts["modules"]  # those that it has
        self.places: list[Place] = [*needed, *facts["places"], *facts["optional"], *spare]  # the first of a name counts
        named = {name.partition(".")[0] for name in ("evalbot", *modules)} | sys.stdlib_module_names
        self.required_modules = sorted({name for name, _ in facts["places"] if name[:1].isalpha()} - named)
        self._missing = {*modules} - {*self.modules}

    def lacks(self, module: str) -> bool:
        """Whether this is one of the named modules that it does not have, or a part of one."""
        return any(f"{module}.".startswith(f"{name}.") for name in self._missing)


def _locate(modules: Iterable[str]) -> list[Place]:
    return [place for name in modules for place in packages.locate(name)]


def _ask(python: str, modules: list[str], lent: list[Place]) -> dict[str, Any]:
    import json

    folders = [os.path.dirname(path) for name, path in lent if path.endswith("/__init__.py") and name != "evalbot"]
    folders += [f"{_PACKAGE}/{part}" for part in ("confine", "guest", "protocol")]
    argument = json.dumps([packages.__file__, modules, _WANTED, folders])
    try:
        said = _output_of([python, "-E", "-B", "-c", _QUESTION, argument])
    except OSError as error:
        raise ValueError(f"{python} is no usable Python: {error.strerror or error}") from None
    if answer := said.partition(f"\n{_MARK}")[2]:
        facts: dict[str, Any] = json.loads(answer.splitlines()[0])
        return facts
    last_line = said.strip().rpartition("\n")[2][:200]
    raise ValueError(f"{python} is no usable Python: {last_line or 'it gave no answer'}")


def _output_of(command: list[str]) -> str:
    """Bounded in time and size, since the command may be anything."""
    import select
    import signal
    import time
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    output, deadline = b"", time.monotonic() + _ANSWER_SECONDS
    with Popen(command, bufsize=0, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, process_group=0) as process:
        assert process.stdout
        events = select.poll()
        events.register(process.stdout, select.POLLIN)
        try:
            while (left := deadline - time.monotonic()) > 0 and events.poll(left * 1000):
                output += (chunk := process.stdout.read(1 << 16))
                if not chunk or len(output) > _ANSWER_BYTES:
                    return output.decode(errors="replace")
            raise TimeoutError(f"it gave no answer in {_ANSWER_SECONDS} s")
        finally:
            try:
                os.killpg(process.pid, signal.SIGKILL)
            except ProcessLookupError:
                pass  # the application reaps all its children itself
