"""What a run is asked to do."""

UNLIMITED = 2**63 - 1


class Settings:
    """Sizes are in bytes and times in seconds. The class's values are the defaults."""

    processes = 128
    core_size = 0
    file_size = 8_192_000
    memory = 100_000_000
    open_files = 256
    stack_size = 32_000_000
    cpu_time = 60
    wall_time = 120.0
    network = False
    report: str | None = None

    def __init__(self, command: list[str], environment: dict[str, str], trees: list[str], hidden: list[str]) -> None:
        self.command, self.environment, self.trees, self.hidden = command, environment, trees, hidden
