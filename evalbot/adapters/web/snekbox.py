"""The request and the reply of snekbox's `POST /eval`. docs/snekbox.md describes them."""

import posixpath
import re
import signal

import msgspec

from evalbot import Result
from evalbot.adapters.web import bodies
from evalbot.adapters.web.access import Refusal
from evalbot.protocol.messages import is_inner_path

EXECUTABLE = re.compile(r"/snekbin/python/([^/]+)/bin/python")
# As a shell reports the signal that snekbox ends each with.
RETURN_CODES = {
    "timeout": 128 + signal.SIGKILL,
    "memory": 128 + signal.SIGKILL,
    "output_limit": 128 + signal.SIGTERM,
    "crashed": 128 + signal.SIGSEGV,
}


class File(msgspec.Struct):
    path: str
    content: msgspec.Raw = msgspec.Raw(b'""')

    def __post_init__(self) -> None:
        if not is_inner_path(path := posixpath.normpath(self.path)):
            raise ValueError(f"{self.path[:100]!r} is not a relative path inside the working folder")
        self.path = path


class Job(msgspec.Struct):
    """Unknown fields are ignored, as snekbox ignores them."""

    args: list[str] | None = None
    input: str | None = None
    files: list[File] = []
    executable_path: str | None = None

    def __post_init__(self) -> None:
        if self.args is None and self.input is None:
            raise ValueError("one of `args` and `input` is required")

    @property
    def arguments(self) -> list[str]:
        arguments = ["-c"] if self.args is None else self.args
        first = next((index for index, each in enumerate(arguments) if each), len(arguments))
        return arguments[first:] + ([] if self.input is None else [self.input])

    @property
    def python(self) -> str | None:
        """Its name, or None for the default. The path is never opened."""
        if not self.executable_path:
            return None
        if not (match := EXECUTABLE.fullmatch(self.executable_path)):
            raise Refusal(400, "`executable_path` must be /snekbin/python/NAME/bin/python")
        return None if match[1] == "default" else match[1]


def encode_reply(result: Result) -> bodies.Pieces:
    files = {path: content for path, content in sorted(result.files.items()) if not is_hidden(path)}
    # A refusal is the only error that the program has not printed itself.
    stdout = f"{result.output}{result.error}\n" if result.status in ("error", "rejected") else result.output
    reply = {
        "stdout": stdout,
        "returncode": RETURN_CODES.get(result.status, 1) if result.exit_code is None else result.exit_code,
        "files": [{"path": path, "size": len(content), "content": bodies.CONTENT} for path, content in files.items()],
    }
    return bodies.encode(reply, files.values())


def is_hidden(path: str) -> bool:
    parts = path.split("/")
    return parts[-1].startswith("_") or any(part.startswith(".") for part in parts)
