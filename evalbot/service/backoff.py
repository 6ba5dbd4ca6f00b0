"""Exponential back-off."""

import random
from collections.abc import Iterator


def backoff(first: float, longest: float, *, factor: float = 2, jitter: float = 0) -> Iterator[float]:
    """The seconds to wait after each failure in a row, without end.

    Each is lengthened by a random fraction of up to `jitter`, so that clients that failed together retry apart.
    """
    delay = first
    while True:
        yield delay * random.uniform(1, 1 + jitter)
        delay = min(delay * factor, longest)
