"""Once a process has run user code, each fork by it or its descendants needs the supervisor's approval."""

from __future__ import annotations

import errno
import threading
import weakref

from evalbot.confine import processes, seccomp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Member(Protocol):
        pid: int

        def has_ended(self) -> bool: ...


class ForkGate:
    """For one session or one scope of definitions: its process group, and the listener where its forks wait."""

    def __init__(self, listener: int, session: int, group: int) -> None:
        self.listener = listener
        self.members: weakref.WeakSet[Member] = weakref.WeakSet()
        self.forking = threading.Lock()  # held from an order to its greeting, so that every process is accounted for
        self.has_refused = False  # since the last fork was approved
        self._session, self._group = session, group
        self._answering = threading.Lock()
        self._approved: int | None = None

    def approve_one_fork(self, pid: int | None) -> None:
        with self._answering:
            self._approved, self.has_refused = pid, False

    def answer(self) -> None:
        with self._answering:
            if (call := seccomp.next_call(self.listener)) is None:
                return
            if call.thread == self._approved:
                self._approved = None
                call.allow()
            else:
                self.has_refused = True
                call.fail(errno.EPERM)

    def unknown(self) -> set[int]:
        """The processes in the group that have not greeted."""
        return processes.members(self._session, self._group) - self._known()

    def kill_unknown(self) -> None:
        """For after a fork that brought no greeting."""
        self.approve_one_fork(None)
        processes.kill_members(self._session, self._group, sparing=self._known())

    def _known(self) -> set[int]:
        return {member.pid for member in self.members if not member.has_ended()}
