"""Plain data, with its types intact, as a flat stream of msgpack scalars.

A value that is not a scalar is a marker (an extension type holding its kind and number of parts) followed by its parts.
Without msgpack's own containers, the decoder allocates nothing on a sender's word, and can watch keys being hashed.
"""

import binascii
import functools
import keyword
import re
import unicodedata
import zoneinfo
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from math import inf, isfinite
from time import thread_time
from typing import Any, NamedTuple
from uuid import UUID

import msgpack

from evalbot.protocol.plain import NotPlain, as_mapping, to_plain

MAX_BYTES = 4 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 100
# A guest's value has a budget of MAX_VALUES, in which a scalar costs one. These costs follow the work of decoding
# a value and writing it as JSON, and hold that to about a tenth of a second.
_COMPOUND_COST = 10  # also of a key that is not a string
_MAX_KEY_SECONDS = 0.2  # keys can be chosen to collide, which makes a set or dict quadratic to build
_MAX_OPERAND_BITS = 16_384  # reducing a Fraction is quadratic, and so is comparing a key with a Decimal

_DECIMAL_BITS = 14_000  # Python neither prints nor reads a longer int in decimal, since that is quadratic
_MAX_ZONE_NAME = 64
_COUNT_BYTES = 3  # under four, so that msgpack's own timestamp extension cannot be spelt
_TOO_LARGE = f"too large: the limit is {MAX_VALUES:,} values and {MAX_BYTES >> 20} MB"
_TOO_COSTLY = f"too large: the limit is {MAX_VALUES:,} values, and containers, dates and big numbers count for more"
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"cyclic, or nested more than {MAX_DEPTH} deep"


class DataError(ValueError):
    """A value is not plain data, or is past a limit."""


def _clock(value: time | datetime) -> tuple[Any, ...]:
    zone = value.tzinfo
    if not (zone is None or type(zone) is timezone or (type(zone) is zoneinfo.ZoneInfo and zone.key)):
        zone = None if (offset := value.utcoffset()) is None else timezone(offset)  # as from pydantic or pytz
    return value.hour, value.minute, value.second, value.microsecond, zone, value.fold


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
    elif type(key) is tuple or type(key) is frozenset:
        for part in key:
            _check_key(part)


@functools.cache  # ZoneInfo's own cache is weak, so a sender could have the same file read again and again
def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)  # it refuses a name that leads out of its folders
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
    _Kind(datetime, lambda v: (v.year, v.month, v.day, *_clock(v)), lambda p: datetime(*p[:8], fold=p[8])),
    _Kind(timedelta, lambda v: (v.days, v.seconds, v.microseconds), lambda p: timedelta(*p)),
    _Kind(timezone, lambda v: v.__getinitargs__(), lambda p: timezone(*p)),
    _Kind(zoneinfo.ZoneInfo, lambda v: [v.key], lambda p: _zone(p[0][:_MAX_ZONE_NAME])),
    _Kind(frozenset, lambda v: v, None),
    _Kind(UUID, lambda v: [v.bytes], lambda p: UUID(bytes=bytes.__bytes__(p[0]))),
    # Only a string with lone surrogates, since those are slow to decode.
    _Kind(str, lambda v: [v.encode(errors="surrogatepass")], lambda p: bytes.decode(p[0], errors="surrogatepass")),
]
_CODES = {kind.type: code for code, kind in enumerate(_KINDS)}
_SCALARS = {type(None), bool, float}
_FLAT = frozenset({*_SCALARS, int, str, bytes})
_MARKER = 0xC7  # how msgpack begins an extension type of three bytes


def encode(value: object) -> bytes:
    packer = msgpack.Packer(autoreset=False, buf_size=256)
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
            if kind is bytes or (kind is str and (item.isascii() or not _SURROGATE.search(item))):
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
                try:
                    plain = to_plain(item, MAX_VALUES)
                except NotPlain as error:
                    raise DataError(str(error) or _TOO_LARGE) from None
                values_left += 1
                put((plain,), depth + 1)

    put((value,), 0)
    encoded: bytes = packer.bytes()
    if len(encoded) > MAX_BYTES:
        raise DataError(_TOO_LARGE)
    return encoded


def encode_names(inputs: object) -> bytes:
    """A column such as `class` or `unit price` is also bound as `class_` or `unit_price`."""
    if (names := as_mapping(inputs)) is None:
        raise DataError(f"they must map names to values, and a {type(inputs).__name__} does not")
    if aliases := _aliases(tuple(names)):
        names = {alias: names[column] for alias, column in aliases} | names
    if _FLAT.issuperset(map(type, names.values())):  # most rows are, and msgpack alone does those ten times faster
        try:
            if len(packed := msgpack.Packer(strict_types=True, buf_size=256).pack(names)) <= MAX_BYTES:
                return bytes(packed)
        except (TypeError, ValueError, OverflowError):
            pass
    return encode(names)


