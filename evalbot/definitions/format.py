"""The definitions file as bytes and as entries. No I/O, and no parsing of Python: only whole lines are looked at.

docs/definitions.md describes the format. Every later version must still read the samples in tests/definitions.
"""

from __future__ import annotations

import json
import re
from binascii import crc32
from tokenize import detect_encoding
from typing import Any, NamedTuple

VERSION = 1
MARK = "# evalbot: "
PREAMBLE = (
    f"{MARK}format {VERSION}\n"
    "# Each entry runs in turn, unless a later line says that it is taken back. You may edit or add code.\n"
)

# A write can stop at any byte, so no prefix of a marker may read as a different marker.
_MARKER = re.compile(
    MARK.encode()
    + rb"(?:entry (?P<begin>[1-9]\d{0,17}) (?P<facts>\{.*)"
    + rb"|(?P<end>end)"
    + rb"|entry (?P<back>\d{1,18}) is taken back\b.*"
    + rb"|(?P<abandoned>abandoned)"
    + rb"|format (?P<version>\d{1,18}))"
)
_QUOTED = re.compile(r'exec\(\n((?:    "(?:[^"\\\n]|\\[\\"nrtxuU])*"\n)+)\)')
_DECODER = json.JSONDecoder()
_UNSET = (None, "", ())
_BOM = b"\xef\xbb\xbf"
_ASCII = bytes(range(32, 127)).replace(b"\\", b"\\u0041") + b"\n"  # markers must read the same in any encoding


class DefinitionsError(Exception):
    """A request was refused and nothing was changed. The text is a sentence for the user."""


class Entry(NamedTuple):
    """A stored definition, or a stretch of hand-written code between such."""

    number: int  # 0 for hand-written code
    line: int  # of the file, where the code starts
    code: str
    author: str = ""  # to show
    owner: str = ""  # stable: decides who may undo it
    time: str = ""
    seed: int = 0
    binds: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    edited: bool = True  # by hand, so `binds` and `deletes` may be out of date
    fault: str = ""  # why its text cannot be decoded
    seconds: float | None = None  # that it took when it was made; older entries do not say
    values: str = ""  # lines of `name = value`, which only the jail reads
    varies: tuple[str, ...] = ()  # names that depend on the clock or entropy, and are not in `values`
    size: int = 0  # bytes in the file

    @property
    def label(self) -> str:
        return f"entry {self.number}" if self.number else f"the code at line {self.line}"

    @property
    def key(self) -> tuple[int, str]:
        """Tells it from the other entries of its file, wherever an edit moves it."""
        return self.number, self.code


class TakenBack(NamedTuple):
    """An entry that is still in the file, though no longer in force."""

    number: int
    last_number: int  # of the file at that time: the entries in between were made on top of this one
    seconds: float


class Unfinished(NamedTuple):
    """The last entry of a file, if its write was cut short."""

    entry: Entry
    text: bytes  # all that follows its first marker


class Document(NamedTuple):
    """A file's entries, and what it takes to add to it. The default is an empty file."""

    entries: tuple[Entry, ...] = ()  # those in force, in order
    last_number: int = 0
    size: int = 0  # in bytes
    lines: int = 0
    encoding: str = "utf-8"
    newline: str = "\n"
    has_preamble: bool = False
    has_last_newline: bool = True
    unfinished: Unfinished | None = None
    taken_back: tuple[TakenBack, ...] = ()


class Addition(NamedTuple):
    """Writing `data` at `offset` makes the file read as `document`."""

    offset: int
    data: bytes
    document: Document


def normalized(code: str) -> str:
    """Code as it is run and stored. Python reads all three line ends alike, even inside strings."""
    return code.replace("\r\n", "\n").replace("\r", "\n").rstrip(" \t\n")


def parse(data: bytes) -> Document:
    return _parse(data)[0]


def compacted(data: bytes) -> bytes:
    """The file without the entries that were taken back. Their numbers stay used."""
    document, dropped = _parse(data)
    end, kept = f"{MARK}end{document.newline}".encode(), list[bytes]()
    is_after_end = False
    for index, line in enumerate(data.rstrip(b"\0").splitlines(keepends=True)):
        # An end marker stays in their place, so that the code on both sides of them stays apart.
        if index not in dropped and line != end:
            kept.append(line)
            is_after_end = is_after_end and not line.strip()
        elif not is_after_end:
            kept.append(end)
            is_after_end = True
        elif not kept[-1].strip():
            kept.pop()
    data = b"".join(kept)
    if (after := parse(data)).last_number < document.last_number:
        last = f"{MARK}entry {document.last_number}"
        offset, added, _ = _append(after, f"{last} {{}}\n{last} is taken back\n")
        data = data[:offset] + added
    return data


