"""`evalbot jail`: its flags."""

from __future__ import annotations

import os

from evalbot.cli.flags import Command, Flag
from evalbot.runner import launcher
from evalbot.runner.run import FAULT, UNLIMITED, Options

_HOME_DIRECTORIES = "/home", "/import", "/export", "/web"
_CLEAN_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",  # or what a program printed would be lost when a limit kills it
}
_LONGEST_CPU_TIME = 10**9  # the kernel counts it in nanoseconds, in 64 bits


def _limit(key: str, flag: str, what: str, value: str, *, unit: int = 1, least: int = 1, most: int = UNLIMITED) -> Flag:
    """A flag in the manner of bash's ulimit."""

    def convert(text: str) -> int:
        if text == "unlimited":
            return UNLIMITED
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"expected a whole number from {least} up, or 'unlimited'")
        return int(text) * unit if int(text) * unit <= most else UNLIMITED

    default = getattr(Options, key)
    return Flag(key, flag, f"{what} (default {default:,}{' bytes' if unit > 1 else ''})", value=value, convert=convert)


def _seconds(text: str) -> float:
    try:
        if (seconds := float("inf" if text == "unlimited" else text)) > 0:
            return seconds
    except ValueError:
        pass
    raise ValueError("expected a number of seconds above 0, or 'unlimited'")


def _path(text: str) -> str:
    if not text:
        raise ValueError("expected a path")
    return text


def _path_to_hide(text: str) -> str:
    """A misspelt path is refused, since what was meant would stay in sight."""
    try:
        path = os.path.realpath(_path(text), strict=True)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if path in ("/", "/proc"):
        raise ValueError("no program can run without it")
    return path


def _path_to_read(text: str) -> str:
    path = os.path.realpath(_path(text))
    if path == "/":
        raise ValueError("name a part of it, or use --public-files")
    if path == "/dev" or f"{path}/".startswith("/proc/"):
        raise ValueError("a run has its own")
    return text


def _variable(text: str) -> tuple[str, str | None]:
    name, has_value, value = text.partition("=")
    if not name:
        raise ValueError("expected NAME or NAME=VALUE")
    return name, value if has_value else os.environ.get(name)


def _command() -> Command:
    return Command(
        "evalbot jail [FLAGS] COMMAND...",
        "Run a program under an id of its own, with limits and without the network. It sees only the system's folders,"
        " its command, its working directory and what --read and --chown give it. The exit status is the program's,"
        " 128 + N for a signal, or 125 for a fault of the jail itself.",
        [
            Flag("trees", "--chown", "hand over a tree for the run", value="PATH", convert=_path, repeat=True),
            Flag("readable", "--read", "show a tree, read-only", value="PATH", convert=_path_to_read, repeat=True),
            Flag("public_files", "--public-files", "show all of the host's public files, read-only"),
            Flag("network", "--allow-network-access", "share the host's network"),
            Flag("homes", "--hide-home-directories --hide_home_directories", f"hide {', '.join(_HOME_DIRECTORIES)}"),
            Flag("hidden", "--hide", "hide a folder or a file", value="PATH", convert=_path_to_hide, repeat=True),
            Flag("variables", "--env", "pass or set a variable", value="NAME[=VALUE]", convert=_variable, repeat=True),
            _limit("processes", "-u", "processes and threads of the run", "N"),
            _limit("memory", "-m", "resident memory of the run", "KIB", unit=1024),
            _limit("cpu_time", "-t", "CPU time of the run", "SECONDS", most=_LONGEST_CPU_TIME),
            _limit("disk", "--disk", "all that the run writes", "KIB", unit=1024, least=0),
            _limit("file_size", "-f", "size of each file written", "KIB", unit=1024, least=0),
            _limit("core_size", "-c", "size of a core dump", "KIB", unit=1024, least=0),
            _limit("stack_size", "-s", "stack of each process", "KIB", unit=1024),
            _limit("open_files", "-n", "open files of each process", "N"),
            Flag(
                "wall_time",
                "--wall-time",
                f"time by the clock (default {Options.wall_time:g}, or twice -t if that is more)",
                value="SECONDS",
                convert=_seconds,
            ),
            Flag("report", "--report", "write how the run ended, as JSON", value="FILE", convert=_path),
        ],
        wrong_usage_status=FAULT,
    )


def main(arguments: list[str]) -> int:
    command = _command()
    flags, words = command.parse(arguments)
    if not words:
        command.refuse("no command was given")
    variables = {**_CLEAN_ENVIRONMENT, "TERM": os.environ.get("TERM") if os.isatty(1) else None}
    variables |= {name: value for name, value in flags.pop("variables") if value is not None}
    homes = [os.path.realpath(path) for path in _HOME_DIRECTORIES] if flags.pop("homes") else []
    environment = {name: value for name, value in variables.items() if value is not None}
    options = Options(words, environment, flags.pop("trees"), flags.pop("readable"), flags.pop("hidden") + homes)
    options.wall_time = max(options.wall_time, 2 * (flags["cpu_time"] or 0))
    vars(options).update({key: value for key, value in flags.items() if value is not None})
    return launcher.run(options)
