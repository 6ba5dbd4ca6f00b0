"""What a caller sends in beside its code, and the files that come back: checked against their limits."""

from __future__ import annotations

from evalbot.protocol import messages
from evalbot.protocol.frames import ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

_PAGE_BYTES = 4096


class Refused(Exception):
    """Input that gets the status `rejected`."""


def encode_inputs(inputs: Mapping[str, Any] | None) -> bytes | None:
    if inputs is None:
        return None
    from evalbot.protocol import data

    try:
        return data.encode_names(inputs)
    except data.DataError as error:
        raise Refused(f"inputs: {error}") from None


def check_files(files: Mapping[str, bytes], scratch_limit: int) -> None:
    if not hasattr(files, "items"):
        raise Refused(f"files: they must map paths to bytes, and a {type(files).__name__} does not")
    if not scratch_limit:
        raise Refused("files: this sandbox has no scratch folder")
    if len(files) > messages.MAX_FILES:
        raise Refused(f"files: the limit is {messages.MAX_FILES:,} files")
    for path, content in files.items():
        if not messages.is_inner_path(path):
            raise Refused(f"files: {str(path)[:100]!r} is not a relative path inside the working folder")
        if not isinstance(content, bytes | bytearray):
            raise Refused(f"files: {path!r} must be given as bytes, not {type(content).__name__}")
    if sum(-(-len(content) // _PAGE_BYTES) for content in files.values()) * _PAGE_BYTES > scratch_limit:
        raise Refused(f"files: together they pass the limit of {scratch_limit / 2**20:g} MB")


def put_requests(files: Mapping[str, bytes]) -> Iterator[messages.PutFile]:
    for path, content in files.items():
        for offset in range(0, len(content) or 1, messages.FILE_PART_BYTES):
            end = offset + messages.FILE_PART_BYTES
            yield messages.PutFile(path, offset, bytes(content[offset:end]))


class ReceivedFiles:
    """The guest chooses every name and byte."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._parts: dict[str, list[bytes]] = {}
        self._folders: set[str] = set()  # whoever saves the files has to make these

    def add(self, part: messages.FilePart) -> None:
        self._free -= len(part.content)
        if not messages.is_inner_path(part.path):
            raise ProtocolError("a path that leaves the working folder")
        self._parts.setdefault(part.path, []).append(part.content)
        folder = part.path
        while (folder := folder.rpartition("/")[0]) and folder not in self._folders:
            self._folders.add(folder)
        if self._free < 0 or len(self._parts) > messages.MAX_FILES or len(self._folders) > messages.MAX_SCRATCH_INODES:
            raise ProtocolError("files past the limit")

    def whole(self) -> dict[str, bytes]:
        return {path: b"".join(self._parts[path]) for path in sorted(self._parts)}
