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
# Ordinary code uses these on its own classes, methods and tracebacks, so they are judged by what they lead to.
JUDGED_WHEN_READ = frozenset({"__self__", "__subclasses__", "tb_frame"})


class Rejected(Exception):
    """The policy forbids this. Uncaught, it is the status `rejected`."""

    __module__ = "builtins"


class RejectedImport(Rejected, ModuleNotFoundError):
    """Also an ImportError, so that code with a fallback for a missing module takes it."""

    __module__ = "builtins"


class RejectedAttribute(Rejected, AttributeError):
    """Also an AttributeError, so that code which probes for an attribute goes on without it."""

    __module__ = "builtins"


def refusal(name: str) -> str:
    return f"'{name}' is an interpreter internal, which the policy forbids"


def mentions_internals(constant: object) -> bool:
    if type(constant) is tuple:
        return any(map(mentions_internals, constant))
    return type(constant) is str and "_" in constant and any(name in constant for name in INTERNALS)