def decode_names(encoded: bytes) -> dict[str, Any]:
    """Only for the guest, which trusts them."""
    names: dict[str, Any] = decode(encoded, trusted=True) if encoded[0] == _MARKER else msgpack.unpackb(encoded)
    return names


@functools.lru_cache(64)
def _aliases(columns: tuple[object, ...]) -> list[tuple[str, str]]:
    aliases = []
    for column in reversed(columns):  # so that the first wins
        if not isinstance(column, str):
            raise DataError(f"{column!r} is not a Python name")
        if not (column.isascii() and column.isidentifier()) or keyword.iskeyword(column):
            aliases.append((_python_name(column), column))
    return aliases


def _python_name(column: str) -> str:
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", column.strip("\ufeff "))).strip("_") or "_"
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"_{name}"


def decode(encoded: bytes, *, trusted: bool = False) -> Any:
    """Safe for any bytes: it gives plain data or raises DataError. The work has a budget unless they are `trusted`."""
    if len(encoded) > MAX_BYTES:
        raise DataError(_TOO_LARGE)
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(encoded) + 1,
        max_array_len=0,
        max_map_len=0,
        max_ext_len=_COUNT_BYTES,
        ext_hook=_read_marker,
    )
    unpacker.feed(encoded)
    try:
        (value,) = _Decoder(islice(unpacker, MAX_VALUES), trusted).take(1, depth=0)
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, msgpack.UnpackException) as error:
        raise DataError("malformed") from error
    if unpacker.tell() != len(encoded):
        raise DataError("malformed")
    return value


def _read_marker(code: int, count: bytes) -> tuple[_Kind, int]:
    return _KINDS[code], int.from_bytes(count)


class _Decoder:
    def __init__(self, stream: Iterator[Any], trusted: bool) -> None:
        self._stream = stream
        self._budget = inf if trusted else MAX_VALUES
        self._key_seconds = inf if trusted else _MAX_KEY_SECONDS

    def take(self, count: int, depth: int) -> list[Any]:
        if depth > MAX_DEPTH:
            raise DataError(_TOO_DEEP)
        values = [self._compound(item, depth) if type(item) is tuple else item for item in islice(self._stream, count)]
        if len(values) != count:
            raise DataError("malformed")
        self._spend(count)
        return values

    def _compound(self, marker: tuple[_Kind, int], depth: int) -> Any:
        kind, count = marker
        self._spend(_COMPOUND_COST - 1)
        parts = self.take(count, depth + 1)
        value = kind.put_together(parts) if kind.put_together else self._keyed(kind.type, parts)
        if kind.type is int:  # it may be written in decimal, which is slow, unless it is longer than an operand
            self._spend(min(value.bit_length(), _MAX_OPERAND_BITS) // 8)
        return value

    def _keyed(self, kind: type, parts: list[Any]) -> Any:
        keys: Iterable[Any] = parts[::2] if kind is dict else parts
        # A sender cannot make strings collide, since the host's hash of them is a secret.
        if others := sum(type(key) is not str for key in keys):
            self._spend(others * (_COMPOUND_COST - 1))
            keys = self._timed(keys)
        try:
            value = dict(zip(keys, parts[1::2], strict=True)) if kind is dict else kind(keys)
        except TypeError:
            raise DataError("a key, or an item of a set, has no plain form that can be hashed") from None
        if kind is dict and 2 * len(value) != len(parts):
            raise DataError("two keys have the same plain form")
        return value

    def _timed(self, keys: Iterable[Any]) -> Iterator[Any]:
        """Yields the keys for as long as inserting them has not used up its CPU time."""
        deadline = thread_time() + self._key_seconds
        for key in keys:
            if type(key) is str:
                yield key
                continue
            _check_key(key)
            yield key
            self._key_seconds = deadline - thread_time()
            if self._key_seconds < 0:
                raise DataError("too slow to decode")

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise DataError(_TOO_COSTLY)


def jsonable(value: Any) -> Any:
    """Plain data in the nearest form that strict JSON has."""
    # Exact types, with the scalars first: a `match` takes twice as long over half a million of them.
    kind = type(value)
    if kind is int:
        return value if value.bit_length() <= _DECIMAL_BITS else hex(value)
    if kind is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is float:
        return value if isfinite(value) else str(value)
    if kind is bytes:
        return binascii.b2a_base64(value, newline=False).decode()
    if value is None or kind is bool:
        return value
    if kind is dict and all(type(key) is str for key in value):
        return {jsonable(key): jsonable(item) for key, item in value.items()}
    if kind is dict:
        return [[jsonable(key), jsonable(item)] for key, item in value.items()]
    if kind in (list, tuple, set, frozenset):
        return [jsonable(item) for item in value]
    if kind in (date, time, datetime):
        return value.isoformat()
    if kind is timedelta:
        return value.total_seconds()
    if kind is Fraction:
        return f"{jsonable(value.numerator)}/{jsonable(value.denominator)}"
    return jsonable(str(value))
