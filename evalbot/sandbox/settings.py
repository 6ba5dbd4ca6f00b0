"""A sandbox's settings, checked."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

POLICIES = ("restricted", "strict", "kernel-only")
LONGEST_LOAD_SECONDS = 60  # the most that a request may be given, unless the time limit itself is longer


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
        policy: str = "restricted",
        modules: Iterable[str] = (),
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
        self.time_limit = _within("time_limit", time_limit, 86_400)
        self.memory_limit_mb = _within("memory_limit_mb", memory_limit_mb, 2**24)
        self.output_limit = int(_within("output_limit", output_limit, 2**27))
        self.source_limit = int(_within("source_limit", source_limit, 2**24))
        self.scratch_mb = _within("scratch_mb", scratch_mb, 2**20, or_zero=True) * (policy != "strict")
        self.max_threads = int(_within("max_threads", max_threads, 4096, or_zero=True)) * (policy != "strict")
        self.timezone = timezone
        self.policy = policy
        self.modules = _module_names("modules", modules)
        self.auto_import = bool(auto_import)
        self.star_imports = _module_names("star_imports", star_imports)
        self.prelude = prelude
        self.host = dict(host or {})
        self.max_host_calls = int(_within("max_host_calls", max_host_calls, 2**31))
        self.max_running = _within("max_running", max_running, 4096)
        self.max_states = _within("max_states", max_states, 2**16)
        self.state_memory_mb = _within("state_memory_mb", state_memory_mb, 2**24)
        self.warm = bool(warm)
        for name, function in self.host.items():
            if not (isinstance(name, str) and name.isidentifier() and callable(function)):
                raise ValueError(f"host must map Python names to functions, and {name!r} does not")

    @property
    def memory_limit(self) -> int:
        return int(self.memory_limit_mb * 2**20)

    @property
    def scratch_limit(self) -> int:
        return int(self.scratch_mb * 2**20)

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


def _within(name: str, value: float, most: int, *, or_zero: bool = False) -> float:
    if type(value) not in (int, float) or not (0 < value <= most or (or_zero and value == 0)):
        raise ValueError(
            f"{name} must be a number {'at least' if or_zero else 'above'} 0 and at most {most}, not {value!r}"
        )
    return value


def _module_names(setting: str, names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise ValueError(f"{setting} must be a list of names, such as [{names!r}]")
    names = list(names)
    for name in names:
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise ValueError(f"{setting}: {name!r} is not a module's name")
    return names
