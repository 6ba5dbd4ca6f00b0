"""The loopback interface of a new network namespace."""

import fcntl
import struct
from _socket import AF_INET, SOCK_DGRAM, socket

_SET_FLAGS = 0x8914
_UP = 1


def bring_up() -> None:
    """Let the namespace's processes reach each other at 127.0.0.1, which is not the host's."""
    handle = socket(AF_INET, SOCK_DGRAM)
    fcntl.ioctl(handle.fileno(), _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    handle.close()
