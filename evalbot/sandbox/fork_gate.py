"""Once a process has run user code, each fork by it or its descendants needs the supervisor's approval."""

from __future__ import annotations

import errno
import threading
import weakref

from evalbot.confine import processes, seccomp
from evalbot.sandbox.listener import Listener
from evalbot.sandbox.scratch import Scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.process import Process


class ForkGate(Listener):
    """The listener of one session or one scope of definitions, whose processes are one process group."""

    def __init__(self, descriptor: int, max_threads: int, no_scratch: Scratch, session: int, group: int) -> None:
        super().__init__(descriptor, max_threads, no_scratch)
        self.members: weakref.WeakValueDictionary[int, Process] = weakref.WeakValueDictionary()
        self.forking = threading.Lock()  # held from an order to its greeting, so that every process is accounted for
        self.has_refused = False  # since the last fork was approved
        self._session, self._group = session, group
        self._approved: int | None = None

    def approve_one_fork(self, pid: int | None) -> None:
        with self._answering:
            self._approved, self.has_refused = pid, False

    def _answer_fork(self, call: seccomp.Call) -> None:
        if call.thread == self._approved:
            self._approved = None
            call.allow()
        else:
            self.has_refused = True
            call.fail(errno.EPERM)

    def _scratch_of(self, thread: int) -> Scratch:
        member = self.members.get(thread) or self.members.get(int(processes.status(thread).get("Tgid", 0)))
        return member.scratch if member and not member.has_ended() else self._scratch

    def living(self) -> list[Process]:
        members = [reference() for reference in self.members.valuerefs()]
        return [member for member in members if member and not member.has_ended()]

    def unknown(self) -> set[int]:
        """The processes in the group that have not greeted."""
        return processes.members(self._session, self._group) - {member.pid for member in self.living()}

    def kill_unknown(self) -> None:
        """For after a fork that brought no greeting."""
        processes.kill_members(self._session, self._group, sparing={member.pid for member in self.living()})
