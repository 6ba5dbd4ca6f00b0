"""Well-formed inputs for the fuzzer to start from."""

import datetime
import zoneinfo
from decimal import Decimal
from fractions import Fraction

from evalbot.protocol import data, frames, messages
from tests.support import ROOT

_MESSAGES = [
    messages.Done("ok", value="1", data=1, indent=2, truncated=True),
    messages.HostCall("f", b"\xc0"),
    messages.Defined("a b", None, 0.5),
]
_VALUES = [
    {"a": [1, 2.5, None], (1, b"x"): {True, 10**30}},
    [1j, Decimal("1.50"), Fraction(1, 3), datetime.timedelta(1, 2, 3)],
    datetime.datetime(2020, 1, 2, 3, 4, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
    datetime.time(1, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "mine")),
]

SEEDS = {
    "reply": [message.pack()[frames.HEADER_BYTES :] for message in _MESSAGES],
    "plain_data": [data.encode(value) for value in _VALUES],
    "definitions": [
        (ROOT / "tests/definitions/format-1.txt").read_bytes() + b"\xfex = 1",
        b'# coding: latin-1\r\nx = 1\r\n# evalbot: entry 1 {"seed": 1}\r\ny = \xfe# evalbot: end',
        b"\xef\xbb\xbf# evalbot: format 1\n# evalbot: entry 2 is taken back\n# evalbot: abandoned\n\xfe'\xe2\x99\xa5'",
    ],
    "chat": [
        b"> 1 + 1",
        b"@let ```py\nx = 1\n```",
        b">>> if x:\n...     y",
        b"\x034,5> I agree, it's so.",
        b"/eval `1`",
    ],
}
