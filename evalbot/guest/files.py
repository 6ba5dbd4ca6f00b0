"""The handlers that put the caller's files in the working folder, and send back those that the code made or changed."""

from __future__ import annotations

import gc
import io
import os
import sys
import time
from binascii import crc32

from evalbot.protocol.messages import FILE_PART_BYTES, MAX_FILES, WORKING_FOLDER, Done, FilePart, is_inner_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import CollectFiles, PutFile

_TICK_NS = 20_000_000  # two changes this close together can leave a file with the same times

# What the caller has of each file: its stamp (None while that cannot be relied on) and its checksum.
_known: dict[str, tuple[tuple[int, ...] | None, int]] = {}


def put(interpreter: Interpreter, request: PutFile) -> list[Outward]:
    path = f"{WORKING_FOLDER}/{request.path}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab" if request.offset else "wb") as file:
            file.write(request.content)
    except OSError as error:
        return [Done("rejected", error=f"files: cannot write {request.path!r}: {error.strerror}")]
    _known[request.path] = None, crc32(request.content, _known[request.path][1] if request.offset else 0)
    return [Done("ok")]


def collect(interpreter: Interpreter, request: CollectFiles) -> list[Outward]:
    """Each part is sent as it is read, since the files may be larger than the memory that is left."""
    if request.flush:
        _flush_open_files()
    free, sent, left_out = interpreter.settings.scratch_limit, 0, 0
    present = dict(_regular_files())
    for path in _known.keys() - present.keys():
        del _known[path]
    for path, status in sorted(present.items()):
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        old_stamp, old_checksum = _known.get(path, (None, -1))
        if stamp == old_stamp:
            continue
        is_settled = time.time_ns() - status.st_ctime_ns > _TICK_NS
        try:
            if not is_inner_path(path) or status.st_size > interpreter.settings.scratch_limit:
                raise OSError
            checksum = 0
            for part in _parts(path, status.st_size):
                checksum = crc32(part, checksum)
            if checksum != old_checksum:
                if status.st_size > free or sent == MAX_FILES:
                    raise OSError
                for part in _parts(path, status.st_size):
                    interpreter.link.send(FilePart(path, part))
                free, sent = free - status.st_size, sent + 1
            _known[path] = stamp if is_settled else None, checksum
        except OSError:
            _known[path], left_out = (stamp, -1), left_out + 1
    if left_out:
        print(f"Files not sent back, as they are unreadable or past a limit: {left_out}", file=sys.stderr)
    return [Done("ok")]


def _flush_open_files() -> None:
    """As Python does when a script ends."""
    for each in gc.get_objects():
        if issubclass(type(each), io.IOBase):
            try:
                each.flush()
            except Exception:
                pass


def _regular_files() -> Iterator[tuple[str, os.stat_result]]:
    folders, device = [""], os.stat(WORKING_FOLDER).st_dev  # a library may be mounted inside
    for folder in folders:
        try:
            with os.scandir(f"{WORKING_FOLDER}/{folder}") as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False) and entry.stat().st_dev == device:
                        folders.append(f"{folder}{entry.name}/")
                    elif entry.is_file(follow_symlinks=False):
                        yield folder + entry.name, entry.stat()
        except OSError:
            continue


def _parts(path: str, size: int) -> Iterator[bytes]:
    """At least one, and no more than `size` bytes in all, whatever a thread may still be writing."""
    with open(f"{WORKING_FOLDER}/{path}", "rb") as file:
        for offset in range(0, size or 1, FILE_PART_BYTES):
            yield file.read(min(FILE_PART_BYTES, size - offset))
