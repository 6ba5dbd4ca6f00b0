"""Plain data in the nearest form that strict JSON has."""

import base64
import math
from datetime import date, time, timedelta
from fractions import Fraction
from typing import Any

_DECIMAL_BITS = 14_000  # Python neither prints nor reads a longer int in decimal, since that is quadratic


def jsonable(value: Any) -> Any:
    match value:
        case None | bool():
            return value
        case int():
            return value if value.bit_length() <= _DECIMAL_BITS else hex(value)
        case float() if math.isfinite(value):
            return value
        case str():
            return value.encode(errors="backslashreplace").decode()
        case bytes():
            return base64.b64encode(value).decode()
        case list() | tuple() | set():
            return [jsonable(item) for item in value]
        case dict() if all(type(key) is str for key in value):
            return {jsonable(key): jsonable(item) for key, item in value.items()}
        case dict():
            return jsonable(list(value.items()))
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Fraction():
            return f"{jsonable(value.numerator)}/{jsonable(value.denominator)}"
        case _:
            return jsonable(str(value))
