"""A sandbox's settings, checked."""

from __future__ import annotations

import os

from evalbot.sandbox.interpreters import Interpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    from evalbot.sandbox.literals import Policy

POLICIES = ("restricted", "strict", "kernel-only")
LONGEST_LOAD_SECONDS = 60  # the most that a request may be given, unless the time limit itself is longer
_FEW_MODULES = 4  # so many are preloaded by default; each one slows the start, and every fork


class Settings:
    """The arguments of Sandbox. docs/embedding.md explains each."""

    def __init__(
        self,
        *,
        time_limit: float = 5,
        memory_limit_mb: float = 256,
        output_limit: int = 65536,
        source_limit: int = 65536,
        scratch_mb: float = 64,
        max_threads: int = 32,
        timezone: str = "UTC",
        policy: Policy = "restricted",
        python: str | os.PathLike[str] | None = None,
        pythons: Mapping[str, str | os.PathLike[str]] | None = None,
        modules: Iterable[str] = (),
        preload: Iterable[str] | None = None,
        auto_import: bool = True,
        star_imports: Iterable[str] = (),
        prelude: str = "",
        host: Mapping[str, Callable[..., Any]] | None = None,
        max_host_calls: int = 1000,
        max_running: int = 16,
        max_states: int = 512,
        state_memory_mb: float = 2048,
        warm: bool = True,
    ) -> None:
        if policy not in POLICIES:
            raise ValueError(f"policy must be one of {', '.join(POLICIES)}, not {policy!r}")
        if not isinstance(prelude, str):
            raise ValueError("prelude must be a string of code")
        self.time_limit = within("time_limit", time_limit, 86_400)
        self.memory_limit_mb = within("memory_limit_mb", memory_limit_mb, 2**24)
        self.output_limit = int(within("output_limit", output_limit, 2**27))
        self.source_limit = int(within("source_limit", source_limit, 2**24))
        self.scratch_mb = within("scratch_mb", scratch_mb, 2**20, or_zero=True) * (policy != "strict")
        self.max_threads = int(within("max_threads", max_threads, 4096, or_zero=True)) * (policy != "strict")
        self.timezone = timezone
        self.policy = policy
        self.python = None if python is None else _program("python", python)
        self.pythons = _pythons({} if pythons is None else pythons)
        self._interpreter: Interpreter | None = None
        self._may_lack_modules = False
        self.modules = _module_names("modules", modules)
        few = self.modules if len(self.modules) <= _FEW_MODULES else []
        self.preload = few if preload is None else _module_names("preload", preload)
        self.auto_import = bool(auto_import)
        self.star_imports = _module_names("star_imports", star_imports)
        self.prelude = prelude
        self.host = dict(host or {})
        self.max_host_calls = int(within("max_host_calls", max_host_calls, 2**31))
        self.max_running = within("max_running", max_running, 4096)
        self.max_states = within("max_states", max_states, 2**16)
        self.state_memory_mb = within("state_memory_mb", state_memory_mb, 2**24)
        self.warm = bool(warm)
        for name in self.preload:
            if name.partition(".")[0] not in [module.partition(".")[0] for module in self.modules]:
                raise ValueError(f"preload: {name} is not among the modules")
        for name, function in self.host.items():
            if not (isinstance(name, str) and name.isidentifier() and callable(function)):
                raise ValueError(f"host must map Python names to functions, and {name!r} does not")

    @property
    def memory_limit(self) -> int:
        return int(self.memory_limit_mb * 2**20)

    @property
    def scratch_limit(self) -> int:
        return int(self.scratch_mb * 2**20)

    def interpreter(self) -> Interpreter:
        """Raises ValueError if `python` is unusable, or no Python has one of `modules`."""
        if self._interpreter is None:
            found = Interpreter(self.python, self.modules)
            if not self._may_lack_modules:
                self._find_elsewhere({*self.modules} - {*found.modules})
            self._interpreter = found
        return self._interpreter

    def _find_elsewhere(self, missing: set[str]) -> None:
        for name in self.pythons:
            if missing:
                missing -= {*self.under(name).interpreter().modules}
        if missing:
            name, where = min(missing), "any of the Pythons" if self.pythons else self.python or "this Python"
            in_extra = name.partition(".")[0] in ("numpy", "sympy", "matplotlib") and not self.python
            hint = "evalbot's `science` extra has it" if in_extra else "name it as it is imported: PIL for Pillow"
            raise ValueError(f"modules: {name} is not installed in {where} ({hint})")

    def under(self, name: str) -> Settings:
        """The same, for one of `pythons`."""
        other = object.__new__(Settings)
        vars(other).update(vars(self), python=self.pythons[name], _interpreter=None, _may_lack_modules=True)
        return other

    def check_pythons(self) -> None:
        """Raises ValueError unless `python` and each of `pythons` is usable."""
        for settings in self, *map(self.under, self.pythons):
            settings.interpreter()

    @property
    def longest_time_limit(self) -> float:
        """For one line of a session."""
        return max(self.time_limit, LONGEST_LOAD_SECONDS)

    @property
    def cpu_limit(self) -> int:
        """Only a backstop, for when the supervisor itself is stopped: the watchdog strikes first."""
        return int(self.longest_time_limit) + 3

    def source_error(self, source: str | bytes) -> str | None:
        """Why this code is too long, if it is."""
        head = source[: self.source_limit + 1]
        size = len(head.encode(errors="surrogatepass") if isinstance(head, str) else head)
        return f"source limit exceeded ({self.source_limit:,} bytes)" if size > self.source_limit else None

    def refuse_async_host(self) -> None:
        for name, function in self.host.items():
            import inspect

            if inspect.iscoroutinefunction(function):
                raise ValueError(f"the host function {name} is async, which needs AsyncSandbox")


def within(name: str, value: float, most: float, *, or_zero: bool = False) -> float:
    if type(value) not in (int, float) or not (0 < value <= most or (or_zero and value == 0)):
        raise ValueError(
            f"{name} must be a number {'at least' if or_zero else 'above'} 0 and at most {most}, not {value!r}"
        )
    return value


def _program(setting: str, path: str | os.PathLike[str]) -> str:
    """A name without a slash is left for PATH to find."""
    if not (isinstance(path, str | os.PathLike) and (text := os.fsdecode(path))) or "\0" in text:
        raise ValueError(f"{setting} must be the path of an interpreter, not {path!r}")
    return os.path.abspath(os.path.expanduser(text)) if "/" in text else text


def _pythons(pythons: Mapping[str, str | os.PathLike[str]]) -> dict[str, str]:
    if not hasattr(pythons, "items"):
        raise ValueError("pythons must map names to paths, such as {'3.14': '/usr/bin/python3.14'}")
    for name in pythons:
        if not (isinstance(name, str) and name.translate(dict.fromkeys(b"._-+")).isalnum()) or name == "default":
            raise ValueError(f"pythons: a name is letters, digits and ._-+, and is not 'default'; {name!r} will not do")
    return {name: _program(f"pythons: {name}", path) for name, path in pythons.items()}


def _module_names(setting: str, names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise ValueError(f"{setting} must be a list of names, such as [{names!r}]")
    names = list(names)
    for name in names:
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise ValueError(f"{setting}: {name!r} is not a module's name")
    return names
