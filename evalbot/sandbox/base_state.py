"""The base state, which has run no user code, and the keeper that holds it."""

from __future__ import annotations

import _signal
import _socket
import os

from evalbot.confine import hosts, processes
from evalbot.protocol import messages
from evalbot.protocol.frames import Outward, ProtocolError
from evalbot.sandbox import launch
from evalbot.sandbox.errors import SandboxBusy, SandboxError
from evalbot.sandbox.process import Ended, Process
from evalbot.sandbox.settings import LONGEST_LOAD_SECONDS
from evalbot.sandbox.state import State
from evalbot.sandbox.timer import Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.descriptors import Socket
    from evalbot.sandbox.settings import Settings

_EXIT_SECONDS = 5


class BaseState(State):
    """Its `process` is the keeper, which lives exactly as long as the base state and shares its socket."""

    spares_wanted = 2  # one to answer the next caller while another is being forked

    def __init__(self, settings: Settings, keeper: tuple[int, Socket] | None = None) -> None:
        pid, socket = keeper or launch.spawn(settings)
        self.is_ready = False
        self.without_namespaces: str | None = None
        self.without_landlock: str | None = None
        try:
            super().__init__(Process(pid, processes.open_pidfd(pid), socket, None), session=pid, base_size=0)
        except OSError as error:
            raise SandboxError(f"no sandbox can be built: {hosts.explain(error)}") from error
        try:
            self.process.send(_start_message(settings))
        except Ended:
            pass  # await_ready will say so

    def await_ready(self) -> None:
        try:
            message = self._first_message()
            if isinstance(message, messages.BadSettings):
                raise ValueError(message.reason)
            if not isinstance(message, messages.Ready):
                raise SandboxError(f"no sandbox can be built: {getattr(message, 'reason', message)}")
        except BaseException:
            self.close()
            raise
        self.without_namespaces, self.without_landlock = message.without_namespaces, message.without_landlock
        self.base_size, self.is_ready = message.size, True

    def _first_message(self) -> Outward:
        try:
            return self.process.receive(Timer(LONGEST_LOAD_SECONDS), 1 << 20, lambda output: None)
        except (Ended, ProtocolError):
            raise SandboxError("the sandbox's interpreter ended while it was starting") from None
        except TimeoutError:
            raise SandboxError(f"the prelude and modules took over {LONGEST_LOAD_SECONDS} s to load") from None

    def take(self, *, keepable: bool = False) -> Process:
        return self.fork(messages.KEEPABLE) if keepable else super().take()  # the spares can never fork

    def fork(self, order: int) -> Process:
        return self._fork(order)

    def _timer(self) -> Timer:
        return Timer(LONGEST_LOAD_SECONDS)

    def _wake(self) -> None:
        for pid in processes.members(self.session, group=self.session):
            processes.signal_member(pid, self.session, _signal.SIGCONT)

    def _too_slow(self) -> SandboxError:
        """It has run no user code, so while it lives it will answer. Rebuilding it would lose every session."""
        return SandboxBusy("the host is too busy to start a process")

    def close(self) -> None:
        """End every process of the sandbox, and wait until they are gone."""
        self.closed = True
        self.spares.clear()
        self.process.socket.shutdown(_socket.SHUT_RDWR)
        self.process.thaw()
        try:
            finished = processes.has_ended(self.process.pidfd, _EXIT_SECONDS)
            # Until the keeper is reaped, its id cannot pass to another session.
            end = os.waitid(processes.P_PIDFD, self.process.pidfd, os.WEXITED | os.WNOWAIT | os.WNOHANG)
            if not (finished and end and end.si_code == os.CLD_EXITED):
                self.process.kill()
                processes.kill_members(self.session)
            os.waitid(processes.P_PIDFD, self.process.pidfd, os.WEXITED)
        except ChildProcessError:
            pass  # closed before, or the application reaps all its children itself


def _start_message(settings: Settings) -> messages.Start:
    shared = {name: getattr(settings, name) for name in messages.Start.fields if hasattr(settings, name)}
    python = settings.interpreter()
    for field in "preload", "star_imports":
        shared[field] = [name for name in shared[field] if not python.lacks(name)]
    shared.update(modules=python.modules, required_modules=python.required_modules)
    # The CPU limit is only a backstop, for when the supervisor itself is stopped: the watchdog strikes first.
    cpu_limit = int(max(settings.time_limit, LONGEST_LOAD_SECONDS)) + 3
    return messages.Start(**shared, host_functions=list(settings.host), cpu_limit=cpu_limit)
