"""The types of `Result.status` and `policy`. Apart from their users, since a cold start does without `typing`."""

from typing import Literal

Status = Literal["ok", "error", "rejected", "timeout", "memory", "output_limit", "crashed", "incomplete"]
Policy = Literal["restricted", "strict", "kernel-only"]
