"""A scope under another Python."""

import sys

import evalbot
from tests.definitions.helpers import Bot, ask, undefined
from tests.support import bare_python


def test_another_python_sees_the_definitions_and_changes_none(tmp_path):
    version = "3.14" if sys.version_info[:2] == (3, 15) else "3.15"
    with evalbot.Sandbox(pythons={"other": bare_python(version)}) as box, Bot(box, tmp_path) as bot:
        bot.let("u = uuid.uuid4()")
        bot.let(f"here = 1; assert sys.version_info.minor == {sys.version_info.minor}")
        bot.let("def minor(): return sys.version_info.minor")
        other = bot.scope.under("other")
        assert (ask(other, "f'3.{minor()}'"), ask(other, "u")) == (repr(version), bot.ask("u"))
        assert (ask(other, "here"), bot.ask("here")) == (undefined("here"), "1")
        assert ([skipped.entry.number for skipped in other.skipped()], bot.skipped()) == ([2], [])

        bot.let("later = 2")
        assert ask(bot.scope.under("other"), "later") == "2"
        before = bot.path.read_bytes()
        changes = other.define("a = 1"), other.undefine("u"), other.undo(owner="alice"), other.revert(1), other.reset()
        assert {change.result.error for change in changes} == {"only the default Python may change the definitions"}
        assert bot.path.read_bytes() == before
        assert other.under("default").define("a = 1").ok
        bot.store.close()
        assert box.stats().states == 0
