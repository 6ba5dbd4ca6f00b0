"""Puts back what was typed. Clients turn `3**2 + 4**2` into `32 + 42` and an entity that says which part is bold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from telegram import MessageEntity

_STYLES = {"bold": "**", "italic": "__", "underline": "__", "strikethrough": "~~", "spoiler": "||"}
QUOTES = ("blockquote", "expandable_blockquote")


@dataclass(slots=True)
class _Span:
    start: int  # in UTF-16 units, like all of Telegram's offsets
    end: int
    opener: str
    closer: str


def as_typed(text: str, entities: Sequence[MessageEntity]) -> str:
    """The text with a marker at each end of each entity that a client makes from markers."""
    if not entities:
        return text
    units = text.encode("utf-16-le")
    spans = sorted([*_enclosures(entities), *_styles(units, entities)], key=lambda span: (span.start, -span.end))
    # At one position, spans close before others open, and the inner one closes first.
    markers = [(span.start, depth, span.opener) for depth, span in enumerate(spans, 1)]
    markers += [(span.end, -depth, span.closer) for depth, span in enumerate(spans, 1)]
    pieces, done = [], 0
    for position, _, marker in sorted(markers):
        pieces += [units[2 * done : 2 * position], marker.encode("utf-16-le")]
        done = position
    return b"".join([*pieces, units[2 * done :]]).decode("utf-16-le")


def _enclosures(entities: Sequence[MessageEntity]) -> Iterator[_Span]:
    for entity in entities:
        start, end = entity.offset, entity.offset + entity.length
        if entity.type == "code":
            yield _Span(start, end, "`", "`")
        elif entity.type == "pre":  # what a client took for the language may be the first line of code
            yield _Span(start, end, f"```{entity.language or ''}\n", "\n```")
        elif entity.type == "text_link":  # f[0](x)
            yield _Span(start, end, "[", f"]({entity.url})")
        elif entity.type in QUOTES and start:  # one at the start is the caller's to judge
            yield _Span(start, end, "> ", "")


def _styles(units: bytes, entities: Sequence[MessageEntity]) -> list[_Span]:
    """One span for each pair of markers.

    Telegram cuts a style into pieces around whatever it takes for a link or a tag, such as `row.id`, and may leave
    out the spaces that follow.
    """
    cuts = {entity.offset + entity.length for entity in entities if entity.type not in _STYLES}
    spans: list[_Span] = []
    latest: dict[str, _Span] = {}
    for entity in sorted(entities, key=lambda entity: entity.offset):
        if marker := _STYLES.get(entity.type):
            end = entity.offset + entity.length
            if last := latest.get(entity.type):
                gap = units[2 * last.end : 2 * entity.offset].decode("utf-16-le")
                if not gap or (last.end in cuts and not gap.strip(" ")):
                    last.end = max(last.end, end)
                    continue
            latest[entity.type] = _Span(entity.offset, end, marker, marker)
            spans.append(latest[entity.type])
    return spans
