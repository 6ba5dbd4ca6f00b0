"""The type of a password or token in the configuration."""


class Secret:
    """Text that does not show itself. Logs are also searched for every Secret that the configuration holds."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "[secret]"
