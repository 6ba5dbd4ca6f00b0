"""Scopes are apart from each other, and bounded together."""

import gc
import random
import threading

import pytest

import evalbot
from evalbot.definitions import Limits
from evalbot.definitions.storage import name_of
from tests.definitions.helpers import KEY, Bot, ask, undefined
from tests.support import wait_until

OTHER = ("telegram", "-100")
KB = 1 / 1024


def test_a_key_cannot_choose_a_path(bot, tmp_path):
    keys = [("..", "..", "x"), ("../x",), ("/x",), ("a", "b"), ("a,b",), ("A", "b"), ("archive",), ("-rf",), ("",)]
    keys += [("#\0\n\ud800♥",), ("x" * 999 + "a",), ("x" * 999 + "b",)]
    for number, key in enumerate(keys):
        assert bot.store.scope(key).define(f"n = {number}").entry.number == 1
    bot.restart()
    assert [ask(bot.store.scope(key), "n") for key in keys] == [str(number) for number in range(len(keys))]
    files = [path for path in tmp_path.rglob("*") if path != bot.folder]
    assert {(path.parent, path.stat().st_mode & 0o777) for path in files} == {(bot.folder, 0o600)}
    assert not any(path.name.startswith((".", "-")) for path in files)


def test_file_names_never_change():
    assert name_of(("irc", "irc.libera.chat", "#evalbot")) == "irc,irc.libera.chat,#evalbot"
    assert name_of((".a/b", "É,X", "-100")) == "%2Ea%2Fb,%C3%89%2C%58,-100"
    assert name_of(("x" * 141,)) == "x" * 75 + "~066f483277d596be957d4a56a1873e7b567f93781893f34dc3ac84ebeb16ee19"


def test_different_keys_have_different_names():
    rng = random.Random(1)
    keys = {
        tuple("".join(rng.choices("aA,%2C.-", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 3)))
        for _ in range(5000)
    }
    assert len({name_of(key).lower() for key in keys}) == len(keys)


def test_a_memory_only_scope_lasts_until_it_is_forgotten(bot):
    bot.restart(live_scopes=1)
    assert bot.store.scope(KEY, persistent=False).define("secret = 1").ok
    assert list(bot.folder.iterdir()) == []
    bot.let("a = 1")  # which pushes it out of the live ones
    gc.collect()
    scope = bot.store.scope(KEY, persistent=False)
    assert (scope.persistent, ask(scope, "secret"), ask(scope, "a")) == (False, "1", undefined("a"))
    bot.store.forget(KEY)
    assert ask(scope, "secret") == ask(bot.store.scope(KEY, persistent=False), "secret") == undefined("secret")
    assert bot.ask("a") == "1"


def test_a_definition_still_running_does_not_outlive_its_scope():
    running, release, outcomes = threading.Event(), threading.Event(), []

    def wait():
        running.set()
        release.wait(60)

    with evalbot.Sandbox(host={"wait": wait}, time_limit=60) as box, Bot(box, None) as bot:
        scope = bot.store.scope(KEY, persistent=False)
        thread = threading.Thread(target=lambda: outcomes.append(scope.define("wait(); secret = 1")))
        thread.start()
        wait_until(running.is_set)
        bot.store.forget(KEY)
        release.set()
        thread.join()
        assert not outcomes[0].ok
        assert ask(bot.store.scope(KEY, persistent=False), "secret") == undefined("secret")
        assert box.stats().states == 0


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("target_is_used", [True, False])
def test_definitions_move_with_their_chat(box, tmp_path, on_disk, target_is_used):
    with Bot(box, tmp_path if on_disk else None) as bot:
        assert bot.scope.persistent == on_disk
        bot.let("a = random.random()")
        value = bot.ask("a")
        if target_is_used:
            assert bot.store.scope(OTHER).define("b = 2", owner="bob").ok
        for _ in range(2):
            assert bot.store.move(KEY, OTHER).ok
        gc.collect()
        assert (ask(bot.store.scope(OTHER), "a"), bot.ask("a")) == (value, undefined("a"))
        if target_is_used:
            assert ask(bot.store.scope(OTHER), "b") == "2"
            assert bot.store.scope(OTHER).undo(owner="bob").entry.number == 2
        assert len(list(tmp_path.iterdir())) == on_disk


def test_a_full_file_can_still_be_mended(bot):
    bot.restart(file_mb=1 * KB)
    bot.let(f"a = {'x' * 700!r}")
    assert "size limit" in bot.scope.define("b = 1").result.error
    bot.restart(file_mb=0.1 * KB, disk_mb=0.1 * KB)
    assert bot.ask("len(a)") == "700"
    assert bot.scope.undo(owner="alice").ok


def test_load_time_is_bounded(bot):
    bot.restart(load_seconds=0.5)
    bot.let("time.sleep(0.3)")
    assert "more than 0.5 s to load" in bot.scope.define("time.sleep(0.3)").result.error
    bot.restart(load_seconds=0.5)
    assert "more than 0.5 s to load" in bot.scope.define("time.sleep(0.3)").result.error


def test_the_number_of_scopes_is_bounded(bot):
    bot.let("a = 1")
    bot.restart(scopes=2)
    assert bot.store.scope(("nick",), persistent=False).define("a = 1").ok
    assert "2 channels and chats" in bot.store.scope(OTHER).define("a = 1").result.error
    assert (ask(bot.store.scope(OTHER), "1 + 1"), len(list(bot.folder.iterdir()))) == ("2", 1)
    bot.let("b = 1")
    bot.store.forget(("nick",))
    assert bot.store.scope(OTHER).define("a = 1").ok


def test_disk_is_bounded_with_archives_counted(bot):
    bot.restart(disk_mb=15 * KB)
    large = f"a = {'x' * 10_000!r}"
    bot.let(large)
    assert bot.scope.reset().ok
    assert "on disk" in bot.store.scope(OTHER).define(large).result.error
    next(bot.folder.glob("archive/*/*")).unlink()
    assert bot.store.scope(OTHER).define(large).ok


def test_one_scopes_archives_are_bounded(bot):
    bot.restart(archive_mb=8 * KB)
    for allowed in True, True, False:
        bot.let("a = 1")
        assert bot.scope.reset().ok == allowed
    assert bot.ask("a") == "1"


def test_memory_only_text_is_bounded(box):
    with Bot(box, None, memory_only_mb=15 * KB) as bot:
        bot.let(large := f"a = {'x' * 10_000!r}")
        assert "in memory" in bot.store.scope(OTHER).define(large).result.error
        assert bot.scope.reset().ok
        assert bot.store.scope(OTHER).define(large).ok


@pytest.mark.parametrize(("settings", "limits"), [({"max_states": 2}, {}), ({}, {"live_scopes": 2})])
def test_idle_states_are_dropped_and_rebuilt(tmp_path, settings, limits):
    with evalbot.Sandbox(**settings) as box, Bot(box, tmp_path, **limits) as bot:
        for number in range(5):
            assert bot.store.scope((str(number),)).define(f"n = {number}").ok
        for number in range(5):
            assert ask(bot.store.scope((str(number),)), "n") == str(number)
            assert box.stats().states == 2


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_limit_must_be_positive(value):
    with pytest.raises(ValueError, match="disk_mb"):
        Limits(disk_mb=value)
