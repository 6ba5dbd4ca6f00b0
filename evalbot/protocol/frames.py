"""The messages between the supervisor and a jailed process.

Each is a frame: a mark, a length and a body. Going in, the body is marshalled, since the guest may trust it.
Coming out, it is one flat msgpack array whose shape is checked against the table below.
"""

from __future__ import annotations

import msgpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARK = b"\xffev1"  # noise is recognised at once, not taken for a length and waited for
HEADER_BYTES = len(MARK) + 4

# An order to fork is one byte, sent to a parked state with the child's socket and output pipe.
KEEPABLE = 1  # the child may itself become a state
REHEARSE = 2  # the child evaluates a probe while it waits, which also takes its first page faults early
THOROUGHLY = 4  # and takes many more, since the processors are idle
# The child greets with one byte, and sends another after rehearsing.
YES, NO = b"+", b"-"
HOST_IS_FULL = b"0"  # from the state itself, if the kernel refused the fork

# The guest draws figures to fit, and the supervisor refuses more. Chat services have limits of the same order.
MAX_IMAGES, MAX_IMAGE_BYTES, MAX_IMAGE_SIDE = 4, 2_000_000, 4096

_TEXT = (str, type(None))
RESULT_FIELDS: dict[str, tuple[type, ...]] = {
    "status": (str,),
    "value": _TEXT,
    "type": _TEXT,
    "error": _TEXT,
    "traceback": _TEXT,
    "truncated": (bool, type(None)),
    "indent": (int, type(None)),
    "block": _TEXT,
    "read_as": _TEXT,
    "data_error": _TEXT,
    "data": (bytes, str, int, float, type(None)),  # encoded by data.py, unless it is_small
}
_SHAPES: dict[str, list[tuple[type, ...]]] = {
    "ready": [_TEXT, _TEXT, (int,)],  # why namespaces or Landlock are missing, and the size of the address space
    "unfit": [(str,)],  # no jail can be built here
    "refused": [(str,)],  # the settings are wrong
    "result": list(RESULT_FIELDS.values()),
    "image": [(bytes,)],
    "output": [(bytes,)],  # in place of the pipe, where it must be clear which of many rows printed
    "input": [(str,)],
    "call": [(str,), (bytes,)],
}


class ProtocolError(Exception):
    """A jailed process sent what the protocol does not allow."""


def is_small(value: object) -> bool:
    """Whether a value can stand in a result as it is."""
    if type(value) is int:
        return value.bit_length() < 64
    if type(value) is str:
        return len(value) < 4096 and value.isascii()
    return value is None or type(value) is bool or type(value) is float


def frame(body: bytes) -> bytes:
    return MARK + len(body).to_bytes(4) + body


def frame_size(received: bytes | bytearray) -> int:
    """The whole size of the frame that `received` begins, or of a header if it is too short to tell."""
    if len(received) < HEADER_BYTES:
        return HEADER_BYTES
    if not received.startswith(MARK):
        raise ProtocolError("not a frame")
    return HEADER_BYTES + int.from_bytes(received[len(MARK) : HEADER_BYTES])


def pack_outward(*message: object) -> bytes:
    return frame(msgpack.packb(message, unicode_errors="backslashreplace"))


def unpack_outward(body: bytes | bytearray) -> list[Any]:
    try:
        message = msgpack.unpackb(
            body, max_array_len=len(RESULT_FIELDS) + 1, max_map_len=0, max_ext_len=0, list_hook=_flat
        )
    except (ValueError, msgpack.UnpackException) as error:
        raise ProtocolError("not a message") from error
    if type(message) is not list or not message or type(message[0]) is not str:
        raise ProtocolError("not a message")
    shape = _SHAPES.get(message[0])
    if shape is None or len(message) != len(shape) + 1 or not all(map(isinstance, message[1:], shape)):
        raise ProtocolError("a message of the wrong shape")
    return message


def _flat(items: list[object]) -> list[object]:
    # Refused while decoding: megabytes of nested arrays would take sixty times their size.
    if list in map(type, items):
        raise ProtocolError("a nested message")
    return items
