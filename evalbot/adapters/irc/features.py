"""What a server says about its own dialect (ISUPPORT), and what follows from that."""

from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

ASCII = str.maketrans(ascii_uppercase, ascii_lowercase)
STRICT = ASCII | str.maketrans("[]\\", "{}|")
CASE_MAPPINGS = {"rfc1459": STRICT | str.maketrans("^", "~"), "rfc1459-strict": STRICT, "strict-rfc1459": STRICT}

# What to assume until the server says otherwise.
DEFAULTS = {"CASEMAPPING": "rfc1459", "PREFIX": "(ov)@+", "CHANMODES": "beI,k,l,"}

LINE_BYTES = 510
# A cloak can change the bot's user@host unannounced, so allow for the longest that servers make: ngircd's 20 and 64.
USERHOST_BYTES = len("!@") + 20 + 64
# Either nick may change while a reply waits, so allow for a long one.
NICK_BYTES = 32


class Features:
    def __init__(self) -> None:
        self._tokens: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return self._tokens.get(name, DEFAULTS.get(name, ""))

    def load(self, params: list[str]) -> None:
        """Take in a 005 line."""
        for token in params[1:-1]:
            name, _, value = token.partition("=")
            if name.startswith("-"):
                self._tokens.pop(name[1:], None)
            else:
                self._tokens[name] = value

    def fold(self, name: str) -> str:
        """One spelling for all that the server takes to be this name."""
        return name.translate(CASE_MAPPINGS.get(self["CASEMAPPING"], ASCII))

    @property
    def ranks(self) -> dict[str, str]:
        """Each symbol that marks a channel's member, with its mode letter, from the highest down."""
        letters, _, symbols = self["PREFIX"].removeprefix("(").partition(")")
        return dict(zip(symbols, letters, strict=False))

    @property
    def operator_modes(self) -> set[str]:
        """Operator, and the ranks above it."""
        letters = "".join(self.ranks.values())
        return set(letters[: letters.find("o") + 1])

    def rank_changes(self, modes: str, arguments: list[str]) -> Iterator[tuple[bool, str, str]]:
        """Whether it is given, the mode letter and the nick, for each rank in a channel's MODE line."""
        lists, always, when_set, *_ = [*self["CHANMODES"].split(","), "", ""]
        ranks = self.ranks.values()
        remaining = iter(arguments)
        given = True
        for letter in modes:
            if letter in "+-":
                given = letter == "+"
            elif letter in ranks:
                yield given, letter, next(remaining, "")
            elif letter in lists + always or (given and letter in when_set):
                next(remaining, "")


def text_bytes(nick: str, target: str) -> int:
    """How much text fits a PRIVMSG once the server has put the sender's mask in front of it."""
    names = sum(max(len(name.encode()), NICK_BYTES) for name in (nick, target))
    return LINE_BYTES - len(": PRIVMSG  :") - USERHOST_BYTES - names
