"""The plain equivalents of everyday values. Each side converts its own, so a guest's objects never leave the jail."""

import dataclasses
import enum
import os
import sys
from collections import UserList, UserString, deque
from collections.abc import Mapping, MappingView, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Any
from uuid import UUID


class NotPlain(Exception):
    """With no text, the value is too large."""


def to_plain(value: Any, most: int) -> object:
    """One step towards plain data, for a value whose exact type is not plain. It copies at most `most` items."""
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, enum.Enum):
        return value.value
    if library == "numpy" and hasattr(value, "tolist"):
        return _from_numpy(value, most)
    if library == "pandas" and (plain := _from_pandas(value, most)) is not value:
        return plain
    for kind, convert in _SUBCLASSES:
        if isinstance(value, kind):
            return convert(value)
    for kinds, plain_kind in _COLLECTIONS:
        if isinstance(value, kinds):
            try:
                if len(value) > most:
                    raise NotPlain
            except OverflowError:
                raise NotPlain from None
            return plain_kind(value)
    if (fields := _fields(value)) is not None:
        return fields
    raise NotPlain(f"{type(value).__name__} is not plain data")


def as_mapping(row: Any) -> dict[Any, Any] | None:
    """A row's columns, whether it comes from csv, a database driver, pandas or a class."""
    if type(row) is dict:
        return row
    if hasattr(row, "keys"):
        return dict(row)
    return row._asdict() if hasattr(row, "_asdict") else _fields(row)


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__pydantic_fields_set__"):
        return dict(value)
    return dict(vars(value)) if isinstance(value, SimpleNamespace) else None


def _from_numpy(value: Any, most: int) -> object:
    if value.size > most:
        raise NotPlain
    if value.dtype.kind in "mM" and value.dtype.str.endswith("ns]"):  # which would come out as bare integers
        value = value.astype(value.dtype.str.replace("ns]", "us]"))
    return float(value) if value.dtype.char == "g" and not value.ndim else value.tolist()


def _from_pandas(value: Any, most: int) -> object:
    """A table becomes a list of rows, with its index as columns unless that only numbers them."""
    pandas = sys.modules["pandas"]
    if value is pandas.NA or value is pandas.NaT:
        return None
    if not isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
        return str(value) if isinstance(value, pandas.Period | pandas.Interval) else value
    if value.size > most:
        raise NotPlain
    if isinstance(value, pandas.Index):
        return value.tolist()
    only_numbers = isinstance(value.index, pandas.RangeIndex) and value.index.name is None
    if isinstance(value, pandas.Series):
        return value.tolist() if only_numbers or not value.index.is_unique else value.to_dict()
    only_numbers |= value.index.name is None and value.index.dtype.kind == "i"
    table = value if only_numbers else value.reset_index(allow_duplicates=True)
    if not table.columns.is_unique:
        raise NotPlain("a table has two columns of the same name")
    return table.to_dict("records")


_SUBCLASSES: list[tuple[Any, Any]] = [
    (int, int.__int__),
    (float, float.__float__),
    (complex, complex),
    (str, str.__str__),
    (UserString | os.PathLike, str),
    (bytes | bytearray | memoryview, bytes),
    (Decimal, Decimal),
    (Fraction, lambda value: Fraction(value.numerator, value.denominator)),
    (UUID, lambda value: UUID(int=value.int)),
    (datetime, lambda value: datetime.combine(datetime.date(value), datetime.timetz(value))),
    (date, lambda value: date(value.year, value.month, value.day)),
    (time, lambda value: datetime.combine(date.min, value).timetz()),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
]
_COLLECTIONS: list[tuple[Any, Any]] = [
    (Mapping, dict),
    (tuple, tuple),
    (list | deque | range | UserList | MappingView, list),
    (frozenset, frozenset),
    (Set, set),
]
