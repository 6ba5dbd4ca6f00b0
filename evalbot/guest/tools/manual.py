"""Where Python's manual describes a name: the page and the anchor, worked out from how the manual is laid out."""

from __future__ import annotations

import builtins
import inspect
import sys
from typing import Any

from evalbot.guest.whitelist import load


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: place for place, names in table.items() for name in names.split()}


KEYWORDS = _by_name(
    {
        "expressions": "and await in is lambda not or",
        "simple_stmts": "assert break continue del from global import nonlocal pass raise return yield",
        "compound_stmts": "as async class def elif else except finally for if match try while with",
    }
)
_STANDARD_TYPES = frozenset("bytearray bytes dict frozenset list memoryview range set str tuple".split())  # noqa: SIM905
_CONSTANTS = frozenset("Ellipsis False None NotImplemented True copyright credits exit license quit".split())  # noqa: SIM905
# Older manuals describe these types' methods only in a table, or only under frozenset.
_SECTIONS = {"list": "typesseq-mutable", "tuple": "typesseq-common", "set": "types-set", "frozenset": "types-set"}
# Modules that do the work for the one that the manual describes.
_PUBLIC = _by_name({"os": "posix", "os.path": "posixpath genericpath ntpath", "collections.abc": "_collections_abc"})
# What is not on the page that is named after its module.
_PAGES = _by_name(
    {
        "profile": "cProfile pstats",
        "codecs": "encodings",
        "2to3": "lib2to3",
        "pyexpat": "xml.parsers.expat",
        "xml.sax.utils": "xml.sax.saxutils",
        "xml.sax.reader": "xml.sax.xmlreader",
        "urllib.request": "urllib.response",
        "email.compat32-message": "email.message.Message",
        "email.parser": " ".join(f"email.message_from_{each}" for each in ("string", "bytes", "file", "binary_file")),
        "logging.handlers": "logging.StreamHandler logging.FileHandler logging.NullHandler",
        "asyncio-task": "asyncio.Task asyncio.tasks asyncio.taskgroups asyncio.timeouts asyncio.threads",
        "asyncio-future": "asyncio.Future asyncio.ensure_future asyncio.isfuture asyncio.futures",
        "asyncio-sync": "asyncio.locks asyncio.BrokenBarrierError",
        "asyncio-queue": "asyncio.queues",
        "asyncio-runner": "asyncio.runners",
        "asyncio-stream": "asyncio.streams",
        "asyncio-exceptions": "asyncio.exceptions asyncio.TimeoutError",
        "asyncio-policy": "asyncio.unix_events asyncio.AbstractEventLoopPolicy asyncio.DefaultEventLoopPolicy "
        "asyncio.get_event_loop_policy asyncio.set_event_loop_policy",
        "asyncio-protocol": "asyncio.protocols asyncio.transports",
        "asyncio-subprocess": "asyncio.subprocess",
        "asyncio-eventloop": "asyncio.events asyncio.get_event_loop asyncio.get_running_loop asyncio.Server "
        "asyncio.SelectorEventLoop",
    }
)
# The submodules with a page of their own. Any other is described on its package's.
_OWN_PAGES = (
    *("collections.abc", "compression.zstd", "concurrent.futures", "concurrent.interpreters", "html.entities"),
    *("html.parser", "importlib.metadata", "importlib.resources"),
    *("http.client", "http.cookiejar", "http.cookies", "http.server", "urllib.request", "urllib.robotparser"),
    *("importlib.resources.abc", "logging.config", "logging.handlers", "os.path", "string.templatelib"),
    *("sys.monitoring", "unittest.mock", "urllib.error", "urllib.parse", "xml.dom", "xml.dom.minidom"),
    *("xml.dom.pulldom", "xml.etree.ElementTree", "xml.sax", "xml.sax.handler"),
    *(f"email.{name}" for name in ("charset", "contentmanager", "encoders", "errors", "generator", "header")),
    *(f"email.{name}" for name in ("headerregistry", "iterators", "message", "mime", "parser", "policy", "utils")),
)
_UNDOCUMENTED = frozenset(
    "antigravity distutils nturl2path opcode pydoc_data sre_compile sre_constants sre_parse this".split()  # noqa: SIM905
)


