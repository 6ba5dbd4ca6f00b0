"""`python -m tests.confine.host_without WHAT,WHAT COMMAND...` runs a command where the kernel refuses those things.

It refuses them as container runtimes do, with a seccomp filter, so no setting of the machine changes. WHAT is a key of
RULES, or the name of a system call.
"""

import errno
import os
import select
import subprocess
import sys
import threading

from evalbot.confine import privileges, seccomp

RULES = {
    "namespaces": [(seccomp.fail(errno.EPERM), "unshare")],  # stock Docker
    "mounts": [(seccomp.fail(errno.EACCES), "mount")],  # a user namespace, and nothing allowed in it
    "landlock": [(seccomp.fail(errno.ENOSYS), "landlock_create_ruleset")],
    "landlock-turned-on": [(seccomp.fail(errno.EOPNOTSUPP), "landlock_create_ruleset")],
    "landlock-enforced": [(seccomp.fail(0), "landlock_restrict_self")],  # it reports success, and does nothing
    "seccomp": [(seccomp.fail(errno.EINVAL), "seccomp")],
    "seccomp-enforced": [(seccomp.fail(0), "seccomp", seccomp.equals(0, 1), seccomp.equals(1, 0))],
    "memory-limit": [(seccomp.fail(0), "prlimit64", seccomp.equals(1, 9), seccomp.not_null(2))],
    "listener": [(seccomp.ASK_SUPERVISOR, "swapon")],  # the one permitted listener is taken
    # Ubuntu's AppArmor, to a process in a new user namespace: no mounts, and no opening through a folder's descriptor.
    "apparmor": [
        (seccomp.ASK_SUPERVISOR, "mount"),
        (seccomp.ASK_SUPERVISOR, "openat", seccomp.masked(0, 1 << 31, 0)),
    ],
}


def refuse_in_other_user_namespaces(listener):
    ours = os.readlink("/proc/self/ns/user")

    def is_in_ours(pid):
        try:
            return os.readlink(f"/proc/{pid}/ns/user") == ours
        except OSError:
            return False

    while select.select([listener], [], []):
        if call := seccomp.next_call(listener):
            call.allow() if is_in_ours(call.thread) else call.fail(errno.EACCES)


if __name__ == "__main__":
    missing = sys.argv[1].split(",")
    if os.getuid():
        privileges.drop()
    rules = [rule for name in missing for rule in RULES.get(name, [(seccomp.fail(errno.EACCES), name)])]
    listener = seccomp.Filter(seccomp.ALLOW, rules).load()
    if "apparmor" in missing:
        threading.Thread(target=refuse_in_other_user_namespaces, args=[listener], daemon=True).start()
    sys.exit(subprocess.call(sys.argv[2:]))
