"""The signals that the front passes on, each as one byte in a pipe. The pipe closes when the front dies."""

from _signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH
from os import read

ENDING = {SIGHUP, SIGINT, SIGQUIT, SIGTERM}
PASSING = {SIGUSR1, SIGUSR2, SIGWINCH}


def receive(lifeline: int) -> int:
    """The next signal, which is SIGKILL once the front is dead."""
    return int((read(lifeline, 1) or [SIGKILL])[0])
