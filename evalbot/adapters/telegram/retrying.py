"""Which failed calls are worth making again, and when."""

import asyncio
import logging
import math
import time
import warnings
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from telegram.error import BadRequest, ChatMigrated, Conflict, Forbidden, RetryAfter

from evalbot.adapters.telegram.transport import TokenRejected

log = logging.getLogger(__name__)
T = TypeVar("T")

REFUSALS = (BadRequest, Forbidden, ChatMigrated)  # the same call would get the same answer
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


async def keep_trying(
    what: str,
    call: Callable[[], Awaitable[T]],
    *,
    deadline: float = math.inf,
    final: tuple[type[Exception], ...] = REFUSALS,
) -> T:
    """Call until it works. Raises what is `final`, a rejected token, and the last error before the deadline."""
    backoff = _FIRST_PAUSE
    while True:
        try:
            result = await call()
        except Exception as error:
            pause = asked_wait(error) if isinstance(error, RetryAfter) else backoff
            if isinstance(error, (TokenRejected, *final)) or time.monotonic() + pause > deadline:
                raise
            log.warning("could not %s, trying again in %g s: %s", what, pause, _explain(error))
        else:
            if backoff != _FIRST_PAUSE:
                log.info("able to %s again", what)
            return result
        await asyncio.sleep(pause)
        backoff = min(backoff * 2, _LONGEST_PAUSE)


def asked_wait(error: RetryAfter) -> float:
    with warnings.catch_warnings(action="ignore"):  # that the type will change: both are handled
        wait = error.retry_after
    return wait.total_seconds() if isinstance(wait, timedelta) else wait


def _explain(error: Exception) -> str:
    if isinstance(error, Conflict):
        return f"{error}. Another program is using this token: stop it, or give this one a bot of its own"
    return str(error)
