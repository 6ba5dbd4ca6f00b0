"""Showing a guest's text."""

from __future__ import annotations

from evalbot.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO


def write(stream: TextIO, text: str) -> None:
    """A terminal is shown control characters and not steered by them. A pipe or a file gets the text as it is."""
    if stream.isatty():
        text = visible(text, keep="\n\t")
    stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
    stream.flush()
