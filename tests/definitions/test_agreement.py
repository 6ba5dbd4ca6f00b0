"""Any sequence of commands, failures and restarts agrees with plain Python running the entries in force."""

import ast
import random

import pytest

from tests.definitions.helpers import Bot

NAMES = "abcd"
TEMPLATES = [
    "{x} = {n}",
    "{x} = [{n}]",
    "{x} = [{n}]",
    "{x} = {y}",
    "{x} = [{y}, {n}]",
    "{x} += {y}",
    "{x}.append({n})",
    "{x} = {n}; {y}.append({n})",
    "{x} = random.random()",
    "def {x}():\n    return {y}",
    "{x} = {y}()",
    "del {x}",
    "{x} = {n}; 1 / 0",
    "{x}.append({n}); 1 / 0",
    "{x} = (",
]
SHOW = f"[(n, __import__('re').sub(' at 0x[0-9a-f]+', '', repr(globals()[n]))) for n in {NAMES!r} if n in globals()]"


def run(steps):
    """Plain Python. Raises what the code raises."""
    namespace = {}
    for code, seed in steps:
        namespace["random"] = random.Random(seed)
        exec(code, namespace)
    return namespace


def succeeds(steps):
    try:
        run(steps)
    except Exception:
        return False
    return True


def replay(entries):
    """The steps that these entries come to, and the numbers of those that fail."""
    steps, failing = [], []
    for entry in entries:
        if succeeds([*steps, (entry.code, entry.seed)]):
            steps.append((entry.code, entry.seed))
            continue
        failing.append(entry.number)
        for node in ast.walk(ast.parse(entry.code)):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                steps.append((f"globals().pop({node.id!r}, None)", 0))
    return steps, failing


def alters(gone, entries):
    """Whether somebody else's later name has other plain data without this entry."""
    before, after = run(replay(entries)[0]), run(replay([entry for entry in entries if entry != gone])[0])
    last = {name: entry for entry in entries for name in entry.binds}
    theirs = [name for name, entry in last.items() if entry.number > gone.number and entry.owner != gone.owner]
    pairs = [(repr(before[name]), repr(after[name])) for name in theirs if name in before and name in after]
    return any(old != new and "<function" not in old + new and "..." not in old + new for old, new in pairs)


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_plain_python(box, tmp_path, seed):
    rng, entries = random.Random(seed), []
    with Bot(box, tmp_path) as bot:
        states = box.stats().states
        for _ in range(50):
            steps, failing = replay(entries)
            owner, name = rng.choice(["alice", "bob"]), rng.choice(NAMES)
            action = rng.choices(["let", "undefine", "undo", "revert", "restart"], [12, 1, 3, 1, 2])[0]
            if action == "restart":
                bot.restart()
            elif action == "undo":
                own = [entry for entry in entries if entry.owner == owner][-1:]
                rest = [entry for entry in entries if entry not in own]
                allowed = bool(own) and set(replay(rest)[1]) <= set(failing) and not alters(own[0], entries)
                assert bot.scope.undo(owner=owner).ok == allowed
                entries = rest if allowed else entries
            elif action == "revert" and entries:
                assert bot.scope.revert(entries.pop(rng.randrange(len(entries))).number).ok
            else:
                if action == "undefine":
                    code, outcome = f"del {name}", bot.scope.undefine(name, owner=owner)
                else:
                    code = rng.choice(TEMPLATES).format(x=name, y=rng.choice(NAMES), n=rng.randrange(100))
                    outcome = bot.scope.define(code, owner=owner)
                assert outcome.ok == succeeds([*steps, (code, 0)]), code
                if outcome.ok:
                    entries.append(outcome.entry._replace(code=code, owner=owner))

            steps, failing = replay(entries)
            expected = eval(SHOW, run(steps))
            assert bot.ask(SHOW) == repr(expected)
            assert sorted(bot.scope.names()) == [name for name, _ in expected]
            assert bot.skipped() == failing
            assert box.stats().states <= states + 1
