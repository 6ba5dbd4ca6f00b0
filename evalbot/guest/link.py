"""A jailed process's line to the supervisor."""

from __future__ import annotations

import _socket
import marshal
import os

from evalbot.wire import frames
from evalbot.wire.errors import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Link:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)

    def send(self, *message: object) -> None:
        self.socket.sendall(frames.pack_outward(*message))

    def receive(self) -> Any:
        size = frames.frame_size(self._read(frames.HEADER_BYTES))
        return marshal.loads(self._read(size - frames.HEADER_BYTES))

    def _read(self, size: int) -> bytes:
        received = b""
        while len(received) < size:  # stopping and continuing a process cuts even MSG_WAITALL short
            received += self.socket.recv(size - len(received), _socket.MSG_WAITALL) or os._exit(0)
        return received

    def ask_input(self, prompt: str) -> str:
        self.send("input", prompt)
        line: str | None = self.receive()
        if line is None:
            raise EOFError("EOF when reading a line")
        return line

    def call_host(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        from evalbot.wire import data

        try:
            self.send("call", name, data.encode((list(args), kwargs)))
        except data.DataError as error:
            raise ValueError(f"the arguments of {name}() cannot leave the sandbox: {error}") from None
        answer = self.receive()
        if isinstance(answer, str):
            raise HostError(answer)
        return data.decode(answer)
