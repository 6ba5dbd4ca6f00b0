"""Landlock: confine this process's use of files, with no privilege and no namespace."""

import ctypes
import os

from evalbot.confine import hosts, libc

# These calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_READ_FILE, _READ_DIR, _REMOVE_DIR = 1 << 2, 1 << 3, 1 << 4
_REFER, _RESOLVE_UNIX = 1 << 13, 1 << 16
_READ_AND_WRITE = 0b111_0001_1011_1110  # not executing, nor making devices, sockets or FIFOs
_OF_FILES = 0b100_0000_0000_0110  # reading, writing and truncating
_ABSTRACT_SOCKETS = 1
_FILE_RIGHTS_BY_VERSION = (0, 13, 14, 15, 15, 16)


def version() -> int:
    """The kernel's Landlock version, or 0 where it is missing or turned off."""
    try:
        return _ask_version()
    except OSError:
        return 0


def problem() -> str | None:
    """Why there is no Landlock here, and the remedy."""
    try:
        _ask_version()
    except OSError as error:
        return hosts.without_landlock(error.errno)
    return None


def _ask_version() -> int:
    return libc.syscall("landlock_create_ruleset", _CREATE_RULESET, None, 0, _ASK_VERSION)


def allow_only(reading: list[str], writing: list[str], removing_folders: tuple[str, ...] = ()) -> None:
    """Refuse every use of files that this kernel can refuse, but for these beneath each path.

    Writing is of files, folders and symbolic links. Nothing may be executed.
    """
    known = (1 << _FILE_RIGHTS_BY_VERSION[min(version(), len(_FILE_RIGHTS_BY_VERSION) - 1)]) - 1
    grants = dict.fromkeys(reading, _READ_FILE | _READ_DIR) | dict.fromkeys(writing, _READ_AND_WRITE & known)
    for path in removing_folders:
        grants[path] = grants.get(path, 0) | _REMOVE_DIR
    _restrict(known, {path: rights if os.path.isdir(path) else rights & _OF_FILES for path, rights in grants.items()})


def can_allow_moving() -> bool:
    """Before Linux 5.19, a process under Landlock cannot move a file from one folder to another."""
    return version() >= 2


def can_scope_sockets() -> bool:
    return version() >= 9


def allow_only_own_sockets() -> None:
    """Refuse local sockets, by path or abstract, that this process and its descendants did not make."""
    # Any rule set forbids moving files between folders unless it grants that.
    _restrict(_REFER | _RESOLVE_UNIX, {"/": _REFER}, _ABSTRACT_SOCKETS)


def _restrict(handled: int, grants: dict[str, int], scoped: int = 0) -> None:
    attributes = (ctypes.c_uint64 * 3)(handled, 0, scoped)  # an older kernel accepts fields that it lacks, if zero
    ruleset = libc.syscall("landlock_create_ruleset", _CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0)
    for path, rights in grants.items():
        place = os.open(path, os.O_PATH)
        # The kernel reads a packed u64 and s32; a second u64 holds the same bytes on a little-endian machine.
        libc.syscall("landlock_add_rule", _ADD_RULE, ruleset, _PATH_BENEATH, (ctypes.c_uint64 * 2)(rights, place), 0)
        os.close(place)
    libc.syscall("landlock_restrict_self", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
