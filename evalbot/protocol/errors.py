"""Errors that both sides of the wall know by name."""


class HostError(Exception):
    """Raised by a host function to tell the guest something on purpose. The guest sees only its text."""
