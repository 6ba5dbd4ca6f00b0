"""The user's `__main__`, and the steps of running code in it: read, compile, execute."""

from __future__ import annotations

import builtins
import sys

from evalbot.guest import adapters
from evalbot.guest.auto_import import AutoImport
from evalbot.guest.compiler import LAST, VALUE, Compiler
from evalbot.guest.randomness import Randomness
from evalbot.guest.whitelist import Whitelist, load
from evalbot.protocol import modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.event_loop import TopLevelLoop
    from evalbot.guest.session_input import SessionInput
    from evalbot.protocol.frames import Link
    from evalbot.protocol.messages import Snippet, Start

INPUT = "<input>"
PRELUDE_MODULE = "__prelude__"
_CO_COROUTINE = 0x80
_RESERVE_BYTES = 4 << 20


class Sources(dict[str, str]):
    """The user's code by file name. Through linecache, `inspect`, `traceback` and `doctest` can read it too."""

    def __init__(self) -> None:
        self._cache: dict[str, Any] | None = None
        adapters.after_import("linecache", self._share)  # it is too slow to import for code that does not need it

    def _share(self, linecache: Any) -> None:
        self._cache = linecache.cache
        for filename in self:
            self[filename] = self[filename]

    def __setitem__(self, filename: str, source: str) -> None:
        super().__setitem__(filename, source)
        if self._cache is not None:
            lines = source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
            self._cache[filename] = (len(source), None, [line + "\n" for line in lines], filename)

    def __delitem__(self, filename: str) -> None:
        super().__delitem__(filename)
        if self._cache:
            self._cache.pop(filename, None)

    def clear(self) -> None:
        for filename in list(self):
            del self[filename]


class Interpreter:
    def __init__(self, settings: Start, link: Link) -> None:
        self.settings, self.link = settings, link
        self.patience = min(1.0, settings.time_limit / 5)  # seconds for work that can stop at any point
        self.sources = Sources()
        self.randomness = Randomness()
        self.reserve = bytes(_RESERVE_BYTES)  # freed after a MemoryError, so that there is room for a reply
        self.lines = 0  # that a session has run
        self.session_input: SessionInput | None = None
        self.read_as: str | None = None  # the current request's code, if its repair was a guess
        self._loop: TopLevelLoop | None = None
        self.whitelist = Whitelist(settings.policy, [*settings.modules, *settings.required_modules])

        self._our_main = sys.modules["__main__"]
        main = sys.modules["__main__"] = type(sys)("__main__")
        self.namespace: dict[str, Any] = vars(main)
        own_builtins = builtins
        if settings.policy == "strict":
            from evalbot.guest import strict

            own_builtins = type(sys)("builtins")
            vars(own_builtins).update(strict.make_builtins(self.whitelist))
        self.builtins: dict[str, Any] = vars(own_builtins)
        self.namespace["__builtins__"] = own_builtins
        if sys.version_info < (3, 14):  # as in Python's own __main__
            self.namespace["__annotations__"] = {}

        automatic = modules.automatic(settings.policy, settings.modules, settings.required_modules)
        self.auto_import = AutoImport(
            automatic if settings.auto_import else (), self.builtins, self.namespace, self.whitelist.allows
        )
        self.compiler = Compiler(settings.policy, self.whitelist, self.auto_import)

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

    def execute(self, compiled: Compiled, namespace: dict[str, Any] | None = None) -> object:
        """Run it in the namespace, and return the last expression's value or None. Raises what the code raises."""
        code, ending = compiled
        namespace = namespace or self.namespace
        namespace.setdefault("__builtins__", self.builtins)  # if the code deleted them, eval would put ours there
        value = eval(code, namespace)
        if code.co_flags & _CO_COROUTINE:
            if self._loop is None or self._loop.is_closed():
                from evalbot.guest.event_loop import TopLevelLoop

                self._loop = TopLevelLoop()
            value = self._loop.execute(value)
        return namespace.pop(VALUE, None) if ending == LAST else value

    def look_up(self, dotted: str) -> object:
        """The value of a name such as `str.join`, which may be a module's with no attribute after it."""
        if dotted in self.auto_import.modules and dotted not in self.namespace:
            return load(self.auto_import.modules[dotted])
        return self.value_of(dotted)

    def value_of(self, source: str) -> object:
        """Run code that has to end in an expression."""
        compiled = self.compile(source)
        if not compiled[1]:
            raise SyntaxError("the code must end in an expression")
        return self.execute(compiled)
