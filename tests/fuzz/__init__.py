"""Coverage-guided fuzzing of the parsers that run outside the jail: `python -m tests.fuzz TARGET SECONDS`."""
