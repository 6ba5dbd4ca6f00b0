"""The signals that the front passes on to the run."""

from __future__ import annotations

import os
import select
import time
from _signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

ENDING = {SIGHUP, SIGINT, SIGQUIT, SIGTERM}
PASSING = {SIGUSR1, SIGUSR2, SIGWINCH}

_PATIENCE_SECONDS = 1  # Ctrl-Z must give the prompt back, even while a large tree is being handed over


class Lifeline:
    """A pipe with one byte for each signal. It closes when the front dies."""

    def __init__(self) -> None:
        self._receiver, self._sender = os.pipe()
        os.set_blocking(self._sender, False)

    def fileno(self) -> int:
        return self._receiver

    def leave_sending_to_the_front(self) -> None:
        os.close(self._sender)

    def send(self, number: int) -> None:
        try:
            os.write(self._sender, bytes([number]))
        except BlockingIOError:
            pass  # thousands are waiting already

    def stop_the_run(self) -> None:
        """Sent twice: once the second has been read, the first has been acted on."""
        self.send(SIGSTOP)
        self.send(SIGSTOP)
        wait_briefly_while(lambda: self.has_signal(0))

    def has_signal(self, wait_seconds: float) -> bool:
        return bool(select.select([self], [], [], wait_seconds)[0])

    def receive(self) -> int:
        """The next signal, which is SIGKILL once the front is dead."""
        return int((os.read(self._receiver, 1) or [SIGKILL])[0])


def wait_briefly_while(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while condition() and time.monotonic() < deadline:
        time.sleep(0.001)
