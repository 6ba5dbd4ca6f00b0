"""Many rows of one program in one process, with the results that a process for each would give.

Two things keep a row from seeing an earlier one. A program that can reach state which cannot be watched does not share
a process at all. And after each row the state that it can reach is compared: a row that changed any is the last.
A rule that is built to cheat can get round both, and then only confuses its own caller's rows.
"""

from __future__ import annotations

import contextvars
import dis
import gc
import io
import sys
import types
from functools import partial
from itertools import chain
from operator import is_
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgpack

from evalbot.guest import evaluation, randomness, replies
from evalbot.guest.interpreter import PRELUDE_MODULE
from evalbot.protocol.data import decode_names
from evalbot.protocol.messages import Done, LastRow, Output, RowValues

if TYPE_CHECKING:
    from collections.abc import Callable

    from evalbot.guest.compiler import Compiled
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Link, Outward
    from evalbot.protocol.messages import RunRows

_OUTPUT_PIECE = 65536
_HOLD_SECONDS = 0.001


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Modules whose functions keep nothing that shows from call to call, but for seeds, and the context that each row gets.
_STATELESS = _words("""
    builtins __future__ abc base64 binascii bisect cmath collections colorsys copy dataclasses datetime decimal difflib
    enum fractions functools hashlib heapq hmac html ipaddress itertools json keyword math numbers numpy operator pprint
    random re reprlib secrets statistics string struct textwrap time types typing unicodedata urllib uuid zlib zoneinfo
""")
# Objects of these modules' classes hold nothing that the garbage collector cannot see, unless they are iterators.
_TRANSPARENT = _words("""
    builtins abc collections dataclasses datetime decimal enum fractions functools ipaddress numbers operator re string
    struct types typing uuid zoneinfo
""")
_UNWATCHABLE_BUILTINS = _words("eval exec open input globals vars locals help breakpoint __import__ __builtins__")
_WRITING_NAMES = _words("""
    add append appendleft clear difference_update discard extend extendleft insert intersection_update move_to_end pop
    popitem popleft remove reverse rotate setdefault sort subtract symmetric_difference_update update setattr delattr
    getattr methodcaller setitem delitem iadd iand iconcat imul ior isub ixor shuffle heapify heappop heappush
    heappushpop heapreplace insort insort_left insort_right _inplacevar_ __setitem__ __delitem__ __iadd__ __ior__
""")
_SEEDING_NAMES = _words("seed setstate set_state")
_OURS = ("evalbot", "RestrictedPython")  # host functions, and the strict policy's guards
_PRIVATE_STORES = ("STORE_FAST", "STORE_NAME", "DELETE_FAST", "DELETE_NAME")
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, types.CodeType, type(...)}


class Unwatchable(Exception):
    pass


