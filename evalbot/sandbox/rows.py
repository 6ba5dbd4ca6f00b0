"""Program.map: one caller's rows, in as few processes as give each the result that it would have alone."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING, Any

from evalbot.protocol.messages import Bytecode, RunProgram, RunRows
from evalbot.sandbox import transfer
from evalbot.sandbox.result import Result
from evalbot.sandbox.settings import within
from evalbot.sandbox.watchdog import STOPPED, Watchdog

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from evalbot.sandbox.stop import Stop
    from evalbot.sandbox.supervisor import Supervisor

_BATCH_ROWS, _BATCH_BYTES = 500, 1 << 17  # rows that wait in the child count against each row's memory limit
_SHARING_SECONDS = 1  # in one process: this keeps it clear of its CPU rlimit, and lets other callers run
_MOST_ALONE = 64


class Rows:
    def __init__(
        self, supervisor: Supervisor, program: Bytecode, stop: Stop, time_limit: float | None, total: float | None
    ) -> None:
        settings = supervisor.settings
        self._supervisor, self._program, self._stop = supervisor, program, stop
        self._time_limit = settings.time_limit if time_limit is None else within("time_limit", time_limit, 86_400)
        self._total = float("inf") if total is None else within("total_time_limit", total, float("inf"))
        self._can_share = program.can_share and self._time_limit <= settings.longest_time_limit
        self._deadline = monotonic() + self._total
        self._results: list[Result] = []

    def run(self, rows: Iterable[Mapping[str, Any]]) -> list[Result]:
        self._supervisor.notice_fork()
        encoded = [_encoded(row) for row in rows]
        accepted = [row for row in encoded if isinstance(row, bytes)]
        alone = backoff = 0
        while len(self._results) < len(accepted) and not self._is_over():
            first = len(self._results)
            if alone or not self._can_share:
                self._run_alone(accepted[first])
                alone = max(0, alone - 1)
                continue
            with self._supervisor.queue.place(self._stop):
                if not self._is_over():
                    self._run_together(accepted)
            # Watching for changes costs more than it saves while every row makes one.
            alone = backoff = min(2 * backoff + 1, _MOST_ALONE) if len(self._results) <= first + 1 else 0
        answers = iter(self._results + [self._not_run() for _ in accepted[len(self._results) :]])
        return [row if isinstance(row, Result) else next(answers) for row in encoded]

    def _is_over(self) -> bool:
        return self._stop.is_set() or monotonic() >= self._deadline

    def _next_limit(self) -> float:
        return max(0.001, min(self._time_limit, self._deadline - monotonic()))

    def _add(self, result: Result, limit: float) -> None:
        if result.status == "timeout" and limit < self._time_limit:
            result.error = f"total time limit exceeded ({self._total:g} s)"
        self._results.append(result)

    def _not_run(self) -> Result:
        if self._stop.is_set():
            return Result("error", error=f"{STOPPED}, and this row was not run")
        return Result("timeout", error=f"total time limit exceeded ({self._total:g} s), and this row was not run")

    def _run_alone(self, row: bytes) -> None:
        limit = self._next_limit()
        request = RunProgram(self._program.program, row)
        self._add(self._supervisor.run(request, stop=self._stop, time_limit=limit)[0], limit)

    def _run_together(self, rows: list[bytes]) -> None:
        """Until one child meets a limit, has changed, or has served long enough.

        The child runs ahead. The rows that it had begun can safely run again: their output is unread, and no call of
        theirs was answered.
        """
        parent, child = self._supervisor.take(None)
        first, until = len(self._results), min(monotonic() + _SHARING_SECONDS, self._deadline)
        try:
            while batch := _batch(rows, len(self._results)):
                request = RunRows(self._program.program, batch)
                for index in range(len(batch)):
                    watchdog = Watchdog(child, self._supervisor.settings, self._stop, limit := self._next_limit())
                    result = watchdog.follow(request, already_sent=index > 0)
                    if (
                        result.status in ("memory", "crashed")
                        and len(self._results) > first
                        and not watchdog.host_calls
                    ):
                        return  # what earlier rows left behind may be to blame, so it gets a process of its own
                    self._add(result, limit)
                    if (
                        not watchdog.finished
                        or watchdog.is_last_row
                        or result.status == "memory"
                        or monotonic() > until
                    ):
                        return
        finally:
            self._supervisor.discard(child, parent)


def _encoded(row: Mapping[str, Any]) -> bytes | Result:
    try:
        return transfer.encode_row(row)
    except transfer.Refused as refusal:
        return Result("rejected", error=str(refusal))


def _batch(rows: list[bytes], start: int) -> list[bytes]:
    batch, size = [], 0
    for row in rows[start : start + _BATCH_ROWS]:
        batch.append(row)
        if (size := size + len(row)) > _BATCH_BYTES:
            break
    return batch
