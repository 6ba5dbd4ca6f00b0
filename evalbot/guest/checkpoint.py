"""What a session's checkpoint mends when it takes over from the live process."""

from __future__ import annotations

import gc
import os
import sys

from evalbot.protocol.messages import MAX_DESCRIPTORS

_FIRST_OF_THE_USERS = 4


def note_offsets() -> dict[int, int]:
    """A fork shares them with its parent, so they move on with the line that may be undone."""
    offsets = {}
    for descriptor in range(_FIRST_OF_THE_USERS, MAX_DESCRIPTORS):
        try:
            offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
        except OSError:
            pass
    return offsets


def take_over(offsets: dict[int, int]) -> None:
    for descriptor, offset in offsets.items():
        os.lseek(descriptor, offset, os.SEEK_SET)
    if pools := sys.modules.get("concurrent.futures.thread"):
        for each in gc.get_objects():
            if issubclass(type(each), pools.ThreadPoolExecutor) and not each._shutdown:
                # Its workers did not survive the fork, and no public method makes it start new ones.
                each._work_queue, each._threads = type(each._work_queue)(), set()
                each._idle_semaphore = type(each._idle_semaphore)(0)
