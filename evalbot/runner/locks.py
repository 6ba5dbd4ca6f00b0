"""Named locks between runs, on uids and on --chown trees.

A lock is a bound abstract socket: it needs no file, and the kernel releases it however its holder dies.
"""

import errno
from _socket import AF_UNIX, SOCK_DGRAM, socket


def _address(name: str) -> str:
    return f"\0evalbot-jail/{name}"


class Locks:
    def __init__(self) -> None:
        self._held: dict[str, socket] = {}
        self._probe = socket(AF_UNIX, SOCK_DGRAM)

    def acquire(self, name: str) -> bool:
        if name not in self._held:
            lock = socket(AF_UNIX, SOCK_DGRAM)
            try:
                lock.bind(_address(name))
            except OSError as error:
                lock.close()
                if error.errno == errno.EADDRINUSE:
                    return False
                raise
            self._held[name] = lock
        return True

    def held_by_another(self, name: str) -> bool:
        return name not in self._held and self._probe.connect_ex(_address(name)) == 0

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    def close(self) -> None:
        self.release()
        self._probe.close()
