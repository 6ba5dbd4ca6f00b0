"""Descriptors that close with their last reference, so that no thread can use a number that another has closed."""

from __future__ import annotations

import _socket
import os


class Descriptor(int):
    def __del__(self) -> None:
        os.close(self)


class Socket(_socket.socket):
    def __del__(self) -> None:
        self.close()


def socket_pair(kind: int = _socket.SOCK_STREAM) -> tuple[Socket, Descriptor]:
    """Our end, which never blocks, and the guest's, which does."""
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, kind)
    theirs.setblocking(True)  # whatever default timeout the application has set for its own sockets
    socket = Socket(ours.family, ours.type, 0, ours.detach())
    socket.setblocking(False)
    return socket, Descriptor(theirs.detach())
