import asyncio

from evalbot.adapters.irc.config import IrcConfig
from evalbot.adapters.irc.outbox import BURST, Outbox


def spent_outbox(send, **settings):
    """An outbox that has just used up its burst."""
    outbox = Outbox(IrcConfig(host="127.0.0.1", **settings), lambda line: line == "burst" or send(line))
    for _ in range(BURST):
        outbox.command("burst")
    return outbox


async def test_after_a_burst_lines_keep_their_distance():
    now = asyncio.get_running_loop().time
    started, times = now(), []
    outbox = spent_outbox(lambda line: times.append(now() - started), send_interval=0.05)
    for number in range(5):
        outbox.command(f"line {number}")
    await outbox.empty.wait()
    assert [time >= 0.05 * number for number, time in enumerate(times, 1)] == [True] * 5


async def test_channels_take_turns_and_so_do_their_users():
    sent = []
    outbox = spent_outbox(sent.append, send_interval=0.1)
    for line in ["#a flood 1", "#a flood 2", "#a flood 3", "#a alice 1", "#b bob 1", "#b bob 2"]:
        queue, user, _ = line.split()
        outbox.reply(queue, user, lambda line=line: line)
    await outbox.empty.wait()
    assert sent == ["#a flood 1", "#b bob 1", "#a alice 1", "#b bob 2", "#a flood 2", "#a flood 3"]


async def test_there_is_room_only_for_what_can_be_sent_in_time_and_nothing_is_dropped():
    sent = []
    outbox = spent_outbox(sent.append, send_interval=0.2, stale_after=0.5)
    assert 2 < outbox.room() < 3.5
    for _ in range(4):
        outbox.reply("#a", "alice", lambda: "late")
    assert outbox.room() < 0
    await outbox.empty.wait()
    assert sent == ["late"] * 4


async def test_a_command_waits_once_and_only_while_it_is_wanted():
    sent = []
    outbox = spent_outbox(sent.append, send_interval=0.1)
    for _ in range(100):
        outbox.command("JOIN #b")
    outbox.command("WHOIS gone", lambda: False)
    outbox.command("WHOIS back", lambda: False)
    outbox.command("WHOIS back")
    await outbox.empty.wait()
    assert sent == ["JOIN #b", "WHOIS back"]


async def test_without_pacing_nothing_waits():
    sent = []
    outbox = spent_outbox(sent.append, send_interval=0)
    for _ in range(100):
        outbox.reply("#a", "alice", lambda: "line")
    assert len(sent) == 100
