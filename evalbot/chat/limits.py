"""The `chat` section of the configuration."""

from typing import Annotated

from msgspec import Meta, Struct


class ChatLimits(Struct, frozen=True, kw_only=True):
    # For each user: more than anyone types, and few enough that a channel stays readable.
    requests_per_minute: Annotated[int, Meta(ge=1)] = 20
    # A paste that the rate allows is answered in full.
    waiting_per_user: Annotated[int, Meta(ge=0)] = 20
    # Quick requests clear a queue this long in well under a second.
    waiting_in_all: Annotated[int, Meta(ge=0)] = 128
    # An answer later than this interrupts some other conversation.
    wait_seconds: Annotated[float, Meta(gt=0)] = 30
