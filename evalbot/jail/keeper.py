"""The keeper and the warden: all that must happen before a run and after it, even if the front is killed."""

from __future__ import annotations

import os
import time
from _signal import SIGKILL, SIGSTOP

from evalbot.jail import children, init, signals
from evalbot.jail.claims import Claims
from evalbot.jail.errors import Fault, explain
from evalbot.jail.ids import Ids
from evalbot.jail.loan import Loan
from evalbot.jail.outcome import FAULT, Outcome
from evalbot.jail.trees import Busy, Trees
from evalbot.kernel import libc, namespaces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.report import Report
    from evalbot.jail.settings import Settings


def say(message: str) -> None:
    try:
        os.write(2, f"evalbot jail: {message}\n".encode(errors="backslashreplace"))
    except OSError:
        pass


def run(settings: Settings, lifeline: signals.Lifeline) -> int:
    os.setsid()
    libc.prctl(libc.PR_SET_NAME, b"jail-keeper")  # so that killing evalbot by name spares the hand-back
    outcome = _Keeper(settings, lifeline).run()
    if outcome.message:
        say(outcome.message)
    return outcome.exit_status


class _Keeper:
    def __init__(self, settings: Settings, lifeline: signals.Lifeline) -> None:
        self._settings, self._lifeline = settings, lifeline
        self._is_root = os.geteuid() == 0
        self._report: Report | None = None

    def run(self) -> Outcome:
        claims = Claims()
        try:
            outcome = self._claim_and_run(claims)
        except Exception as error:
            outcome = Outcome("fault", FAULT, explain(error))
        if outcome.verdict == "fault":
            try:
                self._write_report(outcome)
            except Fault:
                pass  # the first fault is the one to tell
        claims.close()
        return outcome

    def _claim_and_run(self, claims: Claims) -> Outcome:
        trees = self._wait_for_trees(claims)
        self._write_report(None)
        ids = Ids()
        ids.claim(claims)
        warden = children.Child(lambda _: self._lend_and_run(trees, ids), None if self._is_root else ids.map_for_warden)
        outcome = warden.finish("warden")
        if not self._is_root:
            trees.restore_groups()
        return outcome

    def _wait_for_trees(self, claims: Claims) -> Trees:
        deadline = time.monotonic() + self._settings.wall_time
        while True:
            try:
                return Trees(self._settings.trees, claims)
            except Busy:
                if self._pause() in {*signals.ENDING, SIGKILL} or time.monotonic() > deadline:
                    raise

    def _pause(self) -> int | None:
        """For a random time, so that two runs that met do not meet again. Returns the signal that cut it short."""
        number = self._lifeline.receive() if self._lifeline.has_signal(0.02 + os.urandom(1)[0] / 2000) else None
        while number == SIGSTOP:  # a suspended job must not start its run
            number = self._lifeline.receive()
        return number

    def _lend_and_run(self, trees: Trees, ids: Ids) -> Outcome:
        """The warden's work."""
        children.unshare(namespaces.PID)
        loan = Loan(trees, ids, caller_is_root=self._is_root)
        try:
            loan.lend()
            # Waiting for process 1 is waiting for all: the kernel ends the others first.
            outcome = children.Child(lambda _: init.run(self._settings, trees, ids, self._lifeline)).finish("init")
        finally:
            loan.take_back()
        if outcome.verdict != "fault":
            self._write_report(outcome)
        return outcome

    def _write_report(self, outcome: Outcome | None) -> None:
        """With no outcome, only make the place ready."""
        if self._settings.report is None:
            return
        if self._report is None:
            from evalbot.jail.report import Report  # json is slow to import

            self._report = Report(self._settings.report, self._settings.trees)
        if outcome:
            self._report.write(outcome)
