"""The processes of one session or one scope of definitions: a process group that forks only by leave."""

from __future__ import annotations

import threading
import weakref

from evalbot.confine import notifications, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.handles import Descriptor
    from evalbot.sandbox.process import Process


class Family:
    """Its members have run user code, so each fork waits at a seccomp listener for the supervisor's verdict."""

    def __init__(self, listener: Descriptor, session: int, group: int) -> None:
        self.listener = listener
        self.members: weakref.WeakSet[Process] = weakref.WeakSet()
        self.forking = threading.Lock()  # held from an order to its greeting, so that every process is accounted for
        self._session, self._group = session, group
        self._answering = threading.Lock()
        self._may_fork: int | None = None
        self.has_refused = False  # since the last fork was allowed

    def allow_one_fork(self, pid: int | None) -> None:
        with self._answering:
            self._may_fork, self.has_refused = pid, False

    def answer_fork(self) -> None:
        with self._answering:
            notifications.answer(self.listener, self._spend_leave)

    def _spend_leave(self, pid: int) -> bool:
        if pid != self._may_fork:
            self.has_refused = True
            return False
        self._may_fork = None
        return True

    def kill_strays(self) -> None:
        """After a fork that brought no greeting: end every process in the group that the supervisor does not know."""
        self.allow_one_fork(None)
        processes.kill_members(self._session, self._group, sparing=self._known())

    def strangers(self) -> set[int]:
        """The processes that have not greeted yet."""
        return processes.members(self._session, self._group) - self._known()

    def _known(self) -> set[int]:
        return {member.pid for member in self.members if not member.has_ended()}
