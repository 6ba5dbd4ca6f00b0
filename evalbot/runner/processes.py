"""How the runner's processes talk: outcomes go up to the parent, and signals go down from the launcher."""

from __future__ import annotations

import marshal
import os
import select
import time
from _signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH

from evalbot.confine import namespaces
from evalbot.runner.run import FAULT, Fault, Outcome, explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

TERMINATING_SIGNALS = {SIGHUP, SIGINT, SIGQUIT, SIGTERM}
OTHER_FORWARDED_SIGNALS = {SIGUSR1, SIGUSR2, SIGWINCH}

_BRIEF_WAIT_SECONDS = 1  # Ctrl-Z must return to the shell soon, even during the chown of a large tree

KILLED = "the run's {} process was killed. If a tree was not handed back, `evalbot jail --chown PATH true` does it"
_NO_NAMESPACES = (
    "this host refuses the namespaces that the jail needs ({}). Allow user namespaces: see user.max_user_namespaces"
    " and, on Ubuntu, kernel.apparmor_restrict_unprivileged_userns; a container must be privileged"
)


def unshare(kinds: int) -> None:
    try:
        namespaces.unshare(kinds)
    except OSError as error:
        raise Fault(_NO_NAMESPACES.format(error.strerror)) from None


class Child:
    """Forks, calls work(outcome_fd) in the child, and sends the result to the parent. `work` must keep that fd open.

    With `map_ids`, the child first enters a new user namespace, and waits until the parent has called map_ids(pid).
    """

    def __init__(self, work: Callable[[int], Outcome], map_ids: Callable[[int], None] | None = None) -> None:
        self._outcome_read, outcome_fd = os.pipe()
        entered_read, entered = os.pipe()
        mapped_read, mapped = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(mapped)
                try:
                    if map_ids:
                        unshare(namespaces.USER)
                        os.write(entered, b".")
                        if not os.read(mapped_read, 1):
                            os._exit(FAULT)
                    outcome = work(outcome_fd)
                except Exception as error:
                    outcome = Outcome("fault", FAULT, explain(error))
                os.write(outcome_fd, marshal.dumps(vars(outcome)))
            finally:
                os._exit(0)
        for descriptor in outcome_fd, entered, mapped_read:
            os.close(descriptor)
        try:
            if map_ids and os.read(entered_read, 1):
                map_ids(self.pid)
                os.write(mapped, b".")
        finally:
            os.close(entered_read)
            os.close(mapped)

    def read_outcome(self) -> Outcome | None:
        """None if the child was killed or executed a program. marshal is safe, as only trusted code has the pipe."""
        with open(self._outcome_read, "rb") as pipe:
            data = pipe.read()
        return Outcome(**marshal.loads(data)) if data else None

    def finish(self, name: str) -> Outcome:
        outcome = self.read_outcome()
        os.waitpid(self.pid, 0)
        return outcome or Outcome("fault", FAULT, KILLED.format(name))


class SignalPipe:
    """Carries signals from the launcher, one byte each. End of file means that the launcher has died."""

    def __init__(self) -> None:
        self._receiver, self._sender = os.pipe()
        os.set_blocking(self._sender, False)

    def fileno(self) -> int:
        return self._receiver

    def close_sender(self) -> None:
        os.close(self._sender)

    def send(self, number: int) -> None:
        try:
            os.write(self._sender, bytes([number]))
        except BlockingIOError:
            pass  # the pipe is full of signals that have not been read

    def stop_the_run(self) -> None:
        """Waits for the run to stop. SIGSTOP goes twice: once the second is read, the first has taken effect."""
        self.send(SIGSTOP)
        self.send(SIGSTOP)
        wait_briefly_while(lambda: self.has_signal(0))

    def has_signal(self, wait_seconds: float) -> bool:
        return bool(select.select([self], [], [], wait_seconds)[0])

    def receive(self) -> int:
        """The next signal, which is SIGKILL once the launcher is dead."""
        return int((os.read(self._receiver, 1) or [SIGKILL])[0])


def wait_briefly_while(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _BRIEF_WAIT_SECONDS
    while condition() and time.monotonic() < deadline:
        time.sleep(0.001)
