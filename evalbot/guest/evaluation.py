"""The handlers that run code: a one-off, a session's line, and a compiled program."""

from __future__ import annotations

import io
import marshal
import sys

from evalbot.guest import replies
from evalbot.guest.forbidden import Rejected
from evalbot.guest.interpreter import INPUT
from evalbot.protocol.messages import Bytecode, Done, Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Link, Outward
    from evalbot.protocol.messages import Compile, Evaluate, RunLine, RunProgram, RunRows, ShowType

    # It returns the messages to send, the last of which is a Done. What it raises is reported as the code's error.
    Handler = Callable[[Interpreter, Any], list[Outward]]

_OUTPUT_PIECE = 65536


def attempt(handler: Handler, interpreter: Interpreter, request: object) -> list[Outward]:
    """Never raises."""
    interpreter.read_as = None
    try:
        messages: list[Any] = handler(interpreter, request)
    except BaseException as error:
        messages = [replies.failure(interpreter, error)]
    if interpreter.read_as is not None:
        messages[-1].read_as = interpreter.read_as
    return messages


def evaluate(interpreter: Interpreter, request: Evaluate) -> list[Outward]:
    return _run(interpreter, interpreter.compile(interpreter.read(request)), request.inputs, request.wants_data)


def _run(interpreter: Interpreter, compiled: Compiled, inputs: bytes | None, wants_data: bool) -> list[Outward]:
    if inputs:
        from evalbot.protocol import data

        interpreter.namespace.update(data.decode(inputs, trusted=True))
    return replies.success(interpreter, compiled, interpreter.execute(compiled), wants_data)


def show_type(interpreter: Interpreter, request: ShowType) -> list[Outward]:
    return [Done("ok", type=replies.type_of(interpreter.value_of(interpreter.read(request))))]


def run_line(interpreter: Interpreter, request: RunLine) -> list[Outward]:
    interpreter.randomness.resume()
    interpreter.in_session_line = True
    try:
        source = interpreter.read(request)
        try:
            compiled = interpreter.compile(source, f"<input-{interpreter.lines + 1}>")
        except (SyntaxError, Rejected):
            if incomplete := _incomplete(source):
                return [incomplete]
            raise
        if "\n" in source and (incomplete := _incomplete(source)):
            return [incomplete]
        interpreter.lines += 1
        interpreter.compiler.keep_futures(compiled)
        value = interpreter.execute(compiled)
        if value is not None:
            interpreter.builtins["_"] = value
        return replies.success(interpreter, compiled, value, request.wants_data)
    finally:
        interpreter.in_session_line = False
        interpreter.randomness.suspend()


def _incomplete(source: str) -> Done | None:
    from evalbot.guest.lexer import unfinished

    still_open = unfinished(source)
    return Done("incomplete", indent=still_open[0], block=still_open[1]) if still_open else None


def compile_program(interpreter: Interpreter, request: Compile) -> list[Outward]:
    source = interpreter.read(request)
    return [Bytecode(marshal.dumps((source, interpreter.compile(source)))), Done("ok")]


def _open_program(interpreter: Interpreter, program: bytes) -> Compiled:
    source_and_code: tuple[str, Compiled] = marshal.loads(program)
    interpreter.sources[INPUT], compiled = source_and_code
    for code in filter(None, compiled):
        interpreter.compiler.bind_modules(code)
    return compiled


def run_program(interpreter: Interpreter, request: RunProgram) -> list[Outward]:
    return _run(interpreter, _open_program(interpreter, request.program), request.inputs, request.wants_data)


def run_rows(interpreter: Interpreter, request: RunRows) -> list[Outward]:
    """Each row's reply is sent as soon as it is made."""
    compiled, namespace = _open_program(interpreter, request.program), interpreter.namespace
    before = namespace.copy()

    def run_row(interpreter: Interpreter, inputs: bytes) -> list[Outward]:
        return _run(interpreter, compiled, inputs, request.wants_data)

    print_to(_FramedOutput(interpreter.link))
    for inputs in request.rows:
        interpreter.link.send(*attempt(run_row, interpreter, inputs))
        namespace.clear()  # the same dict stays, since the prelude's functions hold it
        namespace.update(before)
    return []


def print_to(file: Any) -> None:
    # Unbuffered, so that what was printed survives the kill that ends a runaway.
    sys.stdout = sys.stderr = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)


class _FramedOutput(io.RawIOBase):
    """Sends what is printed on the socket, in order with the replies. The pipe is quicker, but keeps no such order."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def writable(self) -> bool:
        return True

    def write(self, output: Any) -> int:
        for start in range(0, len(output), _OUTPUT_PIECE):
            self._link.send(Output(output[start : start + _OUTPUT_PIECE]))
        return len(output)
