"""How a run ended."""

FAULT, CANNOT_RUN, NOT_FOUND = 125, 126, 127
SIGNALLED = 128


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
