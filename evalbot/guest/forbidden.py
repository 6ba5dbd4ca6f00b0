"""The exceptions by which a policy refuses."""

import sys


class Rejected(Exception):
    """The policy forbids this. Uncaught, it is the status `rejected`."""

    __module__ = "builtins"
    place: tuple[str, int] | None = None  # the file and line, if it was refused before anything ran


class RejectedImport(Rejected, ModuleNotFoundError):
    """Also an ImportError, so that code with a fallback for a missing module takes it."""

    __module__ = "builtins"

    def __init__(self, *args: object, name: str | None = None) -> None:
        # Given a standard module's name, 3.15's tracebacks show a message of their own in place of the reason.
        hides_reason = sys.version_info >= (3, 15) and name in sys.stdlib_module_names
        super().__init__(*args, name=None if hides_reason else name)


class RejectedAttribute(Rejected, AttributeError):
    """Also an AttributeError, so that code which probes for an attribute goes on without it."""

    __module__ = "builtins"


class RejectedCall(Rejected, PermissionError):
    """Also the error that the kernel would give, which libraries are ready for."""

    __module__ = "builtins"
