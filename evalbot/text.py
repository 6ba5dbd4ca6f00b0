"""Makes strangers' text safe to show. Imports nothing, as it is on the way to pyeval's first answer."""

# Invisible characters that steer a terminal or a chat client, or reorder the text around them. Joiners and variation
# selectors are left alone: emoji and several scripts are spelled with them.
_STEERING = (
    (0x00, 0x1F),  # C0 controls
    (0x7F, 0x9F),  # delete and C1 controls
    (0x061C, 0x061C),  # Arabic letter mark
    (0x200E, 0x200F),  # left-to-right and right-to-left marks
    (0x2028, 0x202E),  # line and paragraph separators, embeddings and overrides
    (0x2066, 0x206F),  # isolates and deprecated shaping controls
    (0xD800, 0xDFFF),  # lone surrogates, which no encoding accepts
    (0xFFF9, 0xFFFB),  # interlinear annotations
)


def visible(text: str, keep: str = "") -> str:
    r"""Spell control and bidi characters and lone surrogates as Python does (`\x1b`), except those in `keep`."""
    if text.isprintable():
        return text
    escapes = {
        ord(character): ascii(character)[1:-1]
        for character in set(text).difference(keep)
        if not character.isprintable() and any(first <= ord(character) <= last for first, last in _STEERING)
    }
    return text.translate(escapes)
