"""Turns a value or an exception into the messages that answer a request."""

from __future__ import annotations

import sys

from evalbot.guest import display
from evalbot.guest.compiler import LONE
from evalbot.guest.forbidden import Rejected
from evalbot.guest.typenames import type_name
from evalbot.protocol.messages import Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward

FIGURES = "evalbot.guest.figures"  # loaded with matplotlib
_PYTHONS_HOOK = sys.__excepthook__
_TYPE_LIMIT = 1000  # a class's name can be any length


def success(
    interpreter: Interpreter, ending: str | None, value: Any, wants_data: bool, preview: bool = False
) -> list[Outward]:
    """For code that gave `value`. Raises what its repr raises, or with `preview`, what drawing its items does."""
    done, limit = Done("ok", exit_code=0), interpreter.settings.output_limit
    if ending == LONE or value is not None:
        done.type = type_of(value)
        if preview and display.is_lazy(value):
            done.value, done.truncated = display.show_items(value, limit, interpreter.patience)
        else:
            done.value, done.truncated = display.show(value, limit)
        if wants_data:
            _add_data(done, value)
    figures = sys.modules.get(FIGURES)
    return [*figures.take_images(value), done] if figures else [done]


def text(interpreter: Interpreter, text: str) -> list[Outward]:
    """For a tool that has this to say."""
    value, truncated = display.cut(text, interpreter.settings.output_limit)
    return [Done("ok", value, truncated=truncated)]


def type_of(value: object) -> str:
    return display.cut(type_name(value), _TYPE_LIMIT)[0]


def uncaught(interpreter: Interpreter, error: BaseException) -> list[Outward]:
    """For a script or a line that raised `error`, which may be a wish to exit."""
    if not issubclass(type(error), SystemExit):
        if getattr(sys, "excepthook", None) is not _PYTHONS_HOOK:  # the reply takes the place of that one's report
            call_excepthook(error)
        return [failure(interpreter, error)]
    exit_code = exit_code_of(error)
    messages: list[Any] = [failure(interpreter, error)] if exit_code else success(interpreter, None, None, False)
    messages[-1].exit_code, messages[-1].exited = exit_code, True
    return messages


def call_excepthook(error: BaseException) -> None:
    """Without our own frames. Never raises."""
    try:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("evalbot."):
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    except BaseException:
        pass


def exit_code_of(wish: BaseException) -> int:
    code = vars(SystemExit)["code"].__get__(wish)  # a subclass cannot override this
    return 0 if code is None else int.__and__(code, 0xFF) if issubclass(type(code), int) else 1


def failure(interpreter: Interpreter, error: BaseException) -> Done:
    """For code that raised `error`. Never raises."""
    kind = type(error)
    try:
        if not issubclass(kind, MemoryError):
            return _describe(interpreter, error, kind)
    except MemoryError:
        pass
    except BaseException:  # user code has broken what the report is made with
        return Done("error", error=type_of(error), exit_code=1)
    interpreter.reserve = b""
    return Done("memory", error="MemoryError: the memory limit was reached")


def _describe(interpreter: Interpreter, error: Any, kind: type) -> Done:
    from evalbot.guest.tracebacks import error_line, format_refusal, format_traceback, hint

    if figures := sys.modules.get(FIGURES):
        figures.after_error()
    if issubclass(kind, Rejected):
        line = error_line(error)
        reason = line.partition(": ")[2] or line
        place = format_refusal(error, interpreter.sources, reason) if interpreter.session_input else None
        return Done("rejected", error=reason, traceback=place, exit_code=1)
    advice = hint(error, interpreter.auto_import) or _await_hint(interpreter, error)
    traceback = format_traceback(error, interpreter.sources, advice)
    return Done("error", error=error_line(error, advice), traceback=traceback, exit_code=1)


def _await_hint(interpreter: Interpreter, error: BaseException) -> str:
    """For `await f(x)` or `gather(f(x), f(y))`, where f is a host function and so has returned its value already."""
    if type(error) is not TypeError or not any(word in str(error) for word in ("await", "unhashable type")):
        return ""
    frame = error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename in interpreter.sources:
            code = frame.tb_frame.f_code
            is_async = "await" in str(error) or "gather" in code.co_names
            for name, *_ in interpreter.settings.host_functions:
                if is_async and name in code.co_names:
                    return f". {name}() gives its value at once; to await it, write {name}.aio(...)"
        frame = frame.tb_next
    return ""


def _add_data(done: Done, value: Any) -> None:
    if _is_short_scalar(value):  # which saves importing the encoder
        done.data = value
        return
    from evalbot.protocol import data

    try:
        done.data = data.encode(value)
    except (data.DataError, MemoryError, RecursionError) as error:
        done.data_error = str(error) or "too large"


def _is_short_scalar(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() < 64
    if type(value) is str:
        return len(value) < 4096 and value.isascii()
    return value is None or type(value) is bool or type(value) is float