def place_of(typed: str, root: object, subject: Any) -> str | None:
    """A path such as library/re.html#re.sub, if it is in the standard library. `root` is the first name's value."""
    if typed in KEYWORDS:
        return f"reference/{KEYWORDS[typed]}.html#{typed}"
    name = _full_name(typed, root, subject)
    top, *attributes = name.split(".")
    if attributes and attributes[-1].startswith("__") and top in _STANDARD_TYPES | {"object", "int", "float"}:
        return f"reference/datamodel.html#object.{attributes[-1]}"
    if top in _CONSTANTS:
        return f"library/constants.html#{top}"
    if top in sys.stdlib_module_names and top not in _UNDOCUMENTED and not top.startswith("_"):
        return f"library/{_page(name)}.html#{'module-' * inspect.ismodule(subject)}{name}"
    if not hasattr(builtins, top) or top.startswith("_"):
        return None
    if isinstance(kind := getattr(builtins, top), type) and issubclass(kind, BaseException):
        return f"library/exceptions.html#{name}"
    if attributes and top in _SECTIONS and name != "list.sort":
        return f"library/stdtypes.html#{_SECTIONS[top]}"
    in_types = top in _STANDARD_TYPES or (attributes and top in ("int", "float"))
    return f"library/stdtypes.html#{name}" if in_types else f"library/functions.html#{top}"


def _full_name(typed: str, root: Any, subject: Any) -> str:
    """As it was typed if that starts at a module or a builtin, since much is defined under a private name."""
    first, *rest = typed.split(".")
    if rest and not inspect.ismodule(root) and not isinstance(root, type):
        root = type(root)  # as in s.upper
    elif root is getattr(builtins, first, object()) and not rest:
        return typed
    if not all(map(str.isidentifier, typed.split("."))):
        root, rest = subject, []
    start = _defined_as(root)
    if rest and start:
        owner = root
        for attribute in rest[:-1]:
            owner = getattr(owner, attribute)
        # An inherited attribute is described with the class that defines it.
        bases = owner.__mro__ if isinstance(owner, type) else ()
        base = next((base for base in bases if rest[-1] in vars(base)), owner)
        if base is not owner and base.__module__ == "builtins" and base is not object:
            return f"{base.__name__}.{rest[-1]}"
        if base is not owner and base.__module__.startswith("pathlib") and base.__name__ in ("Path", "PurePath"):
            return f"pathlib.{base.__name__}.{rest[-1]}"
    return ".".join([start, *rest]).removeprefix("builtins.") if start else ""


def _defined_as(value: Any) -> str:
    """The public name of a module, a class or a function. Empty if it has none."""
    if inspect.ismodule(value):
        return _PUBLIC.get(value.__name__, value.__name__)
    bound_to = getattr(value, "__objclass__", getattr(value, "__self__", None))
    kind = bound_to if isinstance(bound_to, type) else type(bound_to)
    module, name = getattr(value, "__module__", None) or kind.__module__, getattr(value, "__qualname__", "")
    if not (isinstance(module, str) and isinstance(name, str) and name) or module == "__main__":
        return ""
    module = _PUBLIC.get(module) or module.lstrip("_").partition("._")[0]
    for public in module.partition(".")[0], module:
        exported = getattr(sys.modules.get(public), "__dict__", {})
        if exported.get(short := name.rpartition(".")[2]) is value:  # random.choice is a method by its own name
            return f"{public}.{short}".removeprefix("builtins.")
        if name.partition(".")[0] in exported:
            return f"{public}.{name}".removeprefix("builtins.")
    return ""


def _page(name: str) -> str:
    parts = name.split(".")
    prefixes = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    if parts[0] == "asyncio" and parts[1:]:  # its pages follow the submodules that define its names
        prefixes.append(getattr(getattr(load("asyncio"), parts[1], None), "__module__", ""))
    for prefix in prefixes:
        if prefix in _PAGES or prefix in _OWN_PAGES:
            return _PAGES.get(prefix, prefix.lower())
    return parts[0]
