"""The `chat` section of the configuration."""

from typing import Annotated

from msgspec import Meta, Struct


class ChatLimits(Struct, frozen=True, forbid_unknown_fields=True):
    requests_per_minute: Annotated[int, Meta(ge=1)] = 20  # for each user
    waiting_per_user: Annotated[int, Meta(ge=0)] = 8  # enough for a few pasted lines
    waiting_in_all: Annotated[int, Meta(ge=0)] = 128
