"""The bounds on a store. The sandbox bounds the memory of live states."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Limits:
    """Reaching one of these refuses new definitions. None of them ever deletes a stored one."""

    file_mb: float = 4  # one scope's file: about 15,000 short entries
    load_seconds: float = 30  # what one scope's entries take in all, since its first request waits for them
    scopes: int = 10_000  # that have definitions, on disk or in memory
    disk_mb: float = 1024  # the whole folder, archives too
    archive_mb: float = 32  # one scope's archives, so that one user's resets cannot fill the folder
    memory_only_mb: float = 64  # the text of all the scopes that have no file
    live_scopes: int = 256  # kept loaded; half of a default sandbox's states, which leaves room for sessions

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < float("inf"):
                raise ValueError(f"{name} must be a positive number, not {value}")
