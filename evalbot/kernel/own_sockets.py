"""Keep a process from the local sockets that were made outside its own family, with Landlock."""

import ctypes
import os

from evalbot.kernel import landlock, libc

_FIRST_VERSION = 9
_REFER, _RESOLVE_UNIX = 1 << 13, 1 << 16
_SCOPE_ABSTRACT_SOCKETS = 1


def can_scope() -> bool:
    return landlock.version() >= _FIRST_VERSION


def allow_only() -> None:
    """By path or abstract. Any ruleset stops files moving between folders, so that is granted again."""
    handled = (ctypes.c_uint64 * 3)(_REFER | _RESOLVE_UNIX, 0, _SCOPE_ABSTRACT_SOCKETS)
    ruleset = libc.syscall("landlock_create_ruleset", landlock._CREATE_RULESET, handled, 24, 0)
    root = os.open("/", os.O_PATH)
    libc.syscall("landlock_add_rule", landlock._ADD_RULE, ruleset, 1, (ctypes.c_uint64 * 2)(_REFER, root), 0)
    libc.syscall("landlock_restrict_self", landlock._RESTRICT_SELF, ruleset, 0)
    os.close(root)
    os.close(ruleset)
