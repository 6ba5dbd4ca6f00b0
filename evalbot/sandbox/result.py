"""What an evaluation gave."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from evalbot.sandbox.literals import Status


class Result:
    """Its text came from the user's code, so treat it as hostile. Only `data` can hold a lone surrogate.

    Not a dataclass, since importing that module would slow a cold pyeval.
    """

    def __init__(
        self,
        status: Status,
        *,
        value: str | None = None,
        data: Any = None,
        data_error: str | None = None,
        type: str | None = None,
        output: str = "",
        error: str | None = None,
        traceback: str | None = None,
        truncated: bool = False,
        indent: int | None = None,
        block: str | None = None,
        read_as: str | None = None,
        images: list[bytes] | None = None,
        files: dict[str, bytes] | None = None,
        exit_code: int | None = None,
        exited: bool = False,
        undone: bool = False,
        seconds: float = 0.0,
    ) -> None:
        self.status = status
        self.value = value
        self.data = data
        self.data_error = data_error
        self.type = type
        self.output = output
        self.error = error
        self.traceback = traceback
        self.truncated = truncated
        self.indent = indent
        self.block = block
        self.read_as = read_as
        self.images = images or []
        self.files = files or {}
        self.exit_code = exit_code
        self.exited = exited  # by raising SystemExit
        self.undone = undone
        self.seconds = seconds

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        fields = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name != "status" and value)
        return f"Result({self.status!r}{fields})"

    def to_json(self) -> dict[str, Any]:
        """The fields as strict JSON can hold them. docs/embedding.md says how `data` is spelt."""
        from evalbot.protocol.data import jsonable

        return {"status": self.status, "ok": self.ok, **vars(self)} | {
            "data": jsonable(self.data),
            "images": jsonable(self.images),
            "files": jsonable(self.files),
        }
