"""A jailed process's line to the supervisor."""

from __future__ import annotations

import _socket
import io
import marshal
import os

from evalbot.protocol import frames
from evalbot.protocol.errors import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OUTPUT_PIECE = 65536


class Link:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)

    def send(self, *message: object) -> None:
        self.socket.sendall(frames.pack_outward(*message))

    def receive(self) -> Any:
        received = b""
        while missing := frames.frame_size(received) - len(received):
            received += self.socket.recv(missing, _socket.MSG_WAITALL) or os._exit(0)
        return marshal.loads(received[frames.HEADER_BYTES :])

    def ask_input(self, prompt: str) -> str:
        self.send("input", prompt)
        line: str | None = self.receive()
        if line is None:
            raise EOFError("EOF when reading a line")
        return line

    def call_host(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        from evalbot.protocol import data

        try:
            self.send("call", name, data.encode((list(args), kwargs)))
        except data.DataError as error:
            raise ValueError(f"the arguments of {name}() cannot leave the sandbox: {error}") from None
        answer = self.receive()
        if isinstance(answer, str):
            raise HostError(answer)
        return data.decode(answer, trusted=True)


class FramedOutput(io.RawIOBase):
    """Sends what is printed on the socket, in order with the replies. The pipe is quicker, but keeps no such order."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def writable(self) -> bool:
        return True

    def write(self, output: Any) -> int:
        for start in range(0, len(output), _OUTPUT_PIECE):
            self._link.send("output", output[start : start + _OUTPUT_PIECE])
        return len(output)
