"""The log, on standard error, with secrets redacted, and control characters in users' text escaped."""

import logging
import sys
import textwrap
import threading
from collections.abc import Iterable

from evalbot.service.secret import Redactor, Secret
from evalbot.text import visible


class SafeFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[Secret]) -> None:
        super().__init__()
        self._redact = Redactor(secrets)

    def format(self, record: logging.LogRecord) -> str:
        try:
            message = record.getMessage()
        except Exception:
            # Left to itself, logging would print the arguments, unredacted.
            message = f"{record.msg} (its arguments could not be formatted)"
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {visible(self._redact(message))}"
        if not record.exc_info:
            return line
        traceback = visible(self._redact(self.formatException(record.exc_info)), keep="\n")
        return f"{line}\n{textwrap.indent(traceback, '    ')}"


def set_up_logging(level: str = "info", secrets: Iterable[Secret] = (), requests: bool = True) -> None:
    """Send all that the process reports, warnings and uncaught exceptions too, through one SafeFormatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(SafeFormatter(secrets))
    # Below WARNING, libraries log whole requests and protocol lines, with secrets in encodings that we do not redact.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.captureWarnings(True)
    log = logging.getLogger("evalbot")
    log.setLevel(level.upper())
    log.getChild("requests").disabled = not requests

    def report(error: BaseException | None) -> None:
        log.critical("uncaught exception", exc_info=error)

    sys.excepthook = lambda _kind, error, _traceback: report(error)
    sys.unraisablehook = lambda event: report(event.exc_value)
    threading.excepthook = lambda event: report(event.exc_value)
