"""`python -m tests.sandbox.host_without WHAT,WHAT COMMAND...` runs a command where the kernel refuses those things.

It refuses them as container runtimes do, with a seccomp filter, so no setting of the machine changes.
"""

import errno
import os
import subprocess
import sys

from evalbot.kernel import privileges, seccomp

RULES = {
    "namespaces": (seccomp.fail(errno.EPERM), "unshare"),  # stock Docker
    "mounts": (seccomp.fail(errno.EACCES), "mount"),  # Ubuntu: a user namespace, and nothing allowed in it
    "landlock": (seccomp.fail(errno.ENOSYS), "landlock_create_ruleset"),
    "seccomp": (seccomp.fail(errno.EINVAL), "seccomp"),
    "listener": (seccomp.ASK_SUPERVISOR, "swapon"),  # the one permitted listener is taken
}

if __name__ == "__main__":
    missing = sys.argv[1].split(",")
    if os.getuid():
        privileges.drop()
    seccomp.Filter(seccomp.ALLOW, [RULES[name] for name in missing]).load()
    sys.exit(subprocess.call(sys.argv[2:]))