def _parse(data: bytes) -> tuple[Document, set[int]]:
    """Also gives the indexes of the lines that taken-back entries and their markers have."""
    data = data.rstrip(b"\0")  # a power cut can leave zeros at the end
    lines = data.splitlines(keepends=True)
    encoding = _encoding(lines)
    if lines:
        lines[0] = lines[0].removeprefix(_BOM)

    entries: list[Entry | None] = []
    places: dict[int, int] = {}  # entry number -> index in `entries`
    spans: dict[int, range] = {}  # entry number -> its lines
    dropped: set[int] = set()
    taken_back: list[TakenBack] = []
    opening: re.Match[bytes] | None = None
    start, last_number, has_preamble, unfinished = 0, 0, False, None
    prefix = MARK.encode()
    for index, line in enumerate(lines):
        marker = _MARKER.fullmatch(line.rstrip()) if line.startswith(prefix) else None
        if marker is None:
            continue
        if opening is None:
            entries.append(_hand_written(lines, start, index, encoding))
        elif not marker["abandoned"]:  # any marker ends an entry, in case an editor lost the proper one
            number = int(opening["begin"])
            places[number], spans[number] = len(entries), range(start - 1, index)
            last_number = max(last_number, number)
            entries.append(_stored(opening, lines[start:index], start + 1, encoding))
        if marker["back"] and (number := int(marker["back"])) in places:
            if (entry := entries[places[number]]) and entry.code:
                taken_back.append(TakenBack(number, last_number, entry.seconds or 0))
            entries[places[number]] = None
            dropped.update(spans[number], [index])
        elif marker["version"]:
            has_preamble = True
            if int(marker["version"]) > VERSION:
                raise DefinitionsError(f"the definitions are in format {int(marker['version'])}: upgrade evalbot")
        opening, start = marker if marker["begin"] else None, index + 1

    if opening is None:
        entries.append(_hand_written(lines, start, len(lines), encoding))
    elif (last := _stored(opening, lines[start:], start + 1, encoding)).edited:
        unfinished = Unfinished(last, b"".join(lines[start:]))
    else:  # its checksum shows that only the end marker is missing
        places[last.number] = len(entries)
        entries.append(last)
    document = Document(
        entries=tuple(filter(None, entries)),
        last_number=max(places, default=0),
        size=len(data),
        lines=len(lines),
        encoding=encoding,
        newline="\r\n" if lines and lines[0].endswith(b"\r\n") else "\n",
        has_preamble=has_preamble,
        has_last_newline=not lines or data.endswith(b"\n"),
        unfinished=unfinished,
        taken_back=tuple(taken_back),
    )
    return document, dropped


def add_entry(document: Document, entry: Entry) -> Addition:
    """Append an entry, which gets its number and line here."""
    entry = entry._replace(number=document.last_number + 1)
    facts: dict[str, object] = {"by": entry.author, "owner": entry.owner, "at": entry.time, "binds": entry.binds}
    if entry.deletes:
        facts["deletes"] = entry.deletes
    facts["seed"] = entry.seed
    facts |= {name: value for name in ("seconds", "values", "varies") if (value := getattr(entry, name)) not in _UNSET}
    if not entry.edited:
        facts["crc"] = _checksum(entry.code)
    body = entry.code if _is_plain(entry.code, document.encoding) else _quote(entry.code)
    opening = f"{MARK}entry {entry.number} {json.dumps(facts)}"
    size = len(opening) + len(f"{body}\n".replace("\n", document.newline).encode(document.encoding))
    offset, data, document = _append(document, f"{opening}\n{body}\n{MARK}end\n")
    entry = entry._replace(line=document.lines - 1 - body.count("\n"), size=size)
    return Addition(offset, data, document._replace(entries=(*document.entries, entry), last_number=entry.number))


def take_back(document: Document, entry: Entry, author: str, owner: str, time: str) -> Addition:
    facts = json.dumps({"by": author, "owner": owner, "at": time})
    offset, data, document = _append(document, f"{MARK}entry {entry.number} is taken back {facts}\n")
    rest = tuple(other for other in document.entries if other is not entry)
    gone = TakenBack(entry.number, document.last_number, entry.seconds or 0)
    return Addition(offset, data, document._replace(entries=rest, taken_back=(*document.taken_back, gone)))


