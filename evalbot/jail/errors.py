"""The one error of the jail."""


class Fault(Exception):
    """The jail itself could not do its work. Nothing that the program does wrong is a fault."""


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename!r}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Fault | OSError) else repr(error)
