"""Plain data in the nearest form that strict JSON has."""

import binascii
import math
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from typing import Any

_DECIMAL_BITS = 14_000  # Python neither prints nor reads a longer int in decimal, since that is quadratic


def jsonable(value: Any) -> Any:
    # Exact types, with the scalars first: a `match` takes twice as long over half a million of them.
    kind = type(value)
    if kind is int:
        return value if value.bit_length() <= _DECIMAL_BITS else hex(value)
    if kind is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if kind is bytes:
        return binascii.b2a_base64(value, newline=False).decode()
    if value is None or kind is bool:
        return value
    if kind is dict and all(type(key) is str for key in value):
        return {jsonable(key): jsonable(item) for key, item in value.items()}
    if kind is dict:
        return [[jsonable(key), jsonable(item)] for key, item in value.items()]
    if kind in (list, tuple, set):
        return [jsonable(item) for item in value]
    if kind in (date, time, datetime):
        return value.isoformat()
    if kind is timedelta:
        return value.total_seconds()
    if kind is Fraction:
        return f"{jsonable(value.numerator)}/{jsonable(value.denominator)}"
    return jsonable(str(value))
