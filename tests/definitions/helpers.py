from pathlib import Path

from evalbot.definitions import Entry, Limits, Store
from evalbot.definitions.format import Document, add_entry
from evalbot.protocol.messages import Evaluate

KEY = ("irc", "net", "#python")


def ask(scope, code):
    """The value of `code`, or its error."""
    result = scope.ask(Evaluate(code))
    return result.value if result.ok else result.error


def undefined(name):
    return f"NameError: name '{name}' is not defined"


def file_of(*entries):
    """The bytes of a file with these entries, each its code and the names that it binds. None of them is run."""
    document, parts = Document(), []
    for code, *binds in entries:
        _, data, document = add_entry(document, Entry(0, 0, code, "alice", "alice", binds=tuple(binds), edited=False))
        parts.append(data)
    return b"".join(parts)


class Bot:
    """One channel of a store that can be restarted."""

    def __init__(self, box, folder, **limits):
        self.box, self.folder = box, folder
        self.store = Store(box, folder, Limits(**limits))

    def restart(self, **limits):
        self.store.close()
        self.store = Store(self.box, self.folder, Limits(**limits))

    @property
    def scope(self):
        return self.store.scope(KEY)

    @property
    def path(self):
        return Path(self.scope.medium.path)

    def let(self, code, owner="alice"):
        outcome = self.scope.define(code, author=owner, owner=owner)
        assert outcome.ok, outcome.result
        return outcome

    def ask(self, code):
        return ask(self.scope, code)

    def skipped(self):
        return [skipped.entry.number for skipped in self.scope.skipped()]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.store.close()
