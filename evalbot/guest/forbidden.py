"""What the restricted policy forbids, and the exceptions that say so."""

# Each leads from an ordinary object to the real builtins, to every loaded class, or to new bytecode.
INTERNALS = frozenset(
    {
        "__builtins__",
        "__globals__",
        "__loader__",
        "__self__",
        "__spec__",
        "__subclasses__",
        "ag_frame",
        "co_code",
        "cr_frame",
        "f_back",
        "f_builtins",
        "f_globals",
        "f_locals",
        "gi_frame",
        "tb_frame",
    }
)


class Rejected(Exception):
    """The policy forbids this. Uncaught, it is the status `rejected`."""


class RejectedImport(Rejected, ImportError):
    """Also an ImportError, so that code with a fallback for a missing module takes it."""


class RejectedAttribute(Rejected, AttributeError):
    """Also an AttributeError, so that code which probes for an attribute goes on without it."""


def refusal(name: str) -> str:
    return f"'{name}' is an interpreter internal, which the policy forbids"


def mentions_internals(constant: object) -> bool:
    if type(constant) is tuple:
        return any(map(mentions_internals, constant))
    return type(constant) is str and "_" in constant and any(name in constant for name in INTERNALS)
