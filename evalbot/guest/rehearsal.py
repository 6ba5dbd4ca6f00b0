"""What a child does while it waits for its caller. A fork starts with no page of its own, and each first touch faults.

The code names nothing, so that it neither sees nor changes what the user has defined.
"""

from __future__ import annotations

PROBE = {"op": "evaluate", "code": "[1, 'a'].count(1) * 100 + 1", "data": True}
PROBE_VALUE = b"101"

THOROUGH = [
    {"op": "evaluate", "code": code, "data": True}
    for code in (
        "{k: [v / 3, -v**70 // 9, f'{v:>3} {k!r}', None] for k, v in [('a', 2), ('é', 3)] if v > 1 and k not in 'x'}",
        "(lambda *a, k=1: (*(x.upper().split() for x in a), {k} if k else b'', '%s' % 1.5, ''.join(a)[1:]))('a', k=2)",
        "pass; 'text'.replace('t', 'x') * 2",
    )
]


def touch_builtins() -> object:
    numbers = list(map(abs, filter(None, range(-2, 3))))
    pairs = dict(zip(sorted(set(numbers), key=str), enumerate(reversed(numbers)), strict=False))
    return sum(numbers), min(pairs), all(pairs), round(float(len(pairs)), 1), pow(int("2"), 3), isinstance(pairs, tuple)
