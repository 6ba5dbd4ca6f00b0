"""Plain data, with its types intact, as a flat stream of msgpack scalars.

A value that is not a scalar is a marker (an extension type holding its kind and number of parts) followed by its parts.
Without msgpack's own containers, the decoder allocates nothing on a sender's word, and can watch keys being hashed.
"""

import zoneinfo
from collections.abc import Callable, Collection, Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from time import thread_time
from typing import Any, NamedTuple

import msgpack

# Together these hold what a hostile reply costs the host to about 100 MB and a second.
MAX_BYTES = 4 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 100
_MAX_CPU_SECONDS = 1.0  # keys can be chosen to collide, which makes a set or dict quadratic to build
_MAX_OPERAND_BITS = 16_384  # reducing a Fraction is quadratic, and so is comparing a key with a Decimal

_MAX_ZONE_NAME = 64
_COUNT_BYTES = 3  # under four, so that msgpack's own timestamp extension cannot be spelt
_TOO_LARGE = f"too large: the limit is {MAX_VALUES:,} values and {MAX_BYTES >> 20} MB"
_TOO_DEEP = f"cyclic, or nested more than {MAX_DEPTH} deep"


class DataError(ValueError):
    """A value is not plain data, or is past a limit."""


def _clock(value: time | datetime) -> tuple[Any, ...]:
    return value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold


def _fraction(parts: list[Any]) -> Fraction:
    numerator, denominator = parts
    return Fraction(_operand(numerator), _operand(denominator))


def _operand(number: int) -> int:
    if int.bit_length(number) > _MAX_OPERAND_BITS:
        raise DataError(f"too large: a Fraction's terms and a key may have {_MAX_OPERAND_BITS:,} bits")
    return number


def _check_key(key: object) -> None:
    if type(key) is int:
        _operand(key)
    elif type(key) is tuple:
        for part in key:
            _check_key(part)


def _zone(parts: list[Any]) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(parts[0][:_MAX_ZONE_NAME])  # it refuses a name that leads out of its folders
    except (ValueError, TypeError, KeyError, OSError):
        raise DataError("an unknown time zone") from None


class _Kind(NamedTuple):
    type: type
    take_apart: Callable[[Any], Collection[Any]]
    put_together: Callable[[list[Any]], Any] | None  # None: it has keys, and the decoder builds it against the clock


_KINDS = [
    _Kind(list, lambda v: v, lambda p: p),
    _Kind(tuple, lambda v: v, tuple),
    _Kind(set, lambda v: v, None),
    _Kind(dict, lambda v: list(chain.from_iterable(islice(v.items(), MAX_VALUES))), None),
    _Kind(
        int,
        lambda v: [v.to_bytes(v.bit_length() // 8 + 1, signed=True)],
        lambda p: int.from_bytes(p[0], signed=True),
    ),
    _Kind(complex, lambda v: (v.real, v.imag), lambda p: complex(*p)),
    _Kind(Decimal, lambda v: [str(v)], lambda p: Decimal(str.strip(p[0]))),
    _Kind(Fraction, lambda v: (_operand(v.numerator), _operand(v.denominator)), _fraction),
    _Kind(date, lambda v: (v.year, v.month, v.day), lambda p: date(*p)),
    _Kind(time, _clock, lambda p: time(*p[:5], fold=p[5])),
    _Kind(datetime, lambda v: (v.date(), v.timetz()), lambda p: datetime.combine(*p)),
    _Kind(timedelta, lambda v: (v.days, v.seconds, v.microseconds), lambda p: timedelta(*p)),
    _Kind(timezone, lambda v: v.__getinitargs__(), lambda p: timezone(*p)),
    _Kind(zoneinfo.ZoneInfo, lambda v: [v.key], _zone),
]
_CODES = {kind.type: code for code, kind in enumerate(_KINDS)}
_SCALARS = {type(None), bool, float}


def encode(value: object) -> bytes:
    packer = msgpack.Packer(autoreset=False, unicode_errors="surrogatepass", buf_size=256)
    values_left, bytes_left = MAX_VALUES, MAX_BYTES

    def put(items: Collection[Any], depth: int) -> None:
        nonlocal values_left, bytes_left
        values_left -= len(items)
        if values_left < 0:
            raise DataError(_TOO_LARGE)
        if depth > MAX_DEPTH:
            raise DataError(_TOO_DEEP)
        for item in items:
            kind = type(item)
            if kind is str or kind is bytes:
                bytes_left -= len(item)
                if bytes_left < 0:
                    raise DataError(_TOO_LARGE)
                packer.pack(item)
            elif kind in _SCALARS or (kind is int and item.bit_length() < 64):
                packer.pack(item)
            elif kind in _CODES:
                parts = _KINDS[_CODES[kind]].take_apart(item)
                packer.pack_ext_type(_CODES[kind], min(len(parts), MAX_VALUES).to_bytes(_COUNT_BYTES))
                put(parts, depth + 1)
            else:
                raise DataError(f"{kind.__name__} is not plain data")

    put((value,), 0)
    encoded: bytes = packer.bytes()
    if len(encoded) > MAX_BYTES:
        raise DataError(_TOO_LARGE)
    return encoded


def decode(encoded: bytes) -> Any:
    """Safe for any bytes: it gives plain data or raises DataError."""
    if len(encoded) > MAX_BYTES:
        raise DataError(_TOO_LARGE)
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(encoded) + 1,
        max_array_len=0,
        max_map_len=0,
        max_ext_len=_COUNT_BYTES,
        ext_hook=_read_marker,
        unicode_errors="surrogatepass",
    )
    unpacker.feed(encoded)
    try:
        (value,) = _take(islice(unpacker, MAX_VALUES), 1, 0, thread_time() + _MAX_CPU_SECONDS)
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, msgpack.UnpackException) as error:
        raise DataError("malformed") from error
    if unpacker.tell() != len(encoded):
        raise DataError("malformed")
    return value


def _read_marker(code: int, count: bytes) -> tuple[_Kind, int]:
    return _KINDS[code], int.from_bytes(count)


def _take(stream: Iterator[Any], count: int, depth: int, deadline: float) -> list[Any]:
    if depth > MAX_DEPTH:
        raise DataError(_TOO_DEEP)
    values = []
    for item in islice(stream, count):
        if type(item) is tuple:
            kind, length = item
            parts = _take(stream, length, depth + 1, deadline)
            item = kind.put_together(parts) if kind.put_together else _keyed(kind.type, parts, deadline)
            _check_clock(deadline)
        values.append(item)
    if len(values) != count:
        raise DataError("malformed")
    return values


def _keyed(kind: type, parts: list[Any], deadline: float) -> Any:
    keys = parts if kind is set else parts[::2]

    def checked() -> Iterator[Any]:
        for key in keys:
            if type(key) is not str:  # the host's hash of a string is a secret
                _check_key(key)
                _check_clock(deadline)
            yield key

    return set(checked()) if kind is set else dict(zip(checked(), parts[1::2], strict=True))


def _check_clock(deadline: float) -> None:
    if thread_time() > deadline:
        raise DataError("too slow to decode")
