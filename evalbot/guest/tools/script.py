"""Does what the `python` command does with its arguments: runs a script, `-c CODE` or `-m MODULE`."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import SourceFileLoader

from evalbot.guest import evaluation, replies
from evalbot.guest.forbidden import RejectedImport
from evalbot.guest.whitelist import load
from evalbot.protocol.messages import Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import RunScript

_ALREADY_SO = "uBEsq"  # options that ask for what holds here anyway
_USAGE_ERROR, _INTERRUPTED = 2, 130


def run_script(interpreter: Interpreter, request: RunScript) -> list[Outward]:
    """Whatever becomes of the program, the status is `ok`, and it has printed what Python would."""
    namespace = new_main(interpreter)
    messages = evaluation.as_script(
        lambda: [Done("ok", exit_code=_exit_code(interpreter, namespace, request.arguments))]
    )
    if any(hasattr(type(value), "__del__") for value in namespace.values()):  # Python frees the globals as it exits
        del namespace, sys.modules["__main__"]
        load("gc").collect()
    return messages


def new_main(interpreter: Interpreter) -> dict[str, Any]:
    """The globals of a new `__main__`, as plain Python has it: every module needs its import."""
    interpreter.auto_import.unbind()
    interpreter.auto_import.modules.clear()
    sys.set_int_max_str_digits(sys.int_info.default_max_str_digits)
    main = sys.modules["__main__"] = type(sys)("__main__")
    vars(main)["__builtins__"] = interpreter.namespace["__builtins__"]
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return vars(main)


def _exit_code(interpreter: Interpreter, namespace: dict[str, Any], arguments: list[str]) -> int:
    try:
        _python(interpreter, namespace, arguments)
    except MemoryError:
        raise
    except SystemExit as wish:
        if not isinstance(wish.code, int | None):
            print(wish.code, file=sys.stderr)
        return replies.exit_code_of(wish)
    except BaseException as error:
        replies.call_excepthook(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _python(interpreter: Interpreter, namespace: dict[str, Any], arguments: list[str]) -> None:
    sys.orig_argv, rest, optimize = ["python", *arguments], arguments.copy(), 0
    while rest and rest[0].startswith("-") and rest[0] != "-":
        if (given := rest.pop(0)) == "--":
            break
        letters = "V" if given == "--version" else given[1:]
        for index, letter in enumerate(letters):
            if letter == "V":
                return print("Python", sys.version.split()[0])
            if letter == "O":
                optimize += 1
            elif letter in "cmW":
                if not (letters[index + 1 :] or rest):
                    _refuse(f"Argument expected for the -{letter} option")
                value = letters[index + 1 :] or rest.pop(0)
                if letter == "W":
                    load("warnings")._processoptions([value])
                    break
                sys.argv = [f"-{letter}", *rest]
                if letter == "m":
                    return _run_module(interpreter, value)
                if sys.version_info >= (3, 13):  # whose tracebacks show the command's lines
                    interpreter.sources["<string>"] = value
                return _run_source(interpreter, namespace, value, "<string>", optimize)
            elif letter not in _ALREADY_SO:
                _refuse(f"python: the option {given} is not available here")
    sys.argv = rest or [""]
    if rest and rest[0] != "-":  # standard input is empty
        _run_file(interpreter, namespace, os.path.abspath(rest[0]), optimize)


def _run_file(interpreter: Interpreter, namespace: dict[str, Any], path: str, optimize: int) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except IsADirectoryError:
        sys.path[0] = path
        return _run_module(interpreter, "__main__", is_named=False)
    except OSError as error:
        return _refuse(f"python: can't open file {path!r}: [Errno {error.errno}] {error.strerror}")
    sys.path[0] = os.path.dirname(path)
    namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    _run_source(interpreter, namespace, source, path, optimize)


def _run_source(
    interpreter: Interpreter, namespace: dict[str, Any], source: str | bytes, filename: str, optimize: int
) -> None:
    code: Any = compile(source, filename, "exec", dont_inherit=True, optimize=min(optimize, 2))
    if interpreter.settings.policy == "strict":  # the default policy meets each import as it runs
        code, _ = interpreter.compiler.compile_statements(os.fsdecode(source), filename)
    exec(code, namespace)


def _run_module(interpreter: Interpreter, name: str, *, is_named: bool = True) -> None:
    if interpreter.settings.policy != "kernel-only" and is_named and (refusal := interpreter.whitelist.refusal(name)):
        raise RejectedImport(refusal, name=name)
    load("runpy")._run_module_as_main(name, is_named)  # what Python itself calls


def _refuse(message: str) -> None:
    print(message, file=sys.stderr)
    raise SystemExit(_USAGE_ERROR)
