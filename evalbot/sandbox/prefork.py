"""Work that no caller should wait for: forking ahead, and dropping idle states."""

import threading
import time
import weakref
from queue import Empty, SimpleQueue

from evalbot.sandbox.errors import SandboxError
from evalbot.sandbox.process import Ended, Process
from evalbot.sandbox.room import Room, Turns
from evalbot.sandbox.state import State

IDLE_SECONDS = 30 * 60
_COURTESY_SECONDS = 0.002  # for the caller to deliver its answer, before a fork competes for the processor
_WORKERS = 3  # a hostile state can hold one up for seconds

_Queue = SimpleQueue[tuple[State, Process | None] | None]


class Chores:
    def __init__(self, room: Room, turns: Turns) -> None:
        self._wanting: _Queue = SimpleQueue()
        # The threads do not refer to this object, so a sandbox that is dropped unclosed still goes away.
        self.close = weakref.finalize(self, self._wanting.put, None)
        for _ in range(_WORKERS):
            threading.Thread(
                target=_work, args=(self._wanting, room, turns), name="evalbot-chores", daemon=True
            ).start()

    def top_up(self, state: State, killed: Process | None) -> None:
        """`killed` comes along so that it is a worker that closes its descriptors."""
        if len(state.spares) < state.spares_wanted and state.topping_up.acquire(blocking=False):
            self._wanting.put((state, killed))


def _work(wanting: _Queue, room: Room, turns: Turns) -> None:
    while _do_next(wanting, room, turns):
        room.drop_idle(IDLE_SECONDS)
    wanting.put(None)


def _do_next(wanting: _Queue, room: Room, turns: Turns) -> bool:
    try:
        chore = wanting.get(timeout=IDLE_SECONDS / 10)
    except Empty:
        return True
    if chore is None:
        return False
    state, chore = chore[0], None
    if not turns.running:
        time.sleep(_COURTESY_SECONDS)
    try:
        while len(state.spares) < state.spares_wanted and not state.closed:
            state.add_spare(thoroughly=not turns.running)
            if state.process.family:
                room.resize(state, state.growth())
    except (SandboxError, OSError, Ended):
        pass  # the next caller forks for itself, and meets the fault if it lasts
    finally:
        state.topping_up.release()
    return True
