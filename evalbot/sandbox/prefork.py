"""Background threads that fork spare children ahead of callers, and drop idle states."""

import threading
import time
import weakref
from queue import Empty, SimpleQueue

from evalbot.sandbox.errors import SandboxError
from evalbot.sandbox.process import Ended
from evalbot.sandbox.quota import RunQueue, StateQuota
from evalbot.sandbox.state import State

IDLE_SECONDS = 30 * 60
_DELAY_SECONDS = 0.002  # lets the caller deliver its answer before a fork competes for the processor
_WORKERS = 3  # a hostile state can hold one up for seconds

_Jobs = SimpleQueue[State | None]


class Preforker:
    def __init__(self, quota: StateQuota, queue: RunQueue) -> None:
        self._jobs: _Jobs = SimpleQueue()
        # The threads do not refer to this object, so a sandbox that is dropped unclosed still goes away.
        self.close = weakref.finalize(self, self._jobs.put, None)
        for _ in range(_WORKERS):
            threading.Thread(target=_work, args=(self._jobs, quota, queue), name="evalbot-prefork", daemon=True).start()

    def top_up(self, state: State) -> None:
        if len(state.spares) < state.spares_wanted and state.topping_up.acquire(blocking=False):
            self._jobs.put(state)


def _work(jobs: _Jobs, quota: StateQuota, queue: RunQueue) -> None:
    while _do_next(jobs, quota, queue):
        quota.drop_idle(IDLE_SECONDS)
    jobs.put(None)


def _do_next(jobs: _Jobs, quota: StateQuota, queue: RunQueue) -> bool:
    try:
        state = jobs.get(timeout=IDLE_SECONDS / 10)
    except Empty:
        return True
    if state is None:
        return False
    if not queue.running:
        time.sleep(_DELAY_SECONDS)
    try:
        while len(state.spares) < state.spares_wanted and not state.closed:
            try:
                state.add_spare(warm_up=not queue.running)
            finally:
                if state.process.is_keepable and not quota.resize(state, state.memory()):
                    state.close()
        state.origin.scratches.sweep()
    except (SandboxError, OSError, Ended):
        pass  # the next caller forks for itself, and meets the fault if it lasts
    finally:
        state.topping_up.release()
    return True
