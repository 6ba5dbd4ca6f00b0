"""Sets up what user code starts with: builtins, the policy, modules, host functions and the prelude."""

from __future__ import annotations

import _sitebuiltins
import builtins
import io
import os
import sys

from evalbot.guest import adapters, evaluation, replies
from evalbot.guest.interpreter import PRELUDE_MODULE, Interpreter
from evalbot.guest.whitelist import load
from evalbot.protocol.messages import HostError, Snippet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.protocol.frames import Link
    from evalbot.protocol.messages import Start

_PRELUDE = "<prelude>"
_OUR_FRAMES = 20  # beneath the user's code, which is owed Python's usual depth
_BUILTIN_NAMES = frozenset({*vars(builtins), "help", "exit", "quit"})
_ZONE_FOLDERS = ("/usr/share/zoneinfo", f"{sys.base_prefix}/share/zoneinfo")
_POSIX_ZONE = r"([A-Za-z]{3,}|<[-+\w]+>)[-+]?\d[-+\w<>:,./]*"  # as in JST-9 and CET-1CEST,M3.5.0,M10.5.0/3


class _Pipe(io.FileIO):
    """In the base state its descriptor is still /dev/null, which can seek."""

    def seekable(self) -> bool:
        return False


def make_interpreter(settings: Start, link: Link) -> Interpreter:
    """Raises ValueError if a module, the time zone or the prelude cannot be loaded."""
    evaluation.print_to(_Pipe(1, "w", closefd=False), _Pipe(2, "w", closefd=False))
    evaluation.read_from("")
    sys.set_int_max_str_digits(0)  # the time limit does that limit's job
    _leave_our_frames_uncounted()
    _set_timezone(settings.timezone)

    interpreter = Interpreter(settings, link)
    adapters.install()
    HostError.__module__ = "builtins"
    interpreter.builtins["HostError"] = HostError
    if settings.policy != "strict":
        _add_site_builtins()
    if settings.modules:
        _load_modules(settings)
    for name in settings.star_imports:
        if settings.policy != "kernel-only" and not interpreter.whitelist.allows(name):
            raise ValueError(f"module '{name}' is not on the whitelist")
        _import_star(interpreter, name)
    if settings.host_functions:
        interpreter.namespace.update(load("evalbot.guest.host_functions").make_all(link, settings.host_functions))
    if settings.policy == "restricted":
        interpreter.whitelist.enforce()
    if settings.scratch_limit:
        adapters.import_from_working_folder()
    if settings.prelude:
        _run_prelude(interpreter, settings.prelude)
    return interpreter


def _leave_our_frames_uncounted() -> None:
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit

    def getrecursionlimit() -> int:
        return get_limit() - _OUR_FRAMES

    def setrecursionlimit(limit: int, /) -> None:
        set_limit(limit + _OUR_FRAMES if isinstance(limit, int) and 0 < limit < 2**30 else limit)

    setrecursionlimit(get_limit())
    for ours, real in (getrecursionlimit, get_limit), (setrecursionlimit, set_limit):
        ours.__doc__, ours.__qualname__, ours.__module__ = real.__doc__, real.__name__, "sys"
        setattr(sys, real.__name__, ours)


def _set_timezone(zone: object) -> None:
    if zone == "UTC":  # as the process was started
        return
    if not isinstance(zone, str) or not (setting := _zone_setting(zone)):
        raise ValueError(f"timezone: {zone!r} is not a time zone that this host knows, such as 'Europe/Paris'")
    os.environ["TZ"] = setting
    load("time").tzset()


def _zone_setting(zone: str) -> str | None:
    """The C library takes anything that it cannot read for UTC."""
    for folder in _ZONE_FOLDERS:
        if ".." not in zone and os.path.isfile(path := f"{folder}/{zone}"):
            with open(path, "rb") as file:
                if file.read(4) == b"TZif":
                    return zone if folder == _ZONE_FOLDERS[0] else path
    return zone if load("re").fullmatch(_POSIX_ZONE, zone) else None


def _add_site_builtins() -> None:
    """What the `site` module would add. The guest starts without it."""
    vars(builtins).update(
        help=_sitebuiltins._Helper(),
        exit=_sitebuiltins.Quitter("exit", "Ctrl-D (i.e. EOF)"),
        quit=_sitebuiltins.Quitter("quit", "Ctrl-D (i.e. EOF)"),
        copyright=_sitebuiltins._Printer("copyright", sys.copyright),
        credits=_sitebuiltins._Printer("credits", "See https://www.python.org for those who made Python."),
        license=_sitebuiltins._Printer("license", "See https://www.python.org/psf/license/"),
    )


def _load_modules(settings: Start) -> None:
    from evalbot.guest import science

    available = {name.partition(".")[0] for name in (*settings.modules, *settings.required_modules)}
    science.prepare(available)
    for name in settings.preload:
        _require("matplotlib.pyplot" if name == "matplotlib" else name)
    science.map_libraries(available)


def _require(name: str) -> object:
    try:
        return load(name)
    except Exception as error:
        raise ValueError(f"module '{name}' cannot be imported: {type(error).__name__}: {error}") from None


def _import_star(interpreter: Interpreter, name: str) -> None:
    module = _require(name)
    top = name.partition(".")[0]
    for member in getattr(module, "__all__", None) or dir(module):
        # A name that is also its module's, such as datetime, stays the module.
        if not member.startswith("_") and member != top and member not in _BUILTIN_NAMES and hasattr(module, member):
            interpreter.builtins[member] = getattr(module, member)
    interpreter.builtins[top] = load(top)


def _run_prelude(interpreter: Interpreter, source: str) -> None:
    """It has globals of its own, as a module has, and user code starts with a copy of its names."""
    own = vars(sys.modules.setdefault(PRELUDE_MODULE, type(sys)(PRELUDE_MODULE)))
    own.update(interpreter.namespace, __name__=PRELUDE_MODULE)
    if "__annotations__" in own:
        own["__annotations__"] = {}
    try:
        interpreter.execute(interpreter.compile(interpreter.read(Snippet(source)), _PRELUDE), own)
    except BaseException as error:
        done = replies.failure(interpreter, error)
        raise ValueError(f"the prelude failed: {str(done.traceback or done.error).rstrip()}") from None
    interpreter.namespace.update({name: value for name, value in own.items() if not name.endswith("__")})
    del interpreter.sources[_PRELUDE]  # it is the application's code, not the user's
