"""What a run is asked to do, and how it ended."""

UNLIMITED = 2**63 - 1
# Exit statuses, as `env` and the shell use them.
FAULT, CANNOT_RUN, NOT_FOUND = 125, 126, 127
SIGNALLED = 128  # plus the signal's number
_DISK_BYTES_PER_FILE, _FEWEST_FILES = 16 << 10, 256  # the ratio is that of a new ext4 file system


class Options:
    """Sizes are in bytes and times in seconds. The class attributes are the defaults."""

    processes = 128
    core_size = 0
    file_size = 8_192_000
    memory = 1 << 30
    disk = 256 << 20
    open_files = 256
    stack_size = 32_000_000
    cpu_time = 60
    wall_time = 120.0
    network = False
    public_files = False
    report: str | None = None

    def __init__(
        self, command: list[str], environment: dict[str, str], trees: list[str], readable: list[str], hidden: list[str]
    ) -> None:
        self.command, self.environment = command, environment
        self.trees, self.readable, self.hidden = trees, readable, hidden

    @property
    def file_count(self) -> int:
        """How many files, folders and links the run may add."""
        return max(self.disk // _DISK_BYTES_PER_FILE, _FEWEST_FILES)


class Outcome:
    """The fields of a report. `message` is the line for standard error, if there is one."""

    def __init__(
        self,
        verdict: str,
        exit_status: int,
        message: str = "",
        cpu_seconds: float = 0,
        wall_seconds: float = 0,
        peak_memory_bytes: int = 0,
    ) -> None:
        self.verdict, self.exit_status, self.message = verdict, exit_status, message
        self.cpu_seconds, self.wall_seconds, self.peak_memory_bytes = cpu_seconds, wall_seconds, peak_memory_bytes


class Fault(Exception):
    """The jail itself could not do its work. Nothing that the program does wrong is a fault."""


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename!r}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Fault | OSError) else repr(error)
