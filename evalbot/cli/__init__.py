"""The two commands, pyeval and evalbot."""
