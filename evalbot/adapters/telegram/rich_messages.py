"""Since Bot API 10.1, a message may be a tree of blocks in `rich_message`, with no `text`. This gives it one."""

from typing import Any

from evalbot.chat.messages import utf16_length

# The kinds of block and of text that ordinary messages have too, and the entity for each.
_ENTITIES = {kind: kind for kind in ("bold", "italic", "underline", "strikethrough", "spoiler", "code", "pre")}
_ENTITIES |= {"url": "text_link", "blockquote": "blockquote", "expandable_blockquote": "blockquote"}


def flatten(message: dict[str, Any]) -> None:
    """Add `text` and `entities` to a raw message, and to the one that it answers."""
    for each in message, message.get("reply_to_message", {}):
        if "rich_message" in each and "text" not in each:
            writer = _Writer()
            writer.write(each["rich_message"])
            each |= {"text": "".join(writer.pieces), "entities": sorted(writer.entities, key=lambda e: e["offset"])}


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.entities: list[dict[str, Any]] = []
        self._length = 0

    def write(self, node: str | list[Any] | dict[str, Any]) -> None:
        if isinstance(node, str):
            self.pieces.append(node)
            self._length += utf16_length(node)
        elif isinstance(node, list):
            for part in node:
                self.write(part)
        else:
            start = self._length
            self._write_content(node)
            if (kind := _ENTITIES.get(node.get("type", ""))) and self._length > start:
                details: dict[str, str] = {key: node[key] for key in ("url", "language") if key in node}
                self.entities.append({"type": kind, "offset": start, "length": self._length - start, **details})

    def _write_content(self, node: dict[str, Any]) -> None:
        # Clients make headings, lists and formulas of what is typed as `# a`, `- a` and `$a$`.
        if node.get("type") == "heading":
            self.write("#" * node["size"] + " ")
        if "label" in node:
            self.write(node["label"] + " ")
        if "expression" in node:
            self.write(f"${node['expression']}$")
        self.write(node.get("text") or node.get("alternative_text") or "")
        for number, block in enumerate(node.get("blocks") or node.get("items") or ()):
            self.write(["\n" * bool(number), block])
