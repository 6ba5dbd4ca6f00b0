"""Answers the supervisor's requests: compiles, runs and reports on user code in one `__main__`."""

from __future__ import annotations

import builtins
import marshal
import sys
import warnings

from evalbot.guest import display
from evalbot.guest.autoimport import AutoImport
from evalbot.guest.compiler import Compiler, parse
from evalbot.guest.forbidden import Rejected
from evalbot.guest.guards import Guards, stand_in
from evalbot.guest.paths import shorten_file_names
from evalbot.guest.randomness import Randomness
from evalbot.guest.typenames import type_name
from evalbot.guest.whitelist import SCIENCE, Whitelist, load
from evalbot.protocol.errors import HostError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable
    from typing import Any, NoReturn, Protocol

    from evalbot.guest.event_loop import TimerLoop
    from evalbot.guest.compiler import Compiled

    Message = dict[str, Any]

    class Link(Protocol):
        def ask_input(self, prompt: str) -> str: ...
        def call_host(self, name: str, args: Any, kwargs: Any) -> object: ...


INPUT = "<input>"
_PRELUDE = "<prelude>"
_FIGURES = "evalbot.guest.figures"  # loaded with matplotlib
_CO_COROUTINE = 0x80
_OUR_FRAMES = 20  # beneath the user's code, which is owed Python's usual depth
_RESERVE = 4 << 20  # untouched address space, given up so that code which used all the rest still gets a reply
_TYPE_LIMIT = 1000  # a class's name can be any length


