"""The monitor and chown processes: the work before and after a run, which finishes even if the launcher is killed."""

from __future__ import annotations

import os
import time
from _signal import SIGKILL, SIGSTOP

from evalbot.confine import libc, namespaces
from evalbot.runner import init
from evalbot.runner.chown import Busy, Ownership, Trees
from evalbot.runner.ids import Ids
from evalbot.runner.locks import Locks
from evalbot.runner.processes import TERMINATING_SIGNALS, Child, SignalPipe, unshare
from evalbot.runner.run import FAULT, Fault, Options, Outcome, explain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.runner.report import Report


def print_error(message: str) -> None:
    try:
        os.write(2, f"evalbot jail: {message}\n".encode(errors="backslashreplace"))
    except OSError:
        pass


def run(options: Options, signals: SignalPipe) -> int:
    os.setsid()
    libc.prctl(libc.PR_SET_NAME, b"jail-monitor")  # so that it survives `killall evalbot`, to restore the trees
    outcome = _Monitor(options, signals).run()
    if outcome.message:
        print_error(outcome.message)
    return outcome.exit_status


class _Monitor:
    def __init__(self, options: Options, signals: SignalPipe) -> None:
        self._options, self._signals = options, signals
        self._is_root = os.geteuid() == 0
        self._report: Report | None = None

    def run(self) -> Outcome:
        locks = Locks()
        try:
            outcome = self._lock_and_run(locks)
        except Exception as error:
            outcome = Outcome("fault", FAULT, explain(error))
        if outcome.verdict == "fault":
            try:
                self._write_report(outcome)
            except Fault:
                pass  # print the first fault, not this one
        locks.close()
        return outcome

    def _lock_and_run(self, locks: Locks) -> Outcome:
        trees = self._wait_for_trees(locks)
        self._write_report(None)
        ids = Ids()
        ids.lock_one(locks)
        map_ids = None if self._is_root else ids.map_for_chown
        outcome = Child(lambda _: self._chown_and_run(trees, ids), map_ids).finish("chown")
        if not self._is_root:
            trees.restore_groups()
        return outcome

    def _wait_for_trees(self, locks: Locks) -> Trees:
        deadline = time.monotonic() + self._options.wall_time
        while True:
            try:
                return Trees(self._options.trees, self._options.readable, locks)
            except Busy:
                if self._back_off() in {*TERMINATING_SIGNALS, SIGKILL} or time.monotonic() > deadline:
                    raise

    def _back_off(self) -> int | None:
        """Sleep for a random time, so that two runs do not collide again. Returns any signal that came."""
        number = self._signals.receive() if self._signals.has_signal(0.02 + os.urandom(1)[0] / 2000) else None
        while number == SIGSTOP:  # a suspended job must not start its run
            number = self._signals.receive()
        return number

    def _chown_and_run(self, trees: Trees, ids: Ids) -> Outcome:
        """Runs in the chown process."""
        unshare(namespaces.PID)
        ownership = Ownership(trees, ids, caller_is_root=self._is_root)
        try:
            ownership.give_to_run()
            originals = ownership.originals()
            # When PID 1 has been reaped, the kernel has already killed every other process in its namespace.
            outcome = Child(lambda _: init.run(self._options, trees, originals, ids, self._signals)).finish("init")
        finally:
            ownership.restore()
        if outcome.verdict != "fault":
            self._write_report(outcome)
        return outcome

    def _write_report(self, outcome: Outcome | None) -> None:
        """With no outcome, only check the path and remove an earlier report."""
        if self._options.report is None:
            return
        if self._report is None:
            from evalbot.runner.report import Report  # json is slow to import

            self._report = Report(self._options.report, self._options.trees)
        if outcome:
            self._report.write(outcome)
