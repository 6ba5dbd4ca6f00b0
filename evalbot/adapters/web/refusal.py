"""The one way that a request is turned down."""

import logging
import math
from typing import Self

from evalbot import SandboxBusy, SandboxError, SandboxUnsupported

log = logging.getLogger(__name__)


class Refusal(Exception):
    """Becomes an HTTP status and `{"error": reason}`. `retry_after` is in seconds."""

    def __init__(self, status: int, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = {} if retry_after is None else {"Retry-After": str(math.ceil(retry_after))}

    @classmethod
    def of_fault(cls, error: SandboxError) -> Self:
        """A fault's own text may name things on this host, so it goes only to the log."""
        if isinstance(error, SandboxBusy):
            return cls(503, "the server has no room for more variables, so this line was undone", retry_after=30)
        if isinstance(error, SandboxUnsupported):
            return cls(503, str(error))
        log.error("the sandbox failed: %s", error)
        return cls(503, "the sandbox could not run this", retry_after=5)