class Reach:
    """What a program can reach that outlives a row. Raises Unwatchable."""

    def __init__(self, interpreter: Interpreter, compiled: Compiled) -> None:
        self.modules: set[str] = set()
        self.calls_host = False
        self._interpreter = interpreter
        self._names: set[str] = set()  # of globals and attributes, and strings, anywhere in the code that is reached
        self._writes = False
        self._seen: dict[int, object] = {}
        self._pending: list[object] = []
        self._reached_modules: list[types.ModuleType] = []
        self._plain: list[Any] = []  # lists, dicts, sets and namespaces, which only a write can change
        self._others: list[Any] = []
        self._buffers: list[Any] = []
        self._scan(compiled[0], interpreter.namespace)
        while self._pending:
            while self._pending:
                if type(value := self._pending.pop()) not in _ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            for members in map(vars, self._reached_modules):  # more names may have turned up
                named = [members[name] for name in self._names & members.keys()]
                self._pending += [each for each in named if type(each) not in _ATOMS and id(each) not in self._seen]
        if not self._names.isdisjoint(_SEEDING_NAMES):
            raise Unwatchable
        self._watched = self._others + self._plain * (self._writes or not self._names.isdisjoint(_WRITING_NAMES))
        self._dicts = [each for each in self._watched if isinstance(each, dict)]
        self._prelude = vars(sys.modules.get(PRELUDE_MODULE, sys))
        self._before = self._snapshot()

    def has_changed(self) -> bool:
        if not self._watched and not self._buffers:
            return len(self._prelude) != self._before[1][0]
        (parts, rest), (old_parts, old_rest) = self._snapshot(), self._before
        return len(parts) != len(old_parts) or not all(map(is_, parts, old_parts)) or rest != old_rest

    def _snapshot(self) -> tuple[list[object], list[object]]:
        """What is compared by identity, and what by value. The prelude gains a name when it gives a warning."""
        parts = gc.get_referents(*self._watched)
        parts += chain.from_iterable(self._dicts)  # the collector passes over keys that are strings
        contents = [memoryview(each).tobytes() for each in self._buffers]
        return parts, [len(self._prelude), *map(len, self._dicts), *contents]

    def _scan(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self._names.update(code.co_names, [each for each in code.co_consts if type(each) is str])
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
                if step.argval in _UNWATCHABLE_BUILTINS and step.argval not in namespace:
                    raise Unwatchable
                self._pending.append(namespace.get(step.argval, self._interpreter.builtins.get(step.argval)))
            elif step.opname == "IMPORT_NAME":
                self._import(step.argval)
            elif _may_write(step):
                self._writes = True
        for constant in code.co_consts:
            if type(constant) is types.CodeType:
                self._scan(constant, namespace)

    def _import(self, name: str) -> None:
        self._note_module(name)
        try:
            self._pending += __import__(name), sys.modules[name]
        except ImportError:
            raise Unwatchable from None

    def _note_module(self, name: str | None) -> None:
        top = (name or "builtins").partition(".")[0]
        top = top if top in _STATELESS else top.lstrip("_")  # _heapq is part of heapq
        if top not in _STATELESS:
            raise Unwatchable
        self.modules.add(top)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is tuple or kind is frozenset:
            self._pending += value
        elif kind is list or kind is set or kind is dict:
            self._plain.append(value)
            self._pending += chain(value, value.values()) if kind is dict else value
        elif kind is types.ModuleType:
            self._note_module(value.__name__)
            self._reached_modules.append(value)
            self._plain.append(vars(value))
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif kind is types.BuiltinFunctionType:
            self._names.add(value.__name__)
            if value.__name__ in _UNWATCHABLE_BUILTINS:
                raise Unwatchable
            if isinstance(value.__self__, types.ModuleType):
                self._note_module(value.__self__.__name__)
            else:
                self._pending.append(value.__self__)
        else:
            self._visit_object(value, kind)

    def _visit_function(self, function: types.FunctionType) -> None:
        home = function.__globals__.get("__name__", "")
        self._names.add(function.__name__)
        if home == PRELUDE_MODULE:
            self._plain += function.__globals__, function
            self._scan(function.__code__, function.__globals__)
            self._pending += function.__defaults__, function.__kwdefaults__, vars(function), function.__closure__
        elif home.startswith(_OURS):
            self.calls_host |= home.endswith(".host_functions")
        else:
            self._note_module(home)
            self._plain.append(vars(function))
            self._pending.append(vars(function).get("__wrapped__"))

    def _visit_class(self, kind: type) -> None:
        members = [each for each in gc.get_referents(kind) if type(each) is dict]
        self._plain += members
        if kind.__module__ == PRELUDE_MODULE:
            self._pending += *kind.__bases__, type(kind)
            # What libraries put there, such as a dataclass's fields, has a name with underscores round it.
            for name, member in vars(kind).items():
                if not (name[0] == "_" == name[-1] or name == "_abc_impl") or isinstance(member, types.FunctionType):
                    self._pending.append(member)
        elif not kind.__module__.startswith(_OURS):
            self._note_module(kind.__module__)

    def _visit_object(self, value: Any, kind: type) -> None:
        home = kind.__module__.partition(".")[0]
        if home in _OURS or randomness.is_global_generator(value):
            return
        if kind is bytearray or (kind.__name__ == "ndarray" and value.dtype.kind in "biuf"):
            self._buffers.append(value)
        elif home == "numpy" and (callable(value) or hasattr(value, "itemsize")) and not hasattr(value, "__len__"):
            self.modules.add(home)  # a function, a scalar or a dtype
        elif hasattr(kind, "cache_info") and value.__module__ != PRELUDE_MODULE:
            self._note_module(value.__module__)  # a library's cache, which does not show
        else:
            homes = {each.__module__.partition(".")[0].lstrip("_") for each in kind.__mro__}
            is_opaque = hasattr(kind, "__next__") or hasattr(kind, "send") or kind.__name__ in ("Context", "memoryview")
            if is_opaque or not homes <= {*_TRANSPARENT, PRELUDE_MODULE.lstrip("_")}:
                raise Unwatchable
            getattr(value, "__dict__", None)  # or the first row to look would seem to have changed it
            parts = gc.get_referents(value)
            self._others += [value] * gc.is_tracked(value)
            self._others += [each for each in parts if type(each) is dict]  # its methods may write to these unseen
            self._pending += parts
            self._pending.append(kind)


def _may_write(step: dis.Instruction) -> bool:
    if step.opname.startswith(("STORE_", "DELETE_")):
        return not step.opname.startswith(_PRIVATE_STORES)
    return step.opname == "BINARY_OP" and step.argrepr.endswith("=")


def try_to_watch(interpreter: Interpreter, compiled: Compiled) -> Reach | None:
    try:
        return Reach(interpreter, compiled)
    except Exception:  # Unwatchable, or an object that does not like being looked at
        return None


def run_rows(interpreter: Interpreter, request: RunRows) -> list[Outward]:
    namespace, outbox = interpreter.namespace, _Outbox(interpreter.link)
    compiled = evaluation.open_program(interpreter, request.program)
    reach, before = Reach(interpreter, compiled), namespace.copy()

    def run_row(inputs: bytes) -> list[Outward] | None:
        """None if its value has gone to the outbox."""
        try:
            namespace.update(decode_names(inputs))
            value = interpreter.execute(compiled)
            if request.in_bulk and outbox.take(value):
                return None
            return replies.success(interpreter, compiled[1], value, request.wants_data)
        except BaseException as error:
            return replies.uncaught(interpreter, error)

    run = (
        run_row if reach.modules.isdisjoint(("decimal", "numpy", "statistics")) else partial(_in_fresh_context, run_row)
    )
    evaluation.print_to(_FramedOutput(outbox), _FramedOutput(outbox))
    for inputs in request.rows:
        messages = run(inputs)
        namespace.clear()
        namespace.update(before)
        if reach.has_changed():
            outbox.send(messages, is_last=True)
            return []
        if messages or monotonic() > outbox.due:
            outbox.send(messages)
    outbox.send(None)
    return []


class _Outbox:
    """Holds rows' short values for a moment, since sending each alone would take longer than working it out."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._values: list[object] = []
        self._has_printed = False
        self.due = monotonic() + _HOLD_SECONDS

    def take(self, value: Any) -> bool:
        kind = type(value)
        is_short = kind is float or kind is bool or (kind is int and value.bit_length() < 64)
        if self._has_printed or not (is_short or (kind is str and len(value) < 256 and value.isascii())):
            return False
        self._values.append(value)
        return True

    def send(self, messages: list[Outward] | None, *, is_last: bool = False) -> None:
        """The values, and then the newest row's messages if it has any."""
        held: list[Outward] = [RowValues(msgpack.packb(self._values)), Done("ok")] if self._values else []
        last = [LastRow()] * is_last
        self._link.send(*([*held, *last, *messages] if messages else [*last, *held]))
        self._values, self._has_printed, self.due = [], False, monotonic() + _HOLD_SECONDS

    def print(self, output: bytes) -> None:
        self.send([Output(output)])
        self._has_printed = True


def _in_fresh_context(run_row: Callable[[bytes], Any], inputs: bytes) -> Any:
    """decimal and numpy keep their settings in context variables. decimal changes its own in place."""
    context = contextvars.copy_context()
    if decimal := sys.modules.get("decimal"):
        context.run(decimal.setcontext, decimal.getcontext().copy())
    return context.run(run_row, inputs)


class _FramedOutput(io.RawIOBase):
    """Sends what is printed on the socket, in order with the replies. The pipe is quicker, but keeps no such order."""

    def __init__(self, outbox: _Outbox) -> None:
        self._outbox = outbox

    def writable(self) -> bool:
        return True

    def write(self, output: Any) -> int:
        for start in range(0, len(output), _OUTPUT_PIECE):
            self._outbox.print(output[start : start + _OUTPUT_PIECE])
        return len(output)
