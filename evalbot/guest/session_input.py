"""Standard input in a session: the text that came with the line, and then whatever the caller answers."""

from __future__ import annotations

import builtins
import io
import sys

from evalbot.protocol.messages import InputCall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.protocol.frames import Link
    from evalbot.protocol.messages import InputAnswer

_real_input = builtins.input


class SessionInput:
    """It takes the place of input(), so that the caller gets the prompt with the question, and not as output."""

    def __init__(self, link: Link, users_builtins: dict[str, Any]) -> None:
        self._link = link
        self._lines, self._stream = _Lines(link), sys.stdin

        def input(prompt: object = "", /) -> str:
            if sys.stdin is not self._stream or self._lines.has_more():
                return _real_input(prompt)
            if (line := _ask(link, str(prompt))) is None:
                raise EOFError("EOF when reading a line")
            return line

        input.__doc__, input.__qualname__, input.__module__ = _real_input.__doc__, "input", "builtins"
        users_builtins["input"] = input

    def start_line(self, text: str) -> None:
        if self._stream.closed or getattr(self._stream.buffer, "raw", None) is not self._lines:
            is_in_use = sys.stdin is self._stream
            self._lines = _Lines(self._link)
            self._stream = io.TextIOWrapper(io.BufferedReader(self._lines), "utf-8", "surrogatepass")
            if is_in_use:
                sys.stdin = sys.__stdin__ = self._stream  # type: ignore[misc]
        self._lines.pending = io.BytesIO(text.encode(errors="surrogatepass"))


class _Lines(io.RawIOBase):
    """Gives one line at a time, so that no buffer above it holds the next."""

    name = "<stdin>"

    def __init__(self, link: Link) -> None:
        self._link = link
        self.pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def has_more(self) -> bool:
        return self.pending.tell() < self.pending.getbuffer().nbytes

    def readinto(self, buffer: Any) -> int:
        if not self.has_more() and (answer := _ask(self._link, "")) is not None:
            self.pending = io.BytesIO(f"{answer}\n".encode(errors="surrogatepass"))
        line = self.pending.readline(len(buffer))
        buffer[: len(line)] = line
        return len(line)


def _ask(link: Link, prompt: str) -> str | None:
    with link.lock:
        link.send(InputCall(prompt))
        answer: InputAnswer = link.receive()
    return answer.line
