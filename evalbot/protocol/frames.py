"""How a message is declared, and how it travels: a mark, a length, and a msgpack array of its name and its fields."""

import _socket
import _thread
import os
import sys
from _operator import attrgetter

import msgpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, ClassVar, dataclass_transform
else:

    def dataclass_transform():
        return lambda cls: cls


MARK = b"\xffev1"  # noise is recognised at once, not taken for a length and waited for
HEADER_BYTES = len(MARK) + 4
_MAX_FIELDS = 16
_DESCRIPTOR_SPACE = _socket.CMSG_SPACE(16)


class ProtocolError(Exception):
    """The other side sent what the protocol does not allow."""


@dataclass_transform()
class Message:
    """Its annotations are its fields, as in a dataclass. That module would slow a cold pyeval."""

    if TYPE_CHECKING:
        fields: ClassVar[dict[str, Any]]
        _name: ClassVar[str]
        _parts: ClassVar[Any]
    fields = {}  # noqa: RUF012
    _unicode_errors = "surrogatepass"

    def __init_subclass__(cls) -> None:
        cls.fields = cls.fields | cls.__annotations__
        cls._name = cls.__name__
        cls._parts = attrgetter("_name", *cls.fields) if cls.fields else staticmethod(lambda message: [message._name])

    def __init__(self, *values: object, **named: object) -> None:
        named.update(zip(self.fields, values))  # noqa: B905 (a keyword makes the call slower)
        self.__dict__ = named

    def pack(self) -> bytes:
        body: bytes = msgpack.Packer(unicode_errors=self._unicode_errors, buf_size=512).pack(self._parts(self))
        return MARK + len(body).to_bytes(4) + body


_INWARD: "dict[str, type[Inward]]" = {}
_OUTWARD: "dict[str, type[Outward]]" = {}


class Inward(Message):
    """From the supervisor to a jailed process."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _INWARD[cls.__name__] = cls


class Outward(Message):
    """From a jailed process. Its fields are scalars, and their types are checked as it is read."""

    _unicode_errors = "backslashreplace"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _OUTWARD[cls.__name__] = cls


def frame_size(received: bytes | bytearray) -> int:
    """The whole size of the frame that `received` begins, or of a header if it is too short to tell."""
    if len(received) < HEADER_BYTES:
        return HEADER_BYTES
    if not received.startswith(MARK):
        raise ProtocolError("not a frame")
    return HEADER_BYTES + int.from_bytes(received[len(MARK) : HEADER_BYTES])


def unpack_outward(body: bytes | bytearray) -> Outward:
    """Safe for any bytes."""
    try:
        parts = msgpack.unpackb(body, max_array_len=_MAX_FIELDS, max_map_len=0, max_ext_len=0, list_hook=flat)
    except (ValueError, msgpack.UnpackException) as error:
        raise ProtocolError("not a message") from error
    if type(parts) is not list or not parts or type(parts[0]) is not str:
        raise ProtocolError("not a message")
    name, *values = parts
    kind = _OUTWARD.get(name)
    if kind is None or len(values) != len(kind.fields) or not all(map(isinstance, values, kind.fields.values())):
        raise ProtocolError("a message of the wrong shape")
    return kind(*values)


def flat(items: list[object]) -> list[object]:
    # Refused while decoding: megabytes of nested arrays would take sixty times their size.
    if list in map(type, items):
        raise ProtocolError("a nested message")
    return items


def unpack_inward(body: bytes) -> Inward:
    name, *values = msgpack.unpackb(body, unicode_errors="surrogatepass")
    if name not in _INWARD:
        raise ProtocolError(f"unknown request {name}")
    return _INWARD[name](*values)


def send_with_descriptors(socket: _socket.socket, data: bytes, descriptors: list[int]) -> None:
    """For data that is short enough to go whole, or not at all."""
    rights = b"".join([each.to_bytes(4, sys.byteorder) for each in descriptors])
    socket.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else [], _socket.MSG_NOSIGNAL)


def receive_with_descriptors(socket: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    data, attached, _, _ = socket.recvmsg(size, _DESCRIPTOR_SPACE, _socket.MSG_CMSG_CLOEXEC)
    return data, memoryview(attached[0][2]).cast("i").tolist() if attached else []


class Link:
    """A jailed process's end of its socket. It blocks, and the process ends when the supervisor hangs up."""

    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)
        self.lock = _thread.allocate_lock()  # held from a call to its answer, and by the server between requests

    def send(self, *messages: Outward) -> None:
        self.socket.sendall(b"".join(map(Message.pack, messages)))

    def receive(self) -> "Any":
        received = b""
        while missing := frame_size(received) - len(received):
            received += self.socket.recv(missing, _socket.MSG_WAITALL) or os._exit(0)
        return unpack_inward(received[HEADER_BYTES:])
