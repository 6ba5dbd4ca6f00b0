"""Do a piece of work in a fork, and hear how it went."""

from __future__ import annotations

import marshal
import os

from evalbot.jail.errors import Fault, explain
from evalbot.jail.outcome import FAULT, Outcome
from evalbot.kernel import namespaces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

KILLED = "the run's {} process was killed. If a tree was not handed back, `evalbot jail --chown PATH true` does it"
_NO_NAMESPACES = (
    "this host refuses the namespaces that the jail needs ({}). Allow user namespaces: see user.max_user_namespaces"
    " and, on Ubuntu, kernel.apparmor_restrict_unprivileged_userns; a container must be privileged"
)


def unshare(kinds: int) -> None:
    try:
        namespaces.unshare(kinds)
    except OSError as error:
        raise Fault(_NO_NAMESPACES.format(error.strerror)) from None


class Child:
    """Calls work(descriptor that the answer needs) in a fork.

    With `map_ids`, the fork enters a new user namespace first, and waits until map_ids(its pid) has run here.
    """

    def __init__(self, work: Callable[[int], Outcome], map_ids: Callable[[int], None] | None = None) -> None:
        self._answers, answer = os.pipe()
        entered_read, entered = os.pipe()
        mapped_read, mapped = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(mapped)
                try:
                    if map_ids:
                        unshare(namespaces.USER)
                        os.write(entered, b".")
                        if not os.read(mapped_read, 1):
                            os._exit(FAULT)
                    outcome = work(answer)
                except Exception as error:
                    outcome = Outcome("fault", FAULT, explain(error))
                os.write(answer, marshal.dumps(vars(outcome)))
            finally:
                os._exit(0)
        for descriptor in answer, entered, mapped_read:
            os.close(descriptor)
        try:
            if map_ids and os.read(entered_read, 1):
                map_ids(self.pid)
                os.write(mapped, b".")
        finally:
            os.close(entered_read)
            os.close(mapped)

    def answer(self) -> Outcome | None:
        """Wait until the child has ended or started a program. Only the jail's own code can write to this pipe."""
        with open(self._answers, "rb") as pipe:
            data = pipe.read()
        return Outcome(**marshal.loads(data)) if data else None

    def finish(self, name: str) -> Outcome:
        outcome = self.answer()
        os.waitpid(self.pid, 0)
        return outcome or Outcome("fault", FAULT, KILLED.format(name))
