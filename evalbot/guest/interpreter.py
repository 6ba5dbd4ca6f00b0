"""The user's `__main__`, and the steps of running code in it: read, compile, execute."""

from __future__ import annotations

import builtins
import sys

from evalbot.guest.compiler import AutoImport, Compiler
from evalbot.guest.randomness import Randomness
from evalbot.guest.whitelist import Whitelist, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.event_loop import TimerLoop
    from evalbot.protocol.frames import Link
    from evalbot.protocol.messages import Snippet, Start

INPUT = "<input>"
_CO_COROUTINE = 0x80
_RESERVE_BYTES = 4 << 20


class Interpreter:
    def __init__(self, settings: Start, link: Link) -> None:
        self.settings, self.link = settings, link
        self.patience = min(1.0, settings.time_limit / 5)  # seconds for work that can stop at any point
        self.sources: dict[str, str] = {}  # the user's code by file name; tracebacks show only these files
        self.randomness = Randomness()
        self.reserve = bytes(_RESERVE_BYTES)  # freed after a MemoryError, so that there is room for a reply
        self.lines = 0  # that a session has run
        self.in_session_line = False
        self.read_as: str | None = None  # the current request's code, if its repair was a guess
        self._loop: TimerLoop | None = None

        self._our_main = sys.modules["__main__"]
        main = sys.modules["__main__"] = type(sys)("__main__")
        self.namespace: dict[str, Any] = vars(main)
        restricted = settings.policy == "restricted"
        own_builtins = type(sys)("builtins") if restricted else builtins  # a module, so that globals() stays short
        self.builtins: dict[str, Any] = vars(own_builtins)
        self.builtins.update(vars(builtins))
        self.namespace["__builtins__"] = own_builtins
        if sys.version_info < (3, 14):  # as in Python's own __main__
            self.namespace["__annotations__"] = {}

        self.whitelist = Whitelist(settings.modules)
        self.load_module = self.whitelist.view if restricted else load
        automatic = self.whitelist.names if settings.auto_import else ()
        self.auto_import = AutoImport(self.builtins, automatic, self.load_module)
        self.compiler = Compiler(self.whitelist if restricted else None, self.auto_import)

    def read(self, snippet: Snippet) -> str:
        """Its code, without leading indentation, and repaired if it asks for that."""
        source = snippet.code.removeprefix("\ufeff")
        if snippet.repair or snippet.escaped_newlines:
            from evalbot.guest.repair import repair

            source, guessed = repair(source, snippet.repair, snippet.escaped_newlines)
            if guessed:
                self.read_as = source
        if source[:1].isspace():
            from evalbot.guest.lexer import dedent

            source = dedent(source)
        return source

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

    def value_of(self, source: str) -> object:
        """Run code that has to end in an expression."""
        compiled = self.compile(source)
        if not compiled[1]:
            raise SyntaxError("the code must end in an expression")
        return self.execute(compiled)
