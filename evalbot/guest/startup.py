"""Sets up what user code starts with: builtins, the policy, modules, host functions and the prelude."""

from __future__ import annotations

import builtins
import sys
import warnings

from evalbot.guest import replies
from evalbot.guest.guards import Guards, stand_in
from evalbot.guest.interpreter import Interpreter
from evalbot.guest.paths import shorten_file_names
from evalbot.guest.whitelist import SCIENCE, load
from evalbot.protocol.messages import HostCall, HostError, InputCall, Snippet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from evalbot.protocol.frames import Link
    from evalbot.protocol.messages import HostAnswer, InputAnswer, Start

_PRELUDE = "<prelude>"
_OUR_FRAMES = 20  # beneath the user's code, which is owed Python's usual depth
_BUILTIN_NAMES = frozenset({*vars(builtins), "help", "exit", "quit"})


def make_interpreter(settings: Start, link: Link) -> Interpreter:
    """Raises ValueError if a module or the prelude cannot be loaded."""
    sys.set_int_max_str_digits(0)  # the time limit does that limit's job
    sys.setrecursionlimit(sys.getrecursionlimit() + _OUR_FRAMES)
    warnings.simplefilter("ignore", SyntaxWarning)
    warnings.formatwarning = _format_warning  # type: ignore[assignment]
    shorten_file_names()

    interpreter = Interpreter(settings, link)
    whitelist, restricted = interpreter.whitelist, settings.policy == "restricted"
    _add_builtins(interpreter)
    if restricted:
        Guards(interpreter.builtins, interpreter.namespace, interpreter.compiler, whitelist)
        if not whitelist.allows("traceback"):
            sys.tracebacklimit = 0  # or what Python prints itself, as for an error in __del__, has the host's paths
    # First matplotlib, which fails in the jail if another module imports it the plain way.
    for name in sorted(settings.modules, key=lambda name: not name.startswith("matplotlib")):
        _require(name, load)
    for name in settings.star_imports:
        if restricted and not whitelist.allows(name):
            raise ValueError(f"module '{name}' is not on the whitelist")
        _import_star(interpreter, name)
    for name in settings.host_functions:
        interpreter.namespace[name] = _host_function(link, name)
    if settings.prelude:
        _run_prelude(interpreter, settings.prelude)
    return interpreter


def _add_builtins(interpreter: Interpreter) -> None:
    def input(prompt: object = "", /) -> str:
        """Read a line from whoever is at the session."""
        if not interpreter.in_session_line:
            raise EOFError("there is no input here: input() works only in a session")
        interpreter.link.send(InputCall(str(prompt)))
        answer: InputAnswer = interpreter.link.receive()
        if answer.line is None:
            raise EOFError("EOF when reading a line")
        return answer.line

    def help(subject: object = None, /) -> None:
        """Print an object's signature and documentation."""
        from evalbot.guest.tools.documentation import manual

        print("Call help(object) to read about it." if subject is None else manual(interpreter, subject))

    def exit(code: object = None) -> NoReturn:
        """Raise SystemExit."""
        raise SystemExit() if code is None else SystemExit(code)

    HostError.__module__ = "builtins"
    interpreter.builtins["HostError"] = HostError
    stand_in(interpreter.builtins, input=input, help=help, exit=exit, quit=exit)


def _require(name: str, load_module: Callable[[str], object]) -> object:
    try:
        return load_module(name)
    except Exception as error:
        hint = " (evalbot's `science` extra installs it)" * (name in SCIENCE and type(error) is ModuleNotFoundError)
        raise ValueError(f"module '{name}' cannot be imported: {type(error).__name__}: {error}{hint}") from None


def _import_star(interpreter: Interpreter, name: str) -> None:
    module = _require(name, interpreter.load_module)
    top = name.partition(".")[0]
    for member in getattr(module, "__all__", None) or dir(module):
        # A name that is also its module's, such as datetime, stays the module.
        if not member.startswith("_") and member != top and member not in _BUILTIN_NAMES and hasattr(module, member):
            interpreter.builtins[member] = getattr(module, member)
    interpreter.builtins[top] = interpreter.load_module(top)


def _host_function(link: Link, name: str) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        from evalbot.protocol import data

        try:
            link.send(HostCall(name, data.encode((list(args), kwargs))))
        except data.DataError as error:
            raise ValueError(f"the arguments of {name}() cannot leave the sandbox: {error}") from None
        answer: HostAnswer = link.receive()
        if answer.error is not None:
            raise HostError(answer.error)
        return data.decode(answer.value, trusted=True)

    call.__name__ = call.__qualname__ = name
    return call


def _run_prelude(interpreter: Interpreter, source: str) -> None:
    try:
        interpreter.execute(interpreter.compile(interpreter.read(Snippet(source)), _PRELUDE))
    except BaseException as error:
        done = replies.failure(interpreter, error)
        raise ValueError(f"the prelude failed: {str(done.traceback or done.error).rstrip()}") from None
    del interpreter.sources[_PRELUDE]  # it is the application's code, not the user's


def _format_warning(message: Warning | str, category: type[Warning], *place: object) -> str:
    """Without the place, which may be a path on the host."""
    return f"{category.__name__}: {message}\n"
