"""The standard streams of every command, which may be closed, full, or a terminal that a guest's text could steer."""

from __future__ import annotations

import io
import os
import sys

from evalbot.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TextIO


class StreamError(Exception):
    """Standard input or output failed. Not an OSError, which a command might take for a fault of its own files."""


class _ReaderLeft(StreamError, BrokenPipeError):
    """As after `| head`. A command for which that is a normal end catches BrokenPipeError."""


def run_command(name: str, command: Callable[[], int], failure_status: int = 1) -> int:
    """The command's exit status, with its output flushed. If a stream fails, one line says so."""
    _fill_closed_descriptors()
    sys.stdin = _text(io.BufferedReader(_Input(0, sys.stdin)), sys.stdin)
    sys.stdout = _text(io.BufferedWriter(_Output(1, sys.stdout)), sys.stdout)
    sys.stderr = _text(io.BufferedWriter(_Output(2, sys.stderr)), sys.stderr)
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()
    except StreamError as error:
        print(f"{name}: {error}", file=sys.stderr, flush=True)
        return failure_status


def write(stream: TextIO, text: str) -> None:
    """A terminal is shown control characters and not steered by them. A pipe or a file gets the text as it is."""
    if stream.isatty():
        text = visible(text, keep="\n\t")
    stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
    stream.flush()


def _fill_closed_descriptors() -> None:
    """Otherwise the next socket or file to be opened would take a closed stream's number, and get its output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _text(buffer: Any, original: Any) -> TextIO:
    if original is None:
        return io.TextIOWrapper(buffer, "utf-8", "backslashreplace")
    by_line = original.line_buffering or original.write_through
    return io.TextIOWrapper(buffer, original.encoding, original.errors, line_buffering=by_line)


class _Stream(io.RawIOBase):
    def __init__(self, descriptor: int, original: TextIO | None) -> None:
        self._descriptor = descriptor
        self._was_closed = original is None  # as Python found it at start

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def _call(self, action: str, function: Callable[[int, Any], int], argument: object) -> int:
        if self._was_closed:
            raise StreamError(f"cannot {action}: it is closed")
        try:
            return function(self._descriptor, argument)
        except OSError as error:
            kind = _ReaderLeft if isinstance(error, BrokenPipeError) else StreamError
            raise kind(f"cannot {action}: {error.strerror}") from None


class _Input(_Stream):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._call("read standard input", os.readv, [buffer])


class _Output(_Stream):
    _has_failed = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        """Only the first failure is raised, and none of standard error, where it could not be reported."""
        try:
            if self._descriptor == 2 or not self._has_failed:
                return self._call("write to standard output", os.write, data)
        except StreamError:
            self._has_failed = True
            if self._descriptor == 1:
                raise
        return len(data)
