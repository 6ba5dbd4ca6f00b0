"""The handlers that run code: a one-off, a session's line, and a compiled program."""

from __future__ import annotations

import _thread
import io
import marshal
import sys

from evalbot.guest import adapters, randomness, replies
from evalbot.guest.forbidden import Rejected
from evalbot.guest.interpreter import INPUT
from evalbot.guest.whitelist import load
from evalbot.protocol.messages import Bytecode, Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import Compile, Evaluate, RunLine, RunProgram, Seed, ShowType

    # It returns the messages to send, the last of which is a Done. What it raises is reported as the code's error.
    Handler = Callable[[Interpreter, Any], list[Outward]]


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
    take_inputs(interpreter, request.inputs)
    if request.stdin:
        read_from(request.stdin)
    source, tree = interpreter.read(request), None
    if request.transcript:
        from evalbot.guest.tools.transcript import as_at_the_prompt

        tree = as_at_the_prompt(interpreter, source)
    compiled = interpreter.compile(source, tree=tree)
    return _run_script(interpreter, compiled, request.wants_data, request.preview_iterators)


def take_inputs(interpreter: Interpreter, inputs: bytes | None) -> None:
    if inputs:
        from evalbot.protocol import data

        interpreter.namespace.update(data.decode_names(inputs))


def _run_script(interpreter: Interpreter, compiled: Compiled, wants_data: bool, preview: bool = False) -> list[Outward]:
    def run() -> list[Outward]:
        try:
            return replies.success(interpreter, compiled[1], interpreter.execute(compiled), wants_data, preview)
        except BaseException as error:
            return replies.uncaught(interpreter, error)

    interpreter.namespace["__file__"] = INPUT  # by which `inspect` finds a class's source
    messages = as_script(run)
    interpreter.namespace.pop("__file__", None)
    return messages


def as_script(run: Callable[[], list[Outward]]) -> list[Outward]:
    """It ends as a script does. Only what this code started is waited for, so most code pays nothing."""
    threads, callbacks = _thread._count(), _exit_callbacks()
    messages = run()
    if _thread._count() > threads and (threading := sys.modules.get("threading")):
        threading._shutdown()
    if _exit_callbacks() > callbacks:
        sys.modules["atexit"]._run_exitfuncs()
    _flush()
    return messages


def _exit_callbacks() -> int:
    return atexit._ncallbacks() if (atexit := sys.modules.get("atexit")) else 0


def _flush() -> None:
    """The code may have put buffered streams in the place of ours."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:
            pass


def show_type(interpreter: Interpreter, request: ShowType) -> list[Outward]:
    value = interpreter.value_of(interpreter.read(request))
    if request.signatures and callable(value):
        from evalbot.guest.tools.documentation import signature_of

        if signature := signature_of(value):
            return [Done("ok", type=signature)]
    return [Done("ok", type=replies.type_of(value))]


def run_line(interpreter: Interpreter, request: RunLine) -> list[Outward]:
    if not interpreter.session_input:
        from evalbot.guest.session_input import SessionInput

        interpreter.session_input = SessionInput(interpreter.link, interpreter.builtins)
        adapters.after_import(replies.FIGURES, lambda figures: figures.start_session(interpreter.link))
    try:
        source = interpreter.read(request)
        if "\n" in source and not request.whole and (incomplete := _incomplete(source)):
            return [incomplete]
        try:
            compiled = interpreter.compile(source, f"<input-{interpreter.lines + 1}>")
        except (SyntaxError, Rejected):
            if not request.whole and (incomplete := _incomplete(source)):
                return [incomplete]
            raise
        interpreter.lines += 1
        interpreter.compiler.keep_futures(compiled)
        take_inputs(interpreter, request.inputs)
        interpreter.session_input.start_line(request.stdin)
        if figures := sys.modules.get(replies.FIGURES):
            figures.start_line(set(compiled[0].co_names))
        value = interpreter.execute(compiled)
        if value is not None:
            interpreter.builtins["_"] = value
        return replies.success(interpreter, compiled[1], value, request.wants_data)
    except BaseException as error:
        return replies.uncaught(interpreter, error)
    finally:
        _flush()
        interpreter.randomness.remember()


def seed_session(interpreter: Interpreter, request: Seed) -> list[Outward]:
    randomness.seed(request.value)
    interpreter.randomness.remember()
    return [Done("ok")]


def _incomplete(source: str) -> Done | None:
    from evalbot.guest.lexer import unfinished

    still_open = unfinished(source)
    return Done("incomplete", indent=still_open[0], block=still_open[1]) if still_open else None


def compile_program(interpreter: Interpreter, request: Compile) -> list[Outward]:
    """Only here does the branch that ran give the value, since a rule is of no use without one."""
    source = interpreter.read(request)
    interpreter.sources[INPUT] = source
    compiled = interpreter.compiler.compile_rule(source, INPUT)
    program = marshal.dumps((source, compiled, interpreter.auto_import.bound))
    reach = load("evalbot.guest.rows").try_to_watch(interpreter, compiled)
    return [Bytecode(program, can_share=reach is not None, calls_host=not reach or reach.calls_host), Done("ok")]


def open_program(interpreter: Interpreter, program: bytes) -> Compiled:
    parts: tuple[str, Compiled, dict[str, list[str]]] = marshal.loads(program)
    interpreter.sources[INPUT], compiled, modules = parts
    for name, submodules in modules.items():
        interpreter.auto_import.bind(name, submodules)
    return compiled


def run_program(interpreter: Interpreter, request: RunProgram) -> list[Outward]:
    take_inputs(interpreter, request.inputs)
    return _run_script(interpreter, open_program(interpreter, request.program), request.wants_data)


def print_to(output: Any, errors: Any) -> None:
    # Unbuffered, so that what was printed survives the kill that ends a runaway.
    for name, file in ("stdout", output), ("stderr", errors):
        file.name = f"<{name}>"
        stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def read_from(text: str) -> None:
    file = io.BytesIO(text.encode(errors="surrogatepass"))
    file.name = "<stdin>"
    sys.stdin = sys.__stdin__ = io.TextIOWrapper(file, "utf-8", "surrogatepass")  # type: ignore[misc]
