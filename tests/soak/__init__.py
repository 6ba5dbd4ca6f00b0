"""The real daemon under load and faults, on loopback: `python -m tests.soak [EVALUATIONS]`."""
