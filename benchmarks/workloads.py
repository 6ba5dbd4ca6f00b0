"""What is timed. Every expression is also valid for Monty, which runs a subset of Python."""

TINY = "1*100+1"

# Profiling and tuning use only this set.
TUNING = [
    TINY,
    "sum(range(100))",
    "'hello world'.title()",
    "[n * n for n in range(10)]",
    "sorted([3, 1, 2], reverse=True)",
    "2**64 % 1000",
    "{'a': 1, 'b': 2}['b']",
    "len('abc' * 10)",
]

# This set only checks that the tuning carries over.
HELD_OUT = [
    "round(22 / 7, 3)",
    "'-'.join(reversed('a b c'.split()))",
    "max([(len(word), word) for word in ['fig', 'apple', 'kiwi']])",
    "{n: n % 3 for n in range(6)}",
    "f'{255:x} {3.14159:.2f}'",
    "(lambda a, b=2: a**b)(12)",
    "list(zip('abc', range(3)))",
    "any(n % 7 == 0 for n in range(50, 55))",
    "divmod(10**20, 7)",
    "'racecar'[::-1] == 'racecar'",
]


def sized(items: int) -> str:
    """An expression whose source and work both grow with `items`. Ten make a usual line of chat."""
    return f"sum(n * n for n in {list(range(100, 100 + items))})".replace(", ", ",")


USUAL, LARGE = sized(10), sized(100)

BUSY_CODE = """
import math, time
class Point:
    def __init__(self, x, y): self.x, self.y = x, y
    def norm(self): return math.hypot(self.x, self.y)
def work():
    total, seen = 0, {}
    for n in range(100_000):
        point = Point(n, n % 7)
        point.x += 1
        a, b = point.x, point.y
        seen[b] = seen.get(b, 0) + abs(a)
        total += point.norm() + len(seen)
    return total
started = time.perf_counter()
work()
print(time.perf_counter() - started)
"""

# Each library: what a fresh interpreter must import, and the code.
SCIENCE = {
    "numpy": ("import numpy as np", "float(np.linalg.det(np.arange(9.0).reshape(3, 3) + np.eye(3)))"),
    "sympy": ("import sympy as sp", "sp.diff(sp.sin(sp.Symbol('t')) * sp.Symbol('t') ** 2)"),
    "plot": ("import io, matplotlib.pyplot as plt", "plt.plot([3, 1, 4, 1, 5])"),
}
