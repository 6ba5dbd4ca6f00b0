"""Many rows in one child, which runs ahead while the supervisor reads its replies."""

from __future__ import annotations

from time import monotonic

from evalbot.sandbox.conversation import Conversation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.sandbox.process import Process
    from evalbot.sandbox.result import Result
    from evalbot.sandbox.settings import Settings
    from evalbot.sandbox.stop import Stop

_BATCH_ROWS, _BATCH_BYTES = 500, 1 << 17  # rows that wait in the child count against each row's memory limit
_SHARING_SECONDS = 1  # keeps a process's rows clear of its CPU rlimit, and lets other callers have a turn


def answer_rows(
    child: Process, settings: Settings, stop: Stop, request: dict[str, Any], rows: list[bytes], results: list[Result]
) -> None:
    """Add to `results` until the child meets a limit or has served long enough.

    The rows that it had begun by then can safely run again: their output is unread, and no call of theirs was answered.
    """
    retire = monotonic() + _SHARING_SECONDS
    first = len(results)
    while batch := _batch(rows, len(results)):
        message = {**request, "rows": batch}
        for index in range(len(batch)):
            conversation = Conversation(child, settings, stop)
            result = conversation.hold(message, already_sent=index > 0)
            if result.status in ("memory", "crashed") and len(results) > first and not conversation.host_calls:
                return  # what earlier rows left behind may be to blame, so it gets a process of its own
            results.append(result)
            if not conversation.finished or result.status == "memory" or monotonic() > retire:
                return


def _batch(rows: list[bytes], start: int) -> list[bytes]:
    batch, size = [], 0
    for row in rows[start : start + _BATCH_ROWS]:
        batch.append(row)
        if (size := size + len(row)) > _BATCH_BYTES:
            break
    return batch
