"""Work that no caller should wait for: forking ahead, and dropping idle states."""

import threading
import weakref
from queue import Empty, SimpleQueue

from evalbot.sandbox.errors import SandboxError
from evalbot.sandbox.process import Ended
from evalbot.sandbox.room import Room
from evalbot.sandbox.state import State

IDLE_SECONDS = 30 * 60
_WORKERS = 3  # a hostile state can hold one up for seconds


class Chores:
    def __init__(self, room: Room) -> None:
        self._wanting: SimpleQueue[State | None] = SimpleQueue()
        # The threads do not refer to this object, so a sandbox that is dropped unclosed still goes away.
        self.close = weakref.finalize(self, self._wanting.put, None)
        for _ in range(_WORKERS):
            threading.Thread(target=_work, args=(self._wanting, room), name="evalbot-chores", daemon=True).start()

    def top_up(self, state: State) -> None:
        if len(state.spares) < state.spares_wanted and state.topping_up.acquire(blocking=False):
            self._wanting.put(state)


def _work(wanting: SimpleQueue[State | None], room: Room) -> None:
    while _do_next(wanting, room):
        room.drop_idle(IDLE_SECONDS)
    wanting.put(None)


def _do_next(wanting: SimpleQueue[State | None], room: Room) -> bool:
    try:
        state = wanting.get(timeout=IDLE_SECONDS / 10)
    except Empty:
        return True
    if state is None:
        return False
    try:
        while len(state.spares) < state.spares_wanted and not state.closed:
            state.add_spare()
            if state.process.family:
                room.resize(state, state.growth())
    except (SandboxError, OSError, Ended):
        pass  # the next caller forks for itself, and meets the fault if it lasts
    finally:
        state.topping_up.release()
    return True
