"""Landlock: confine this process's use of files, with no privilege and no namespace."""

import ctypes
import os

from evalbot.kernel import libc

# These calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_FILE_RIGHTS_BY_VERSION = (0, 13, 14, 15, 15, 16)


def version() -> int:
    """The kernel's Landlock version, or 0 where it is missing or turned off."""
    try:
        return libc.syscall("landlock_create_ruleset", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def allow_only_reading(paths: list[str]) -> None:
    """Refuse every use of files that this kernel can refuse, but for reading beneath `paths`."""
    rights = _FILE_RIGHTS_BY_VERSION[min(version(), len(_FILE_RIGHTS_BY_VERSION) - 1)]
    handled = ctypes.c_uint64((1 << rights) - 1)
    ruleset = libc.syscall("landlock_create_ruleset", _CREATE_RULESET, ctypes.byref(handled), 8, 0)
    for path in paths:
        place = os.open(path, os.O_PATH)
        # The kernel reads a packed u64 and s32; a second u64 holds the same bytes on a little-endian machine.
        rule = (ctypes.c_uint64 * 2)(_READ_FILE | _READ_DIR if os.path.isdir(path) else _READ_FILE, place)
        libc.syscall("landlock_add_rule", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(place)
    libc.syscall("landlock_restrict_self", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
