"""Quoted prose gets silence, and failing code gets its error. `pytest -s` prints the figures and the misses."""

import re
from pathlib import Path

import pytest

_, *SECTIONS = re.split(r"\n\[(prose|code)\]\n", Path(__file__).with_name("quoted_lines.txt").read_text())
LINES = {label: text.strip().split("\n") for label, text in zip(SECTIONS[::2], SECTIONS[1::2], strict=True)}


@pytest.mark.parametrize(("label", "least"), [("prose", 0.9), ("code", 0.85)])
async def test_most_lines_are_told_apart(room, label, least):
    lines = LINES[label]
    missed = [line for line in lines if (await room.say(f"> {line}") is None) != (label == "prose")]
    print(f"{label}: {len(lines) - len(missed)} of {len(lines)} right; missed {missed}")
    assert len(missed) <= (1 - least) * len(lines)
