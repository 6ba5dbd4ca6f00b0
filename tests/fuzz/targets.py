"""Each target takes any bytes, and raises only if a promise is broken."""

import json
from contextlib import suppress

from evalbot import Result
from evalbot.chat import commands, repair
from evalbot.chat.messages import Message, Platform, utf8_length, utf16_length
from evalbot.chat.replies import Answer, Pager, Voice
from evalbot.definitions import DefinitionsError, Entry, format
from evalbot.protocol import data, frames


def reply(body):
    """What a jailed process sends is a flat message or a ProtocolError."""
    with suppress(frames.ProtocolError):
        assert frames.frame_size(body) >= frames.HEADER_BYTES
    with suppress(frames.ProtocolError):
        for field in vars(frames.unpack_outward(body)).values():
            assert field is None or type(field) in (bool, int, float, bytes) or field.encode() is not None


def plain_data(encoded):
    """What decodes is plain data, which can be sent back and written as JSON."""
    with suppress(data.DataError):
        value = data.decode(encoded)
        assert type(data.decode(data.encode(value))) is type(value)
        json.dumps(Result("ok", data=value).to_json(), allow_nan=False, ensure_ascii=False).encode()


def definitions(content):
    """To any file that can be read, any code can be added. It reads back, and the entries before it are unchanged."""
    file, _, typed = content.partition(b"\xfe")
    try:
        before = format.parse(file)
    except DefinitionsError:
        return
    text = typed.decode(errors="surrogateescape")
    code = format.normalized(text) or "pass"
    offset, added, expected = format.add_entry(before, Entry(0, 0, code, author=text[:20], edited=False))
    *old, new = format.parse(file[:offset] + added).entries
    assert (new.code, new.author, new.number) == (code, text[:20], expected.last_number)
    assert [(entry.number, entry.code) for entry in old] == [(entry.number, entry.code) for entry in before.entries]


IRC = Platform(measure=utf8_length, escaped_newlines=True)
TELEGRAM = Platform(prefixes="/@", measure=utf16_length, multiline=True)


def chat(typed):
    """Any text is a request or is not. Said back, every page fits, has no control character and is no request."""
    text = typed.decode(errors="surrogateescape")
    for platform in IRC, TELEGRAM:
        if request := commands.parse(text, platform):
            code = repair.unwrap(request.argument)
            assert len(code) <= len(text)
            repair.is_prose(code)
        pager = Pager()
        message = Message(platform=platform, text=text, scope=("s",), user="u", name="u", page_size=100)
        first = pager.first(Answer(f"{text}.", Voice.PROGRAM), message)
        for page in first.text, pager.next(message).text:
            assert page.strip() and platform.measure(page) <= 100
            assert not set(page) & set("\0\1\r\x1b" + "\n" * (platform is IRC))
            assert commands.parse(page, platform) is None


TARGETS = {target.__name__: target for target in (reply, plain_data, definitions, chat)}