class Interpreter:
    def __init__(self, settings: dict[str, Any], link: Link) -> None:
        self._link = link
        self.output_limit: int = settings["output_limit"]
        self.time_limit: float = settings["time_limit"]
        self.patience = min(1.0, self.time_limit / 5)  # seconds for work that can stop at any point
        self.whitelist = Whitelist(settings["modules"])
        self.sources: dict[str, str] = {}  # the user's code by file name; tracebacks show only these files
        self._randomness = Randomness()
        self._reserve = bytes(_RESERVE)
        self._lines = 0
        self._in_line = False
        self._read_as: str | None = None
        self._loop: TimerLoop | None = None
        self._program: tuple[bytes, Compiled] | None = None
        self._before_program: dict[str, Any] = {}

        sys.set_int_max_str_digits(0)  # the time limit does that limit's job
        sys.setrecursionlimit(sys.getrecursionlimit() + _OUR_FRAMES)
        warnings.simplefilter("ignore", SyntaxWarning)
        warnings.formatwarning = _format_warning  # type: ignore[assignment]
        shorten_file_names()

        self._our_main = sys.modules["__main__"]
        main = sys.modules["__main__"] = type(sys)("__main__")
        self.namespace: dict[str, Any] = vars(main)
        restricted = settings["policy"] == "restricted"
        own_builtins = type(sys)("builtins") if restricted else builtins  # a module, so that globals() stays short
        self.builtins: dict[str, Any] = vars(own_builtins)
        self.builtins.update(vars(builtins))
        HostError.__module__ = "builtins"
        self.builtins["HostError"] = HostError
        stand_in(self.builtins, input=self._input, help=self._help, exit=_exit, quit=_exit)
        self.namespace["__builtins__"] = own_builtins
        if sys.version_info < (3, 14):  # as in Python's own __main__
            self.namespace["__annotations__"] = {}
        self.load_module = self.whitelist.view if restricted else load
        automatic = self.whitelist.names if settings["auto_import"] else ()
        self.auto_import = AutoImport(self.builtins, automatic, self.load_module)
        self.compiler = Compiler(self.whitelist if restricted else None, self.auto_import)
        if restricted:
            Guards(self.builtins, self.namespace, self.compiler, self.whitelist)
            if not self.whitelist.allows("traceback"):
                sys.tracebacklimit = 0  # or what Python prints itself, as for an error in __del__, has the host's paths

        # First matplotlib, which fails in the jail if another module imports it the plain way.
        for name in sorted(settings["modules"], key=lambda name: not name.startswith("matplotlib")):
            _require(name, load)
        for name in settings["star_imports"]:
            if restricted and not self.whitelist.allows(name):
                raise ValueError(f"module '{name}' is not on the whitelist")
            self._import_star(name)
        for name in settings["host"]:
            self.namespace[name] = self._host_function(name)
        if settings["prelude"]:
            self._run_prelude(settings["prelude"])

    def warm(self) -> None:
        from evalbot.guest import warming

        warming.warm(self)

    def after_fork(self) -> None:
        self._randomness.after_fork()

    def handle(self, request: Message) -> Message:
        """Never raises."""
        self._read_as = None
        try:
            op = request["op"]
            answer = (_OPS.get(op) or _find_op(op))(self, request)
        except BaseException as error:
            answer = self.failure(error)
        if self._read_as is not None:
            answer["read_as"] = self._read_as
        return answer

    # The steps of an evaluation, for every op to build on.

    def read(self, request: Message) -> str:
        """The request's code, without leading indentation, and repaired if it asks for that."""
        source: str = request["code"].removeprefix("\ufeff")
        if request.get("repair") or request.get("escaped_newlines"):
            from evalbot.guest.repair import repair

            source, guessed = repair(source, bool(request.get("repair")), bool(request.get("escaped_newlines")))
            if guessed:
                self._read_as = source
        if source[:1].isspace():
            from evalbot.guest.lexer import dedent

            source = dedent(source)
        return source

    def parse(self, source: str, filename: str = INPUT) -> ast.Module:
        """The syntax tree, not yet checked. Raises SyntaxError."""
        tree: ast.Module = parse(source, filename)
        return tree

    def compile(self, source: str, filename: str = INPUT, tree: ast.Module | None = None) -> Compiled:
        """Check and compile `source`, or `tree` if it is parsed already. Raises SyntaxError or Rejected."""
        self.sources[filename] = source
        if tree is not None:
            return self.compiler.compile_tree(tree, filename)
        return self.compiler.compile(source, filename)

    def execute(self, compiled: Compiled) -> object:
        """Run it in the namespace, and return the last expression's value or None. Raises what the code raises."""
        body, last = compiled
        namespace = self.namespace
        namespace.setdefault("__builtins__", self.builtins)  # if the code deleted them, eval would put ours there
        if (body and body.co_flags & _CO_COROUTINE) or (last and last.co_flags & _CO_COROUTINE):
            if self._loop is None or self._loop.is_closed():
                from evalbot.guest.event_loop import TimerLoop

                self._loop = TimerLoop()
            return self._loop.execute(compiled, namespace)
        if body:
            eval(body, namespace)
        return eval(last, namespace) if last else None

    def success(self, compiled: Compiled, value: Any, send_data: bool = False) -> Message:
        """The answer for code that gave `value`. Raises what its repr raises."""
        body, last = compiled
        answer: Message = {"status": "ok"}
        if last and (value is not None or not body):
            answer["type"] = self.type_of(value)
            if not self._in_line and display.is_lazy(value):
                items, more = display.first_items(value, self.patience)
                text, truncated = display.show(items, self.output_limit)
                if more and not truncated:
                    text = display.cut(f"{text[:-1]}, {display.CUT_MARK}]", self.output_limit)[0]
                answer["value"], answer["truncated"] = text, truncated or more
            else:
                answer["value"], answer["truncated"] = display.show(value, self.output_limit)
            if send_data:
                answer["data"] = value
        if figures := sys.modules.get(_FIGURES):
            figures.attach(answer, value)
        return answer

    def value_of(self, source: str) -> object:
        """Run code that has to end in an expression."""
        compiled = self.compile(source)
        if not compiled[1]:
            raise SyntaxError("the code must end in an expression")
        return self.execute(compiled)

    def text(self, text: str) -> Message:
        """The answer of a tool that has this to say."""
        value, truncated = display.cut(text, self.output_limit)
        return {"status": "ok", "value": value, "truncated": truncated}

    def type_of(self, value: object) -> str:
        return display.cut(type_name(value), _TYPE_LIMIT)[0]

    def failure(self, error: BaseException) -> Message:
        """The answer for code that raised `error`."""
        kind = type(error)
        try:
            if not issubclass(kind, MemoryError):
                return self._describe(error, kind)
        except MemoryError:
            pass
        except BaseException:  # user code has broken what the report is made with
            return {"status": "error", "error": self.type_of(error)}
        self._reserve = b""
        return {"status": "memory", "error": "MemoryError: the memory limit was reached"}

    def _describe(self, error: Any, kind: type) -> Message:
        from evalbot.guest.tracebacks import ERROR_LIMIT, error_line, format_traceback

        if figures := sys.modules.get(_FIGURES):
            figures.discard()  # or they would turn up with the next line or row
        line = error_line(error)
        if issubclass(kind, Rejected):
            return {"status": "rejected", "error": line.partition(": ")[2] or line}
        if (
            kind is AttributeError
            and type(error.name) is str
            and (why := self.whitelist.explain(error.obj, error.name))
        ):
            return {"status": "rejected", "error": display.cut(why, ERROR_LIMIT)[0]}
        return {"status": "error", "error": line, "traceback": format_traceback(error, self.sources)}

    # The ops.

    def _evaluate(self, request: Message) -> Message:
        compiled = self.compile(self.read(request))
        if inputs := request.get("inputs"):
            self.namespace.update(inputs)
        return self.success(compiled, self.execute(compiled), request.get("data", False))

    def _line(self, request: Message) -> Message:
        self._randomness.resume()
        self._in_line = True
        try:
            source, filename = self.read(request), f"<input-{self._lines + 1}>"
            try:
                compiled = self.compile(source, filename)
            except (SyntaxError, Rejected):
                if answer := _incomplete(source):
                    return answer
                raise
            if "\n" in source and (answer := _incomplete(source)):
                return answer
            self._lines += 1
            self.compiler.keep_futures(compiled)
            value = self.execute(compiled)
            if value is not None:
                self.builtins["_"] = value
            return self.success(compiled, value, request.get("data", False))
        finally:
            self._in_line = False
            self._randomness.suspend()

    def _type(self, request: Message) -> Message:
        return {"status": "ok", "type": self.type_of(self.value_of(self.read(request)))}

    def _compile_program(self, request: Message) -> Message:
        source = self.read(request)
        return {"status": "ok", "data": marshal.dumps((source, self.compile(source)))}

    def _run_program(self, request: Message) -> Message:
        program, namespace = request["program"], self.namespace
        if self._program is None:
            self._before_program = namespace.copy()
        else:  # the same dict, since the prelude's functions hold it
            namespace.clear()
            namespace.update(self._before_program)
        if self._program is None or self._program[0] != program:
            self.sources[INPUT], compiled = marshal.loads(program)
            self._program = program, compiled
            for code in filter(None, compiled):
                self.compiler.bind_modules(code)
        compiled = self._program[1]
        if inputs := request.get("inputs"):
            namespace.update(inputs)
        return self.success(compiled, self.execute(compiled), request.get("data", False))

    # The names that user code starts with.

    def _import_star(self, name: str) -> None:
        module = _require(name, self.load_module)
        top = name.partition(".")[0]
        for member in getattr(module, "__all__", None) or dir(module):
            # A name that is also its module's, such as datetime, stays the module.
            if (
                not member.startswith("_")
                and member != top
                and member not in _BUILTIN_NAMES
                and hasattr(module, member)
            ):
                self.builtins[member] = getattr(module, member)
        self.builtins[top] = self.load_module(top)

    def _host_function(self, name: str) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            return self._link.call_host(name, args, kwargs)

        call.__name__ = call.__qualname__ = name
        return call

    def _run_prelude(self, source: str) -> None:
        try:
            self.execute(self.compile(self.read({"code": source}), _PRELUDE))
        except BaseException as error:
            answer = self.failure(error)
            raise ValueError(f"the prelude failed: {(answer.get('traceback') or answer['error']).rstrip()}") from None
        del self.sources[_PRELUDE]  # it is the application's code, not the user's

    def _input(self, prompt: object = "", /) -> str:
        """Read a line from whoever is at the session."""
        if not self._in_line:
            raise EOFError("there is no input here: input() works only in a session")
        return self._link.ask_input(str(prompt))

    def _help(self, subject: object = None, /) -> None:
        """Print an object's signature and documentation."""
        from evalbot.guest.documentation import manual

        print("Call help(object) to read about it." if subject is None else manual(self, subject))