def _append(document: Document, record: str) -> Addition:
    offset, lines = document.size, document.lines
    text = "" if document.has_last_newline else "\n"
    if document.unfinished and document.unfinished.text:
        # Comment it out and keep it, since somebody may have added code below it by hand.
        # With one #, a line that starts "evalbot:" would become a marker.
        torn = document.unfinished.text.splitlines()
        offset -= len(document.unfinished.text)
        text = "".join(f"## {line.decode(document.encoding, 'backslashreplace')}\n" for line in torn).replace(
            "\0", "\\0"
        )
    added = f"{MARK}abandoned\n" if document.unfinished else ""
    if not document.has_preamble:  # it also keeps users' text out of the two lines where Python seeks an encoding
        added += f"\n{PREAMBLE}" if lines else PREAMBLE
    added += f"\n{record}"
    data = (text + added).replace("\n", document.newline).encode(document.encoding)
    after = document._replace(size=offset + len(data), lines=lines + added.count("\n"))
    return Addition(offset, data, after._replace(has_preamble=True, has_last_newline=True, unfinished=None))


def _encoding(lines: list[bytes]) -> str:
    head = [line for line in lines[:2] if not line.startswith(MARK.encode())]
    try:
        encoding = detect_encoding(iter(head).__next__)[0].removesuffix("-sig")
        if _ASCII.decode(encoding) != _ASCII.decode() or _ASCII.decode().encode(encoding) != _ASCII:
            raise ValueError(f"{encoding} does not leave ASCII as it is")
    except (SyntaxError, ValueError, LookupError) as error:
        raise DefinitionsError(f"the definitions are not UTF-8 and name no usable encoding ({error})") from None
    return encoding


def _decode(lines: list[bytes], first_line: int, encoding: str) -> tuple[str, str]:
    """The code in these lines, and why it is unusable if it is."""
    data = b"".join(lines)
    try:
        return normalized(data.decode(encoding)), ""
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        return normalized(data.decode(encoding, "replace")), f"line {line} of the definitions is not valid {encoding}"


def _hand_written(lines: list[bytes], start: int, end: int, encoding: str) -> Entry | None:
    for index in range(start, end):
        if lines[index].lstrip()[:1] not in (b"", b"#"):
            code, fault = _decode(lines[index:end], index + 1, encoding)
            return Entry(0, index + 1, code, seed=_checksum(code), fault=fault)
    return None


def _stored(opening: re.Match[bytes], lines: list[bytes], first_line: int, encoding: str) -> Entry:
    code, fault = _decode(lines, first_line, encoding)
    try:
        facts: dict[str, Any] = _DECODER.raw_decode(opening["facts"].decode(encoding))[0]
    except (ValueError, RecursionError):  # damaged by an edit; the code still loads
        facts = {}
    code = _unquote(code)
    edited = facts.get("crc") != _checksum(code)
    seed = facts.get("seed")
    seconds, values = (None, None) if edited else (facts.get("seconds"), facts.get("values"))  # of the old code
    return Entry(
        int(opening["begin"]),
        first_line,
        code,
        str(facts.get("by", "")),
        str(facts.get("owner", "")),
        str(facts.get("at", "")),
        seed % 2**32 if isinstance(seed, int) else 0,
        as_names(facts.get("binds")),
        as_names(facts.get("deletes")),
        edited,
        fault,
        seconds if isinstance(seconds, int | float) and 0 <= seconds < 1e9 else None,
        values if isinstance(values, str) else "",
        () if edited else as_names(facts.get("varies")),
        len(opening[0]) + sum(map(len, lines)),
    )


def as_names(names: object) -> tuple[str, ...]:
    """The identifiers in what should be a list of them, from a file or from the jail."""
    if not isinstance(names, list):
        return ()
    return tuple([name for name in names if isinstance(name, str) and name.isidentifier()])


def _checksum(code: str) -> int:
    return crc32(code.encode("utf-8", "surrogatepass"))


def _is_plain(code: str, encoding: str) -> bool:
    """Whether code can stand in the file as it is: harmless to the format, to Python, to editors and to terminals."""
    if MARK in code or "__future__" in code or _QUOTED.fullmatch(code):
        return False
    printable = code.replace("\n", "").replace("\t", "").isprintable()
    return printable and code.encode(encoding, "replace").decode(encoding) == code


def _quote(code: str) -> str:
    """The same program in ASCII, with no line that starts like a marker."""
    lines = (line.encode("unicode_escape").decode().replace('"', r"\"") for line in re.findall(r".*\n|.+", code))
    return "exec(\n" + "".join(f'    "{line}"\n' for line in lines) + ")"


def _unquote(code: str) -> str:
    if quoted := _QUOTED.fullmatch(code):
        escaped = "".join(line[5:-1] for line in quoted[1].split("\n"))
        try:
            return escaped.encode("latin-1", "backslashreplace").decode("unicode_escape")
        except UnicodeDecodeError:  # damaged by an edit: the jail will report it
            pass
    return code
