"""The last steps before the program: give everything up, then start it."""

from __future__ import annotations

import _signal
import ctypes
import errno
import os
import resource

from evalbot.jail.outcome import CANNOT_RUN, NOT_FOUND, Outcome
from evalbot.jail.settings import UNLIMITED
from evalbot.jail.signals import ENDING
from evalbot.kernel import command_rules, landlock, libc, privileges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.jail.settings import Settings
    from evalbot.kernel.seccomp import Filter


def start(settings: Settings, filters: list[Filter], answer: int) -> Outcome:
    """Returns only if the program cannot be started. Any other failure raises, so nothing runs half confined."""
    privileges.volunteer_for_oom_killer()
    privileges.become(privileges.NOBODY, privileges.NOBODY)
    privileges.drop()
    if landlock.can_scope_sockets():
        landlock.allow_only_own_sockets()
    libc.close_range(3, answer - 1)
    libc.close_range(answer + 1)
    _reset_signals()
    _set_limits(settings)
    for rules in filters:
        rules.load()
    return _execute(settings)


def compile_filters() -> list[Filter]:
    return command_rules.filters(local_sockets=landlock.can_scope_sockets())


def _reset_signals() -> None:
    """A program would inherit the signals that Python or the caller ignores, and those that the front has blocked."""
    for number in _signal.SIGPIPE, _signal.SIGXFSZ, *ENDING:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, [])


def _set_limits(settings: Settings) -> None:
    for which, value in {
        resource.RLIMIT_NPROC: settings.processes,  # counted by uid, and no other run has this one
        resource.RLIMIT_CORE: settings.core_size,
        resource.RLIMIT_FSIZE: settings.file_size,
        resource.RLIMIT_RSS: settings.memory,  # only for `ulimit -m` to show: the meter enforces it
        resource.RLIMIT_NOFILE: settings.open_files,
        resource.RLIMIT_STACK: settings.stack_size,
    }.items():
        _, hard = resource.getrlimit(which)
        if value == UNLIMITED:
            resource.setrlimit(which, (hard, hard))
        else:
            privileges.limit(which, value)
    if settings.cpu_time != UNLIMITED:
        _back_up_cpu_limit(settings.cpu_time)


def _back_up_cpu_limit(seconds: int) -> None:
    """The meter enforces it. The kernel counts in ticks, and on a busy host it would stop a program well short."""
    privileges.limit(resource.RLIMIT_CPU, 2 * seconds + 1)
    _, hard = resource.getrlimit(resource.RLIMIT_CPU)
    resource.setrlimit(resource.RLIMIT_CPU, (min(seconds, hard), hard))  # for `ulimit -t` to show
    _signal.signal(_signal.SIGXCPU, _signal.SIG_IGN)


def _execute(settings: Settings) -> Outcome:
    """By libc, as os.execvpe imports a module, and the interpreter's library may be out of reach by now."""
    os.putenv("PATH", settings.environment["PATH"])
    name = settings.command[0]
    variables = [f"{key}={value}" for key, value in settings.environment.items()]
    try:
        libc.call("execvpe", os.fsencode(name), _strings(settings.command), _strings(variables))
    except OSError as error:
        number = error.errno or 0
    reason = f"cannot run {name!r}: {os.strerror(number)}"
    if number == errno.ENOENT and "/" not in name:
        reason += f" (PATH is {settings.environment['PATH']!r}; --env PATH passes yours)"
    elif number == errno.ENOENT and os.path.exists(name):
        reason += " (the interpreter that it names is missing, or its first line has a Windows line ending)"
    elif number in (errno.ENOENT, errno.EACCES):
        reason += " (the command can use only public files and those given with --chown)"
    return Outcome("not_started", NOT_FOUND if number == errno.ENOENT else CANNOT_RUN, reason)


def _strings(words: list[str]) -> object:
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
