"""Program.map: one caller's rows, in as few processes as give each the result that it would have alone."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING, Any

import msgpack

from evalbot.protocol import data
from evalbot.protocol.frames import ProtocolError, flat
from evalbot.protocol.messages import Bytecode, RunProgram, RunRows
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
_BULK_SECONDS = 0.1  # a child that is silent for longer has met a slow row, and rows go one by one for a while
_LONGEST_REPR = 1024  # of a value that is sent in bulk
_SCALARS = {bool, int, float, str}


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
        # A row that was held back in bulk may have to run again, so it must not have called the host.
        can_bulk = not program.calls_host and settings.output_limit >= _LONGEST_REPR
        self._one_by_one_until = 0 if can_bulk else float("inf")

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
            alone = backoff = min(2 * backoff + 1, _MOST_ALONE) if len(self._results) == first + 1 else 0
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
        results, settings = self._results, self._supervisor.settings
        in_bulk = len(results) >= self._one_by_one_until
        parent, child = self._supervisor.take(None)
        first, until = len(results), min(monotonic() + _SHARING_SECONDS, self._deadline)
        try:
            while batch := _batch(rows, len(results)):
                request, start = RunRows(self._program.program, batch, in_bulk), len(results)
                while missing := start + len(batch) - len(results):
                    limit = min(self._next_limit(), _BULK_SECONDS) if in_bulk else self._next_limit()
                    watchdog = Watchdog(child, settings, self._stop, limit)
                    result = watchdog.follow(request, already_sent=len(results) > start)
                    group = _results_of(watchdog.row_values, result.seconds) if watchdog.row_values else [result]
                    has_failed = not watchdog.finished or result.status == "memory" or not 0 < len(group) <= missing
                    if has_failed and in_bulk:  # which row is to blame is not known
                        self._one_by_one_until = len(results) + _BATCH_ROWS
                        return
                    if result.status in ("memory", "crashed") and len(results) > first and not watchdog.host_calls:
                        return  # what earlier rows left behind may be to blame, so it gets a process of its own
                    if in_bulk:
                        results += group
                    else:
                        self._add(result, limit)
                    if has_failed or watchdog.is_last_row or monotonic() > until:
                        return
        finally:
            self._supervisor.discard(child, parent)


def _results_of(packed: bytes, seconds: float) -> list[Result]:
    """Empty if the guest sent anything but a list of scalars."""
    try:
        values = msgpack.unpackb(packed, max_array_len=_BATCH_ROWS, max_str_len=255, max_map_len=0, list_hook=flat)
    except (ValueError, ProtocolError, msgpack.UnpackException):
        return []
    if type(values) is not list or not _SCALARS.issuperset(map(type, values)):
        return []
    each = seconds / max(1, len(values))
    return [Result("ok", value=repr(v), data=v, type=type(v).__name__, exit_code=0, seconds=each) for v in values]


def _encoded(row: Mapping[str, Any]) -> bytes | Result:
    try:
        return data.encode_names(row)
    except data.DataError as error:
        return Result("rejected", error=f"inputs: {error}")


def _batch(rows: list[bytes], start: int) -> list[bytes]:
    batch, size = [], 0
    for row in rows[start : start + _BATCH_ROWS]:
        batch.append(row)
        if (size := size + len(row)) > _BATCH_BYTES:
            break
    return batch
