"""An exception as the user should see it: their own lines, and none of ours or a library's."""

from __future__ import annotations

import io
import linecache
import sys
import traceback
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, Any

from evalbot.guest.adapters import OWN_FILES
from evalbot.guest.display import cut
from evalbot.guest.typenames import name_of

if TYPE_CHECKING:
    from evalbot.guest.auto_import import AutoImport
    from evalbot.guest.interpreter import Sources

# Together these fit in one reply, however long the message or deep the stack.
ERROR_LIMIT = 4096
TRACEBACK_LIMIT = 16384
_MAX_LINE = 500  # a longer source line is left out: its carets would help nobody
_END_FRAMES = 15
_NO_SITE = ". Site initialization is disabled"  # how 3.15 explains any missing module here, which would mislead


def error_line(error: Any, advice: str = "") -> str:
    """As in `ZeroDivisionError: division by zero`."""
    kind = type(error)
    try:
        name = kind.__qualname__
        if kind.__module__ not in ("builtins", "__main__", "__prelude__"):
            name = f"{kind.__module__}.{name}"
        text = str(error.msg if issubclass(kind, SyntaxError) and error.msg else error)
        line = f"{name}: {text[: ERROR_LIMIT + 1]}" if text else f"{name}"
    except BaseException:
        line = f"{name_of(kind)}: <exception str() failed>"
    return cut(line + advice, ERROR_LIMIT)[0]


def hint(error: Any, auto_import: AutoImport) -> str:
    """What Python adds to the message, as in ". Did you mean: 'print'?"."""
    if not issubclass(type(error), (NameError, AttributeError, ImportError)):
        return ""
    try:
        if type(error) is NameError and error.name in auto_import.missed:  # as in math.sqr(2), with no import
            try:
                getattr(sys.modules[auto_import.modules[error.name]], auto_import.missed[error.name])
            except AttributeError as missing:
                if advice := _pythons_hint(missing):
                    return advice.replace(": '", f": '{error.name}.", 1)
        return _pythons_hint(error)
    except BaseException:  # the exception's own class may be hostile
        return ""


def _pythons_hint(error: BaseException) -> str:
    message = str(error)
    if sys.version_info >= (3, 12):
        whole = str(traceback.TracebackException.from_exception(error, limit=0))
        return whole.removeprefix(message).partition(_NO_SITE)[0]
    with redirect_stderr(io.StringIO()) as report:  # only the interpreter's own report has it
        sys.__excepthook__(type(error), error, error.__traceback__)
    ending = report.getvalue().rpartition(f": {message}")[2].partition("\n")[0]
    return ending if ending.startswith(". Did you mean") else ""


def format_traceback(error: BaseException, sources: Sources, advice: str) -> str:
    """Only frames from `sources` and the working folder are shown."""
    try:
        summary = _summarise(error, sources)
        if advice:
            summary._str = f"{error}{advice}"  # type: ignore[attr-defined]
        text = "".join(summary.format())
    except BaseException:  # the exception's own class may be hostile
        return error_line(error) + "\n"
    if len(text) > TRACEBACK_LIMIT // 4:
        text = "".join(cut(line, ERROR_LIMIT)[0] + "\n" for line in text[: 1 << 20].splitlines())
    if len(text.encode(errors="backslashreplace")) > TRACEBACK_LIMIT:
        ending = error_line(error, advice)
        return f"{cut(text, TRACEBACK_LIMIT - ERROR_LIMIT - 2)[0]}\n{ending}\n"
    return text


def format_refusal(error: Any, sources: Sources, reason: str) -> str | None:
    """The lines that led to it, and the reason."""
    stack = _summarise(error, sources).stack
    if error.place:
        filename, line = error.place
        stack = _Stack([_without_long_line(traceback.FrameSummary(filename, line, "<module>"))])
    return f"{cut(''.join(stack.format()), TRACEBACK_LIMIT - ERROR_LIMIT)[0]}{reason}\n" if stack else None


class _Stack(traceback.StackSummary):
    """Leaves out the middle of a deep stack. Python does that only for a function that calls itself."""

    def format(self, **options: Any) -> list[str]:
        middle = self[_END_FRAMES:-_END_FRAMES]
        if len({(frame.filename, frame.lineno) for frame in middle}) < 2:
            return super().format(**options)
        first, last = _Stack(self[:_END_FRAMES]), _Stack(self[-_END_FRAMES:])
        return [*first.format(**options), f"  [{len(middle)} more frames]\n", *last.format(**options)]


def _summarise(error: BaseException, sources: Sources) -> traceback.TracebackException:
    whole = traceback.TracebackException.from_exception(error, limit=sys.maxsize, lookup_lines=False, compact=True)
    pending = [whole]
    while pending:
        summary = pending.pop()
        summary._str = str(summary).partition(_NO_SITE)[0]  # type: ignore[attr-defined]
        own = [frame for frame in summary.stack if frame.filename in sources or frame.filename.startswith(OWN_FILES)]
        for filename in sources.keys() & {frame.filename for frame in own} - linecache.cache.keys():
            sources[filename] = sources[filename]  # the code has cleared the cache
        summary.stack = _Stack(map(_without_long_line, own))
        if len(getattr(summary, "text", None) or "") > _MAX_LINE:  # a SyntaxError's line
            summary.text = None  # type: ignore[assignment]
        pending += filter(None, [summary.__cause__, summary.__context__, *(summary.exceptions or ())])
    return whole


def _without_long_line(frame: traceback.FrameSummary) -> traceback.FrameSummary:
    if len(linecache.getline(frame.filename, frame.lineno or 0)) <= _MAX_LINE + 1:
        return frame
    return traceback.FrameSummary(frame.filename, frame.lineno, frame.name, line="")