_BUILTIN_NAMES = frozenset({*vars(builtins), "help", "exit", "quit"})
_OPS: dict[str, Callable[[Interpreter, Message], Message]] = {
    "evaluate": Interpreter._evaluate,
    "line": Interpreter._line,
    "type": Interpreter._type,
    "compile": Interpreter._compile_program,
    "run": Interpreter._run_program,
}
# These are imported when first asked for. Any other op is about definitions.
_TOOLS = {
    "complete": "completion",
    "doc": "documentation",
    "timeit": "timing",
    "check": "properties",
}


def _find_op(op: str) -> Callable[[Interpreter, Message], Message]:
    handler: Callable[[Interpreter, Message], Message] = load(f"evalbot.guest.{_TOOLS.get(op, 'defining')}").OPS[op]
    return handler


def _incomplete(source: str) -> Message | None:
    from evalbot.guest.blocks import unfinished

    still_open = unfinished(source)
    return {"status": "incomplete", "indent": still_open[0], "block": still_open[1]} if still_open else None


def _require(name: str, load_module: Callable[[str], object]) -> object:
    try:
        return load_module(name)
    except Exception as error:
        hint = " (evalbot's `science` extra installs it)" * (name in SCIENCE and type(error) is ModuleNotFoundError)
        raise ValueError(f"module '{name}' cannot be imported: {type(error).__name__}: {error}{hint}") from None


def _exit(code: object = None) -> NoReturn:
    """Raise SystemExit."""
    raise SystemExit() if code is None else SystemExit(code)


def _format_warning(message: Warning | str, category: type[Warning], *place: object) -> str:
    """Without the place, which may be a path on the host."""
    return f"{category.__name__}: {message}\n"
